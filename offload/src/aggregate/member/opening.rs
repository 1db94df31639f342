//! How a party gets its session: all greet, work out the tree, take their seats, and check a sum.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

use unisono_core::{Conduit, Link, Offload, Offloader, Opening, Party, Result, TeamRank, Tender, Traffic};

use super::conduit::Seat;
use super::{Caller, Chain, Contact, Member, Tree, trial};
use crate::aggregate::{Carrier, Letter, Terms, tender};
use crate::seal::Secret;
use crate::station::{Lease, Station};

/// Finds this rank's aggregator and its key. It is polled without a waker.
pub type Locate = Box<dyn Fn() -> Pin<Box<dyn Future<Output = Result<Contact>>>>>;

/// The provider of [`Offload::Aggregate`].
#[derive(Clone)]
pub struct Aggregate {
    locate: Rc<Locate>,
    udp: Station,
    ud: Option<Station>,
    link: Link,
    job: u64,
}

/// Why a party has no session.
struct Setback {
    reason: String,
    /// Letters went through, but data by UD did not: an aggregator's port may be on another fabric.
    may_try_udp: bool,
}

impl From<String> for Setback {
    fn from(reason: String) -> Self {
        Self { reason, may_try_udp: false }
    }
}

impl Aggregate {
    /// Letters go by `udp`, and so does data unless the aggregator has UD too. `link` and `job` are the same on
    /// all ranks, and `job` is no other job's.
    pub fn new(locate: Locate, udp: Station, ud: Option<Station>, link: Link, job: u64) -> Self {
        Self { locate: Rc::new(locate), udp, ud, link, job }
    }

    /// Greets the aggregator as that rank of the job.
    pub async fn find(&self, rank: u32) -> Result<Chain> {
        self.greet(true).await.map(|(_, _, greeted)| Chain::new(&greeted, rank))
    }

    async fn greet(&self, offers_ud: bool) -> Result<(Contact, Lease<Caller>, Letter)> {
        let contact = (self.locate)().await?;
        let longest = |station: &Station| station.endpoint(|wire| wire.longest());
        let ud = self.ud.as_ref().filter(|_| offers_ud).and_then(|ud| longest(ud).ok());
        let (longest, caller) = ([longest(&self.udp)?, ud.unwrap_or(0)], Caller::new(contact.clone())?);
        let caller = self.udp.admit(Offload::Aggregate, caller.mailbox(), caller)?;
        caller.visit(|caller, now| caller.greet(longest, now));
        let greeted = answer(&caller).await?;
        Ok((contact, caller, greeted))
    }

    async fn seat(&self, party: &Party, offers_ud: bool) -> Result<Seat, Setback> {
        let crew = &party.crew;
        let member = |place: usize| crew.members().get(TeamRank((place % crew.size()) as u32));
        let greeting = self.greet(offers_ud).await.and_then(|greeting| Ok((greeting, Secret::draw()?)));
        let ((contact, caller, greeted), session) = crew.agree(greeting).await?;
        let chains = crew.allgather(&[Chain::new(&greeted, member(crew.rank()).0)]).await;
        let tree = Tree::new(&chains, crew.rank())?;
        let session = crew.broadcast(session.0, 0).await;
        let terms = Terms::new(tree.longest, party.contributors);

        let carrier = chains[crew.rank()].carrier();
        let station = self.ud.as_ref().filter(|_| carrier == Carrier::Ud).unwrap_or(&self.udp);
        let joining = async {
            let petition = station.endpoint(|wire| tree.petition(&greeted, wire))?;
            caller.visit(|caller, now| caller.join(petition, session, self.job, terms, now));
            let member = Member::new(&contact, &answer(&caller).await?);
            station.admit(Offload::Aggregate, member.conduit(), member)
        };
        let mut seat = Seat {
            member: crew.agree(joining.await).await?,
            caller,
            tender: Tender {
                fan_in: tree.fan_in as u64,
                combiner_bytes_per_ns: tree.rate,
                ..tender(self.link)
            },
            neighbour: member(crew.rank() + crew.size() - 1),
            watched_at: Instant::now(),
        };
        let tested = trial::run(&mut seat, party, &terms, &contact.name).await;
        crew.agree(tested).await.map_err(|reason| Setback { reason, may_try_udp: tree.has_ud })?;
        Ok(seat)
    }
}

impl Offloader for Aggregate {
    fn tender(&self) -> Tender {
        tender(self.link)
    }

    fn open(&self, party: Party) -> Opening {
        let this = self.clone();
        Box::pin(async move {
            let seat = match this.seat(&party, true).await {
                Err(Setback { may_try_udp: true, .. }) => this.seat(&party, false).await,
                seat => seat,
            };
            seat.map(|seat| Box::new(seat) as Box<dyn Conduit>).map_err(|setback| setback.reason)
        })
    }

    fn traffic(&self) -> Vec<Traffic> {
        let mut rows: Vec<Traffic> = Vec::new();
        for row in self.ud.iter().chain([&self.udp]).flat_map(|station| station.traffic(Offload::Aggregate)) {
            match rows.iter_mut().find(|known| known.mechanism == row.mechanism) {
                Some(known) => {
                    (known.messages, known.bytes) = (known.messages + row.messages, known.bytes + row.bytes)
                }
                None => rows.push(row),
            }
        }
        rows
    }
}

async fn answer(caller: &Lease<Caller>) -> Result<Letter> {
    poll_fn(|_| {
        // An endpoint that has broken gets no answer.
        caller.poll().ok();
        caller.peek(Caller::answer).map_or(Poll::Pending, Poll::Ready)
    })
    .await
}
