//! A team's test of one offloaded route, on whose outcome all members agree.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bytemuck::Zeroable;
use unisono_algorithms::Algorithm;
use unisono_core::settings::LogLevel;
use unisono_core::{
    Channel, Compute, Conduit, ContextRank, Crew, Kind, Offload, Offloader, Party, TeamRank, Tender,
    Transport,
};

use super::errands::Company;
use super::task::Task;
use super::{Engine, TeamState};
use crate::executor::{Outcome, Progress, Seat};
use crate::log::log;
use crate::selector::{Demands, Tenders};

/// A failure that took less than this to find is simply found again by the next team.
const SLOW_FAILURE: Duration = Duration::from_millis(500);
/// A slower one is believed for so many times as long, so that new teams lose little to a broken fabric.
const BELIEF: u32 = 100;

/// The job's offloads.
pub struct Offloads {
    pub tenders: Tenders,
    providers: [Option<Rc<dyn Offloader>>; Offload::ALL.len()],
    /// Each one's last slow failure, and until when that is believed.
    failures: [Option<(String, Duration)>; Offload::ALL.len()],
    has_warned: bool,
}

impl Offloads {
    /// Equal on all ranks, but for the wording of a reason.
    pub fn new(mut provider: impl FnMut(Offload) -> Result<Rc<dyn Offloader>, String>) -> Self {
        let mut providers: [Option<Rc<dyn Offloader>>; _] = Default::default();
        let tenders =
            Tenders::new(|offload| Ok(providers[offload as usize].insert(provider(offload)?).tender()));
        Self { tenders, providers, failures: Default::default(), has_warned: false }
    }

    pub fn providers(&self) -> impl Iterator<Item = &dyn Offloader> {
        self.providers.iter().flatten().map(|provider| &**provider)
    }
}

pub enum Trial {
    Running {
        company: Company<Result<Opened, String>>,
        /// When all members had come to it.
        began: Option<Duration>,
        have_all_come: Rc<Cell<bool>>,
    },
    Over(Result<Rc<Opened>, String>),
}

/// A route that has passed.
pub struct Opened {
    pub tender: Tender,
    /// Absent on a rank whose node crosses by others.
    end: Option<End>,
}

struct End {
    conduit: Rc<RefCell<Box<dyn Conduit>>>,
    party: Vec<ContextRank>,
    me: usize,
}

impl Opened {
    /// `root` is the place in the party of the call's root, or of the gate on its node.
    pub fn seat(&self, root: usize) -> Option<Seat> {
        let End { conduit, party, me } = self.end.as_ref()?;
        let neighbours = [party.len() - 1, 1].map(|ahead| party[(me + ahead) % party.len()]);
        Some(Seat { conduit: conduit.clone(), root: party[root], neighbours })
    }
}

/// Fails if the task's call has come by an offload that is not its route.
pub fn check_other_offloads(task: &Task) -> Outcome<()> {
    let own = task.extra.as_ref().and_then(|extra| extra.seat.as_ref().or(extra.pipeline.seat()));
    for trial in task.team().trials.borrow().values() {
        if let Trial::Over(Ok(opened)) = trial
            && let (Some(end), Some(seat)) = (&opened.end, opened.seat(0))
            && own.is_none_or(|own| !Rc::ptr_eq(&own.conduit, &end.conduit))
        {
            seat.require_silence(&task.plan.envelope, &end.party)?;
        }
    }
    Ok(())
}

/// What a rank brings to a trial.
struct Entry {
    provider: Rc<dyn Offloader>,
    party: Option<Vec<u32>>,
    channel: Channel,
    rails: u32,
}

impl Entry {
    async fn open(self, team: &Crew) -> Result<Option<End>, String> {
        let Some(ranks) = self.party else { return Ok(None) };
        let crew = team.part(&ranks, 0).map_err(|error| error.to_string())?;
        let (party, me) = (crew.members().iter().collect(), crew.rank());
        let (id, contributors) = (self.channel.derive(ranks[0].into()), team.size() as u32);
        let conduit = self.provider.open(Party { crew, id, contributors, rails: self.rails }).await?;
        Ok(Some(End { conduit: Rc::new(RefCell::new(conduit)), party, me }))
    }
}

impl<T: Transport, C: Compute> Engine<T, C> {
    /// The outcome of the team's trial of a route, which this begins or takes further.
    pub(super) fn try_out(
        &mut self,
        team: &TeamState,
        route: Algorithm,
        is_forced: bool,
        progress: &mut Progress,
    ) -> Outcome<Option<Result<Rc<Opened>, String>>> {
        let known = team.trials.borrow_mut().remove(&route);
        let mut trial = known.unwrap_or_else(|| self.begin_trial(team, route, is_forced));
        let followed = self.follow_trial(team, route, is_forced, &mut trial, progress);
        let outcome = if let Trial::Over(outcome) = &trial { Some(outcome.clone()) } else { None };
        team.trials.borrow_mut().insert(route, trial);
        followed.map(|()| outcome)
    }

    fn begin_trial(&self, team: &TeamState, route: Algorithm, is_forced: bool) -> Trial {
        let offload = offload_of(route) as usize;
        let (channel, placement) = (trial_channel(team, route), team.routes.borrow().placement().clone());
        let entry = Entry {
            provider: self.offloads.providers[offload].clone().expect("it has a tender"),
            party: route.party(team.me, &placement),
            channel,
            rails: route.rails(placement.smallest()),
        };
        let failure = self.offloads.failures[offload].clone();
        let believed = failure.filter(|&(_, until)| !is_forced && (self.clock)() < until);
        let have_all_come = Rc::new(Cell::new(false));
        let (desk, have_come) = (Rc::default(), have_all_come.clone());
        let crew = Crew::new(Rc::clone(&desk), team.members.clone(), team.me, placement, channel);
        let script = async move {
            crew.agree(believed.map_or(Ok(()), |(reason, _)| Err(reason))).await?;
            have_come.set(true);
            let end = crew.agree(entry.open(&crew).await).await?;
            // Rank 0 is always a gate.
            let tender = end.as_ref().map_or_else(Tender::zeroed, |end| end.conduit.borrow().tender());
            Ok(Opened { tender: crew.broadcast(tender, 0).await, end })
        };
        Trial::Running { company: Company::new(Box::pin(script), desk), began: None, have_all_come }
    }

    fn follow_trial(
        &mut self,
        team: &TeamState,
        route: Algorithm,
        is_forced: bool,
        trial: &mut Trial,
        progress: &mut Progress,
    ) -> Outcome<()> {
        let Trial::Running { company, began, have_all_come } = trial else { return Ok(()) };
        // SAFETY: the script owns the buffers of its errands.
        let Some(outcome) = unsafe { self.follow(team, company, progress) }? else {
            *began = began.or_else(|| have_all_come.get().then(&self.clock));
            return Ok(());
        };
        match &outcome {
            Ok(_) if team.me == TeamRank(0) => {
                log(self.settings.log, LogLevel::Info, format_args!("{route} has passed its test on {team}"))
            }
            Ok(_) => {}
            // The call itself gives the reason.
            Err(_) if is_forced => {}
            Err(reason) => self.note_failure(team, route, reason, *began),
        }
        (*trial, *progress) = (Trial::Over(outcome.map(Rc::new)), Progress::Moved);
        Ok(())
    }

    fn note_failure(&mut self, team: &TeamState, route: Algorithm, reason: &str, began: Option<Duration>) {
        let (offload, now) = (offload_of(route), (self.clock)());
        if let Some(took) = began.map(|began| now - began).filter(|&took| took >= SLOW_FAILURE) {
            self.offloads.failures[offload as usize] = Some((reason.to_owned(), now + took * BELIEF));
        }
        self.stats.decline(route.to_string(), reason.to_owned());
        if team.me == TeamRank(0) {
            // The user has named an aggregator, or built with SHARP, and so expects it to work.
            let is_expected = matches!(offload, Offload::Aggregate | Offload::Sharp);
            let must_warn = is_expected && !std::mem::replace(&mut self.offloads.has_warned, true);
            let level = if must_warn { LogLevel::Warn } else { LogLevel::Info };
            log(self.settings.log, level, format_args!("{team} does without {route}: {reason}"));
        }
    }

    /// What the team knows by now of an offloaded route, or why it cannot take it.
    pub fn finding(&self, team: &TeamState, route: Algorithm) -> Result<Tender, String> {
        let hoped = self.offloads.tenders[offload_of(route)].clone()?;
        route.serves(&self.routes(team).fabric(self.transport()).query(
            Kind::Barrier,
            0,
            Demands::default(),
        ))?;
        match team.trials.borrow().get(&route) {
            Some(Trial::Over(outcome)) => outcome.clone().map(|opened| opened.tender),
            _ => Ok(hoped),
        }
    }

    /// Reports each peer that the team's trials wait for.
    pub(super) fn await_trials(&mut self, team: &TeamState) -> Outcome<()> {
        let mut trials = team.trials.take();
        let outcome = trials.values_mut().try_for_each(|trial| match trial {
            Trial::Running { company, .. } => self.await_company(team, company),
            Trial::Over(_) => Ok(()),
        });
        team.trials.replace(trials);
        outcome
    }

    /// Gives up the offloads of a team that has failed or is being closed.
    pub(super) fn end_trials(&mut self, team: &TeamState) {
        team.routes.borrow_mut().settled.clear();
        for (route, trial) in team.trials.take() {
            if let Trial::Running { company, .. } = trial {
                self.disband(company, Some(trial_channel(team, route)));
            }
        }
    }
}

fn offload_of(route: Algorithm) -> Offload {
    route.offload().expect("only offloaded routes are tried")
}

fn trial_channel(team: &TeamState, route: Algorithm) -> Channel {
    team.channel.derive(7).derive(route.id().into())
}
