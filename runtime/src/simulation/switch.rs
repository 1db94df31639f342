//! A switch that copies and sums without fault, and whose trials go as a test says.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use unisono_core::{
    Channel, Conduit, ContextRank, Envelope, Key, Kind, Link, Offloader, Opening, Party, Piece, Result, Snag,
    Tender, Traffic,
};

use super::Time;

/// Far better than the simulated network.
pub const FAST: Link =
    Link { latency_ns: 1.0, overhead_ns: 1.0, bytes_per_ns: 1.0, multicast: false, crowding: 1.0 };

/// A party, a call, a giver and a fragment.
type Place = (Channel, Key, ContextRank, u64);

pub struct Switch {
    /// What its trials find.
    pub found: Link,
    pub fails_on: Option<ContextRank>,
    /// How long an opening takes on the last member. The others are quicker.
    pub delay: Duration,
    pub openings: Cell<usize>,
    pub given: RefCell<HashMap<Place, Vec<u8>>>,
}

impl Default for Switch {
    fn default() -> Self {
        let (openings, given) = Default::default();
        Self { found: FAST, fails_on: None, delay: Duration::from_micros(100), openings, given }
    }
}

pub struct Plug(pub Rc<Switch>, pub Time);

struct End {
    switch: Rc<Switch>,
    id: Channel,
    members: Vec<ContextRank>,
    me: usize,
    running: HashMap<Key, Kind>,
    expected: Option<Key>,
}

fn tender(link: Link) -> Tender {
    Tender::over(link).combining(|_, _| true)
}

impl Offloader for Plug {
    fn tender(&self) -> Tender {
        tender(FAST)
    }

    fn open(&self, Party { crew, id, .. }: Party) -> Opening {
        let (switch, time) = (self.0.clone(), self.1.clone());
        switch.openings.update(|count| count + 1);
        Box::pin(async move {
            let (members, me) = (Vec::from_iter(crew.members().iter()), crew.rank());
            assert!(crew.allgather(&[id.0]).await.iter().all(|&theirs| theirs == id.0));
            let end = time.now() + switch.delay / (members.len() - me) as u32;
            poll_fn(|_| if time.now() < end { Poll::Pending } else { Poll::Ready(()) }).await;
            if switch.fails_on == Some(members[me]) {
                return Err("the switch drops it".to_owned());
            }
            Ok(Box::new(End { switch, id, members, me, running: HashMap::new(), expected: None }) as _)
        })
    }

    fn traffic(&self) -> Vec<Traffic> {
        Vec::new()
    }
}

impl Conduit for End {
    fn tender(&self) -> Tender {
        tender(self.switch.found)
    }

    fn expect(&mut self, call: &Envelope) {
        assert!(self.expected.replace(call.key).is_none_or(|last| last.sequence < call.key.sequence));
        self.running.insert(call.key, call.signature.kind().unwrap());
    }

    fn poll(&mut self) -> Result<bool, Snag> {
        Ok(false)
    }

    fn give(&mut self, piece: &Piece, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<bool, Snag> {
        assert!(self.running.contains_key(&piece.envelope.key) && self.members.contains(&piece.root));
        let mut bytes = vec![0; piece.len];
        fill(&mut bytes)?;
        let place = (self.id, piece.envelope.key, self.members[self.me], piece.fragment);
        assert!(self.switch.given.borrow_mut().insert(place, bytes).is_none());
        Ok(true)
    }

    fn take(
        &mut self,
        from: Option<ContextRank>,
        piece: &Piece,
        drain: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool, Snag> {
        let (given, mut sums) = (self.switch.given.borrow(), vec![0_u32; piece.len / 4]);
        for &giver in self.members.iter().filter(|&&giver| from.is_none_or(|from| from == giver)) {
            let Some(bytes) = given.get(&(self.id, piece.envelope.key, giver, piece.fragment)) else {
                return Ok(false);
            };
            assert_eq!(bytes.len(), piece.len);
            let terms = bytemuck::pod_collect_to_vec::<u8, u32>(bytes);
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
        }
        Ok(drain(bytemuck::cast_slice(&sums)).map(|()| true)?)
    }

    fn has_come(&mut self, from: ContextRank, call: &Key) -> bool {
        self.switch.given.borrow().contains_key(&(self.id, *call, from, 0))
    }

    /// Like a real combiner, it lets no member of a reduce go before all have come.
    fn finish(&mut self, call: &Key) -> Result<bool, Snag> {
        let is_held = self.running[call] == Kind::Reduce
            && !self.members.clone().iter().all(|&from| self.has_come(from, call));
        Ok(!is_held && self.running.remove(call).is_some())
    }

    fn awaited(&mut self, _: &Key, members: &mut Vec<ContextRank>) {
        members.push(self.members[(self.me + self.members.len() - 1) % self.members.len()]);
    }
}
