//! Sets a party's tree up, and tests that its NICs add.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use unisono_core::{
    Channel, Conduit, ContextRank, Link, Offload, Offloader, Opening, Party, Result, Tallies, TallyHandle,
    Tender, Traffic,
};

use super::tree::Tree;
use super::turns::Turns;
use super::{MOST_CHILDREN, TEST_WORD, WORDS};

type Maker = dyn Fn(Channel, usize, &[ContextRank]) -> Result<Box<dyn Tallies>>;

/// The provider of [`Offload::Atomics`].
#[derive(Clone)]
pub struct Atomics {
    link: Link,
    most_peers: usize,
    make: Rc<Maker>,
    additions: Rc<Cell<u64>>,
}

impl Atomics {
    /// Each rank may be connected to `most_peers`. `make` makes tallies from a party's name, a number of words,
    /// and the neighbours in the tree.
    pub fn new(
        link: Link,
        most_peers: u32,
        make: impl Fn(Channel, usize, &[ContextRank]) -> Result<Box<dyn Tallies>> + 'static,
    ) -> Self {
        Self { link, most_peers: most_peers as usize, make: Rc::new(make), additions: Rc::default() }
    }

    async fn set_up(self, Party { crew, id, .. }: Party) -> Result<Box<dyn Conduit>, String> {
        let radix = self.radix(crew.size())?;
        let tree = Tree::new(crew.members(), crew.rank(), radix);
        let ranks = Vec::from_iter(tree.neighbours().map(|neighbour| neighbour.rank));
        let tallies = crew.agree((self.make)(id, WORDS, &ranks)).await?;
        let mut tallies = Box::new(Counted { tallies, additions: self.additions });
        let handles = crew.allgather(&[tallies.handle()]).await;

        // These addends fill the word, so a NIC that adds in another byte order carries wrongly.
        let addend = |member: usize| id.derive(member as u64).0;
        for neighbour in tree.neighbours() {
            tallies.add(neighbour.rank, &handles[neighbour.member], TEST_WORD, addend(crew.rank()));
        }
        let landing = poll_fn(|_| match tallies.poll() {
            Ok(false) => Poll::Pending,
            landed => Poll::Ready(landed),
        });
        crew.agree(crew.with_all(landing).await).await?;
        let wanted = tree.neighbours().map(|neighbour| addend(neighbour.member)).fold(0, u64::wrapping_add);
        let found = tallies.read(TEST_WORD);
        if found != wanted {
            return Err(format!(
                "the NIC's atomics gave {found:#x} for a sum of {wanted:#x}; check its firmware and driver"
            ));
        }
        let tender = Tender { fan_in: radix as u64, ..super::tender(self.link) };
        Ok(Box::new(Turns::new(tallies, tree, &handles, tender)))
    }

    /// Below the root, a member needs a connection to its parent too. A chain would gain nothing.
    fn radix(&self, members: usize) -> Result<usize, String> {
        match self.most_peers {
            most if members - 1 <= most.min(MOST_CHILDREN) => Ok(MOST_CHILDREN),
            most @ 3.. => Ok(MOST_CHILDREN.min(most - 1)),
            most => Err(format!(
                "a tree of {members} needs {} connections on a rank, and UNISONO_RC_PEERS allows {most}",
                3.min(members - 1)
            )),
        }
    }
}

impl Offloader for Atomics {
    fn tender(&self) -> Tender {
        super::tender(self.link)
    }

    fn open(&self, party: Party) -> Opening {
        Box::pin(self.clone().set_up(party))
    }

    fn traffic(&self) -> Vec<Traffic> {
        let (transport, messages) = (Offload::Atomics.into(), self.additions.get());
        vec![Traffic {
            transport,
            mechanism: "additions",
            messages,
            bytes: messages * size_of::<u64>() as u64,
        }]
    }
}

struct Counted {
    tallies: Box<dyn Tallies>,
    additions: Rc<Cell<u64>>,
}

impl Tallies for Counted {
    fn handle(&self) -> TallyHandle {
        self.tallies.handle()
    }

    fn read(&self, word: usize) -> u64 {
        self.tallies.read(word)
    }

    fn add(&mut self, peer: ContextRank, theirs: &TallyHandle, word: usize, addend: u64) {
        self.additions.update(|additions| additions + 1);
        self.tallies.add(peer, theirs, word, addend);
    }

    fn poll(&mut self) -> Result<bool> {
        self.tallies.poll()
    }
}
