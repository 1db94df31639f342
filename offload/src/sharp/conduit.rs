//! Posts the calls of a party to SHARP, in one order on all members.

use std::collections::VecDeque;
use std::rc::Rc;

use bytemuck::{bytes_of, cast_slice_mut, from_bytes};
use unisono_core::{
    Conduit, ContextRank, Envelope, Error, Key, Op, Piece, RankMap, Result, Scalar, Snag, TeamRank, Tender,
};

use super::Shared;
use super::check::{self, Check};
use super::group::{Area, SLOTS};
use super::opening::Borrowed;

type Fill<'a> = dyn FnMut(&mut [u8]) -> Result<()> + 'a;

/// A call, from when it is expected until it is finished.
struct Turn {
    key: Key,
    /// The number of fragments that have been posted.
    posted: u64,
    is_all_posted: bool,
    /// Oldest first.
    flights: VecDeque<Flight>,
}

/// A fragment that holds a slot.
struct Flight {
    slot: usize,
    /// That of a first fragment, until it is known to be every member's.
    unchecked: Option<Envelope>,
    /// Not so on the root of a broadcast.
    will_be_taken: bool,
}

pub struct SharpConduit {
    /// Dropped before `shared`, which waits for its release.
    group: Borrowed,
    shared: Rc<Shared>,
    tender: Tender,
    members: RankMap,
    turns: VecDeque<Turn>,
    free_slots: Vec<usize>,
}

impl SharpConduit {
    pub fn new(group: Borrowed, shared: Rc<Shared>, tender: Tender, members: RankMap) -> Self {
        Self { group, shared, tender, members, turns: VecDeque::new(), free_slots: (0..SLOTS).collect() }
    }

    fn turn_of(&self, call: &Key) -> Result<usize> {
        let turn = self.turns.iter().position(|turn| turn.key.shares_call_with(call));
        turn.ok_or_else(|| Error::system("post a call to SHARP", "it has not been given a turn"))
    }

    /// False if earlier calls have yet to post, or no slot is free.
    fn post(&mut self, turn: usize, piece: &Piece, fill: Option<&mut Fill<'_>>) -> Result<bool> {
        let has_turn = self.turns.range(..turn).all(|earlier| earlier.is_all_posted);
        let Some(slot) = self.free_slots.pop_if(|_| has_turn) else { return Ok(false) };
        let (data, reduction, is_given) =
            (Area::Data(slot), piece.envelope.signature.reduction(), fill.is_some());
        if let Some(fill) = fill {
            fill(self.group.bytes(data, piece.len))?;
            self.shared.count(piece.len);
        }
        // The check needs every member. So it is all that a barrier takes, and it holds a broadcast's root.
        let unchecked = (piece.fragment == 0).then_some(piece.envelope);
        if let Some(envelope) = &unchecked {
            let check = check::of(envelope, self.group.job().place.rank);
            self.group.bytes(Area::Check(slot), size_of::<Check>()).copy_from_slice(bytes_of(&check));
            self.group.allreduce(Area::Check(slot), size_of::<Check>(), Scalar::U64, Op::Max)?;
        }
        match reduction {
            _ if piece.len == 0 => {}
            Some((scalar, op)) => self.group.allreduce(data, piece.len, scalar, op)?,
            None => {
                let root = self.members.position(piece.root).expect("the root is a member");
                self.group.broadcast(data, piece.len, root.index())?;
            }
        }
        let is_rooted = piece.envelope.signature.kind().is_some_and(|kind| kind.is_rooted());
        let turn = &mut self.turns[turn];
        turn.flights.push_back(Flight { slot, unchecked, will_be_taken: !(is_given && is_rooted) });
        (turn.posted, turn.is_all_posted) = (turn.posted + 1, piece.is_last);
        Ok(true)
    }

    /// Frees the slots that the call has done with. Gives that of the next fragment to take, if it has come.
    fn land(&mut self, turn: usize) -> Result<Option<usize>, Snag> {
        let flights = &mut self.turns[turn].flights;
        while let Some(flight) = flights.front_mut() {
            let area = Area::Check(flight.slot);
            if self.group.is_busy(area) {
                break;
            }
            // Before the data, which may never come if the calls differ.
            if let Some(ours) = &flight.unchecked {
                let maximum = from_bytes(self.group.bytes(area, size_of::<Check>()));
                match check::dissenter(ours, maximum) {
                    Some((member, theirs)) if member.0 < self.members.size() => {
                        return Err(Snag::Mismatch(self.members.get(member), theirs));
                    }
                    Some(_) => return Err(Error::system("trust SHARP", "it has garbled a check").into()),
                    None => flight.unchecked = None,
                }
            }
            if self.group.is_busy(Area::Data(flight.slot)) {
                break;
            }
            if flight.will_be_taken {
                return Ok(Some(flight.slot));
            }
            self.free_slots.push(flight.slot);
            flights.pop_front();
        }
        Ok(None)
    }
}

impl Conduit for SharpConduit {
    fn tender(&self) -> Tender {
        self.tender
    }

    fn expect(&mut self, call: &Envelope) {
        self.turns.push_back(Turn {
            key: call.key,
            posted: 0,
            is_all_posted: false,
            flights: VecDeque::new(),
        });
    }

    fn excuse(&mut self, call: &Key) {
        self.turns.retain(|turn| !turn.key.shares_call_with(call));
    }

    fn poll(&mut self) -> Result<bool, Snag> {
        Ok(self.group.poll()?)
    }

    fn give(&mut self, piece: &Piece, fill: &mut Fill<'_>) -> Result<bool, Snag> {
        let turn = self.turn_of(&piece.envelope.key)?;
        self.land(turn)?;
        Ok(self.post(turn, piece, Some(fill))?)
    }

    fn take(
        &mut self,
        from: Option<ContextRank>,
        piece: &Piece,
        drain: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool, Snag> {
        let turn = self.turn_of(&piece.envelope.key)?;
        if from.is_some() && self.turns[turn].posted == piece.fragment {
            self.post(turn, piece, None)?;
        }
        let Some(slot) = self.land(turn)? else { return Ok(false) };
        let bytes = self.group.bytes(Area::Data(slot), piece.len);
        make_nans_canonical(bytes, piece);
        drain(bytes)?;
        self.turns[turn].flights.pop_front();
        self.free_slots.push(slot);
        Ok(true)
    }

    fn finish(&mut self, call: &Key) -> Result<bool, Snag> {
        let turn = self.turn_of(call)?;
        self.land(turn)?;
        Ok(self.turns[turn].flights.is_empty() && self.turns.remove(turn).is_some())
    }

    fn awaited(&mut self, _call: &Key, members: &mut Vec<ContextRank>) {
        let place = &self.group.job().place;
        members.push(self.members.get(TeamRank(((place.rank + place.size - 1) % place.size) as u32)));
    }
}

fn make_nans_canonical(bytes: &mut [u8], piece: &Piece) {
    match piece.envelope.signature.reduction() {
        Some((Scalar::F32, _)) => {
            cast_slice_mut(bytes)
                .iter_mut()
                .for_each(|x: &mut f32| *x = if x.is_nan() { f32::NAN } else { *x });
        }
        Some((Scalar::F64, _)) => {
            cast_slice_mut(bytes)
                .iter_mut()
                .for_each(|x: &mut f64| *x = if x.is_nan() { f64::NAN } else { *x });
        }
        _ => {}
    }
}
