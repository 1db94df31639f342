//! SHARP's set-up blocks, and so may its end. Both run on a thread of their own, which a script serves.

use std::ffi::CString;
use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::task::Poll;
use std::time::{Duration, Instant};

use unisono_core::{Call, Crew, Data, Datatype, Error, Kind, Result, Scalar, TeamRank};
use unisono_memory::{RegistrationCache, spawn_quietly};

use super::group::Group;
use super::job::{Job, Place};
use super::line::{self, Exchange, Favour, Line};
use super::trial::{self, Findings};

/// The members meet this often while a thread is busy, so that none waits in SHARP for one that has failed.
const ROUND: Duration = Duration::from_millis(20);
/// Rounds, and not seconds, since no round passes while a member is away.
const MOST_ROUNDS: u32 = 3000;

/// A group that goes back to its thread to be dropped.
pub struct Borrowed {
    group: Option<Group>,
    home: Sender<Group>,
}

impl Deref for Borrowed {
    type Target = Group;

    fn deref(&self) -> &Group {
        self.group.as_ref().expect("it is taken only on drop")
    }
}

impl DerefMut for Borrowed {
    fn deref_mut(&mut self) -> &mut Group {
        self.group.as_mut().expect("it is taken only on drop")
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if let Some(group) = self.group.take() {
            drop(self.home.send(group));
        }
    }
}

type Outcome = Result<(Borrowed, Findings)>;

/// Where a member's thread has got to.
enum State {
    Busy,
    Asking(Favour),
    Ended(Outcome),
}

/// What the others hear of a state: its kind, a root and a length.
type Report = [usize; 3];
const BUSY: Report = [0; 3];
const FAILED: Report = [1, 0, 0];

impl State {
    fn report(&self) -> Report {
        match self {
            Self::Busy => BUSY,
            Self::Ended(Err(_)) => FAILED,
            Self::Ended(Ok(_)) => [2, 0, 0],
            Self::Asking(Favour::Allgather(bytes)) => [3, 0, bytes.len()],
            Self::Asking(Favour::Broadcast { root, bytes }) => [4, *root, bytes.len()],
        }
    }
}

/// All members succeed, or none. The thread holds `token` until it has released everything.
pub async fn open(
    crew: &Crew,
    port: Option<CString>,
    cache: Arc<RegistrationCache>,
    token: Sender<()>,
) -> Result<(Borrowed, Findings), String> {
    let (rank, me, placement) = (crew.rank(), TeamRank(crew.rank() as u32), crew.placement());
    let place = Place {
        job: crew.broadcast(RandomState::new().hash_one(()), 0).await,
        rank,
        size: crew.size(),
        rank_in_node: placement.members(placement.node_of(me)).take_while(|&other| other != me).count(),
        port,
    };
    let ((line, exchange), (tell, outcomes)) = (line::connect(rank), mpsc::channel());
    let thread = spawn_quietly("unisono-sharp", move || {
        keep(place, line, &cache, tell);
        drop(token);
    });
    share(crew, thread.map(drop).map_err(|cause| Error::system("start a thread for SHARP", cause))).await?;
    serve(crew, exchange, outcomes).await
}

/// The thread's work: it makes the group, lends it out, and ends the job when that comes back.
fn keep(place: Place, line: Line, cache: &RegistrationCache, tell: Sender<Outcome>) {
    let mut job = match Job::start(place, Arc::new(line)) {
        Ok(job) => job,
        Err(error) => return drop(tell.send(Err(error))),
    };
    let (joined, (home, returns)) = (job.join(), mpsc::channel());
    // It ends only after a failure has been told, since its end may block or call back.
    let job = Arc::new(job);
    let outcome = joined.and_then(|()| {
        let mut group = Group::new(job.clone(), cache)?;
        let findings = trial::run(&mut group)?;
        Ok((Borrowed { group: Some(group), home }, findings))
    });
    drop(tell.send(outcome));
    // If the script has gone, this frees what it has left unread.
    drop(tell);
    drop(returns.recv());
}

async fn serve(
    crew: &Crew,
    exchange: Exchange,
    outcomes: Receiver<Outcome>,
) -> Result<(Borrowed, Findings), String> {
    let mut state = State::Busy;
    for _ in 0..MOST_ROUNDS {
        if let State::Busy = state {
            state = watch(&exchange, &outcomes).await;
        }
        let reports = crew.allgather(&[state.report()]).await;
        if reports.contains(&FAILED) {
            let mine = if let State::Ended(Err(error)) = state { Err(error) } else { Ok(()) };
            return Err(share(crew, mine).await.err().unwrap_or_default());
        }
        if reports.contains(&BUSY) {
            continue;
        }
        if reports.iter().any(|&report| report != state.report()) {
            return Err("SHARP's set-up differs between ranks; give all the same version and settings".into());
        }
        match std::mem::replace(&mut state, State::Busy) {
            State::Asking(favour) => drop(exchange.answers.send(grant(crew, favour).await)),
            State::Ended(outcome) => return outcome.map_err(|error| error.to_string()),
            State::Busy => {}
        }
    }
    let seconds = (ROUND * MOST_ROUNDS).as_secs();
    Err(format!("SHARP has not answered in {seconds} s; check that `sharp_hello` runs on these nodes"))
}

/// No member can go on without the others, so each of them gives the reason of the first that failed.
async fn share(crew: &Crew, mine: Result<()>) -> Result<(), String> {
    let first = crew.agree(mine.clone()).await;
    mine.map_err(|error| error.to_string())?;
    first.map_err(|reason| format!("SHARP is given up, since {reason}"))
}

/// Gives the thread one round to ask for something, or to end.
async fn watch(exchange: &Exchange, outcomes: &Receiver<Outcome>) -> State {
    let start = Instant::now();
    poll_fn(|_| match outcomes.try_recv() {
        Ok(outcome) => Poll::Ready(State::Ended(outcome)),
        Err(TryRecvError::Disconnected) => {
            Poll::Ready(State::Ended(Err(Error::system("set SHARP up", "its thread has panicked"))))
        }
        Err(TryRecvError::Empty) => match exchange.favours.try_recv() {
            Ok(favour) => Poll::Ready(State::Asking(favour)),
            Err(_) if start.elapsed() > ROUND => Poll::Ready(State::Busy),
            Err(_) => Poll::Pending,
        },
    })
    .await
}

async fn grant(crew: &Crew, favour: Favour) -> Vec<u8> {
    match favour {
        Favour::Allgather(mine) => crew.allgather(&mine).await,
        Favour::Broadcast { root, mut bytes } => {
            let data = Data::new(bytes.as_mut_ptr().cast(), Datatype::Scalar(Scalar::U8), bytes.len());
            let call = Call { root: root as u64, ..Call::new(Kind::Broadcast, Data::NONE, data) };
            // SAFETY: the buffer lives in this future.
            unsafe { crew.run(call) }.await;
            bytes
        }
    }
}
