//! The routes for calls whose buffers are all on GPUs, and the choice among them.

mod buffers;
mod choice;
mod flows;
mod kept;
mod meeting;
mod multimem;
mod nccl;
mod peer;
mod rails;

use std::any::Any;
use std::rc::Rc;

pub use buffers::Buffers;
use choice::Route;
pub use choice::{HOST_BYTES_PER_NS, LAUNCH_NS, Question, ROUTES, STAGED, best, offers};
use meeting::Meeting;
use unisono_core::{Crew, Error, ErrorKind, Op, Order, Result, Script, TeamRank, Terms, Verdict};

use crate::backend::Rank;
use crate::driver::Context;
use crate::gpu::Gpu;
use crate::graveyard;

/// Why every route declines, where the settings allow only staging.
pub const LEFT_OUT: &str = "UNISONO_TRANSPORTS leaves out cuda";

/// Whether a route has carried out the call, or why it has written no buffer. All members get the same.
type Attempt = Result<(), String>;

/// One rank's part in one call.
#[derive(Clone, Copy)]
struct Mission<'a> {
    rank: &'a Rank,
    gpu: &'a Gpu,
    order: &'a Order,
    crew: &'a Crew,
}

/// What a team's routes have set up. Its calls come here one at a time, in the same order on all members.
struct Session {
    context: Context,
    multimem: multimem::State,
    nccl: nccl::State,
}

/// What one member says of its call, beyond its signature. They are combined by "or".
#[derive(Clone, Copy)]
struct Remarks(u64);

impl Remarks {
    /// Its result replaces an input that peers read.
    const IN_PLACE: u64 = 1;
    /// A stream may be waiting for its process, so nothing may wait for its whole GPU.
    const GATED: u64 = 2;
    /// It has no session, or its buffers are not in the session's context.
    const AWAY: u64 = 4;

    fn has(self, remark: u64) -> bool {
        self.0 & remark != 0
    }
}

/// Two ranks, and the bytes that each takes one block to have. Uneven counts are in no signature.
fn unequal_blocks((sender, sent): (usize, u64), (other, expected): (usize, u64), culprit: usize) -> Error {
    let message =
        format!("rank {sender} passed a block of {sent} bytes, but rank {other} has {expected} bytes for it");
    Error::new(ErrorKind::Mismatch, message).blaming(TeamRank(culprit as u32))
}

/// See [`Author`](unisono_core::Author).
pub fn script(
    rank: Rc<Rank>,
    order: Order,
    buffers: Buffers,
    terms: Terms,
    crew: Crew,
) -> Result<Script, String> {
    if !rank.has_routes {
        return Err(LEFT_OUT.to_owned());
    }
    let hopeful = Question::new(terms.query, order.reduction, rank.settings.reproducible);
    choice::ranked(&hopeful, terms.forced)?;
    buffers.obstacle.map_or(Ok(()), Err)?;
    let context = buffers.context.or_else(|| rank.likely_context()).ok_or("this rank has used no GPU")?;
    let gpu = rank.gpu(context).map_err(|error| error.to_string())?;
    Ok(Box::pin(async move {
        let mission = Mission { rank: &rank, gpu: &gpu, order: &order, crew: &crew };
        mission.carry_out(&buffers, &terms, hopeful).await
    }))
}

impl Mission<'_> {
    /// Tries the routes from the cheapest on.
    async fn carry_out(&self, buffers: &Buffers, terms: &Terms, hopeful: Question) -> Result<Verdict> {
        let session = self.session(terms);
        let remark = |is_so: bool, remark: u64| if is_so { remark } else { 0 };
        let mine = remark(graveyard::has_gates(), Remarks::GATED) | remark(session.is_none(), Remarks::AWAY);
        let forced = terms.forced;
        let (mut meeting, remarks) = match terms.query.spread {
            Some(_) => (None, Remarks(self.crew.combine(mine, Op::BitOr).await)),
            None => {
                let keeps_inputs = forced == Some(Route::OneShot.name());
                let meeting =
                    Meeting::hold(self, buffers, [keeps_inputs && self.order.in_place, false], mine).await;
                let remarks = meeting.remarks();
                (Some(meeting), remarks)
            }
        };
        let question = Question {
            gpus: meeting.as_ref().map(Meeting::gpus),
            in_place: remarks.has(Remarks::IN_PLACE),
            has_session: !remarks.has(Remarks::AWAY),
            ..hopeful
        };
        let (routes, may_set_up) = (choice::ranked(&question, forced), !remarks.has(Remarks::GATED));
        let mut reasons = Vec::from_iter(routes.clone().err());
        for route in routes.unwrap_or_default() {
            let session = || session.as_deref().expect("the route is offered only with a session");
            let attempt = match route {
                Route::OneShot | Route::TwoShot => match meeting.take() {
                    Some(meeting) => peer::run(self, buffers, meeting, route).await?,
                    // They fail alike.
                    None => continue,
                },
                Route::Multimem => multimem::run(self, &session().multimem, &mut meeting, may_set_up).await?,
                Route::Nccl => nccl::run(self, &session().nccl, may_set_up).await?,
                Route::Rails => rails::run(self, terms.query).await?,
            };
            match attempt {
                Ok(()) => return Ok(Verdict::Ran(route.name())),
                Err(why) => reasons.push(why),
            }
        }
        Ok(Verdict::Declined(reasons.join("; ")))
    }

    fn session(&self, terms: &Terms) -> Option<Rc<Session>> {
        let (mut slot, context) = (terms.team.as_ref()?.borrow_mut(), self.gpu.context);
        let new = || {
            Rc::new(Session { context, multimem: Default::default(), nccl: Default::default() })
                as Rc<dyn Any>
        };
        slot.get_or_insert_with(new)
            .clone()
            .downcast::<Session>()
            .ok()
            .filter(|session| session.context == context)
    }
}
