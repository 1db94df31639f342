//! Gives each communicator its team, as it is made.
//!
//! A team is a child of the parent communicator's, so making it takes no message. A communicator whose parent has
//! none has none either, on any rank, and its collectives are MPI's.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use unisono::{Members, Multi, Result, Team};

use crate::abi::{Abi, Code, Handle, SUCCESS, UNDEFINED};
use crate::boundary::{end_process, guard};
use crate::job::{Job, lock};
use crate::mpi::{self, ask, check};

const ACTION: &str = "make a communicator's team";
const RECENT: usize = 16;

pub struct Communicator {
    pub team: Team<Multi>,
    pub rank: u32,
    pub size: u32,
    /// The program has let go of it, though requests may still run.
    pub is_freed: AtomicBool,
    /// Persistent collectives are made in one order, but may be started in any, so each has its number as a tag.
    pub persistent_requests: AtomicU32,
}

impl Communicator {
    fn new(team: Team<Multi>) -> Arc<Self> {
        let (is_freed, persistent_requests) = Default::default();
        Arc::new(Self { rank: team.rank(), size: team.size(), team, is_freed, persistent_requests })
    }

    /// Another handle on it.
    pub fn share(&self) -> Arc<Self> {
        // SAFETY: `new` puts each into an `Arc`.
        unsafe {
            Arc::increment_strong_count(self);
            Arc::from_raw(self)
        }
    }
}

pub struct Communicators {
    world: Arc<Communicator>,
    /// Of the attribute that points to a communicator's entry. MPI tells us when it copies or deletes that.
    key: c_int,
    /// By address.
    all: Mutex<FxHashMap<usize, Arc<Communicator>>>,
    /// Saves asking for the attribute. Absent if threads call at once.
    recent: Option<[Cell<(Handle, *const Communicator)>; RECENT]>,
}

impl Communicators {
    /// # Safety
    /// MPI is initialised while this lives.
    pub unsafe fn new(abi: &Abi, world: Team<Multi>, is_concurrent: bool) -> Result<Self> {
        let alone = world.subteam(Members::Listed(&[world.rank()]))?;
        // SAFETY: the caller's promise.
        unsafe {
            let known = Self {
                world: Communicator::new(world),
                key: ask(ACTION, |key| mpi::Comm_create_keyval(copy, delete, key, null_mut()))?,
                all: Mutex::default(),
                recent: (!is_concurrent).then(Default::default),
            };
            known.attach(abi.comm_world, Arc::clone(&known.world))?;
            known.attach(abi.comm_self, Communicator::new(alone)).map(|()| known)
        }
    }

    /// # Safety
    /// The handle is null or a live communicator, which outlives the result.
    #[inline(always)]
    pub unsafe fn find(&self, abi: &Abi, comm: Handle) -> Option<&Communicator> {
        // SAFETY: the caller's promise.
        if comm == abi.comm_world { Some(&self.world) } else { unsafe { self.look_up(abi, comm) } }
    }

    /// # Safety
    /// As for [`Communicators::find`].
    #[inline(never)]
    unsafe fn look_up(&self, abi: &Abi, comm: Handle) -> Option<&Communicator> {
        let recent = self.recent(comm);
        // SAFETY: the caller's promise. An entry is forgotten here before it is dropped.
        unsafe {
            if let Some((_, found)) = recent.map(Cell::get).filter(|&(known, _)| known == comm) {
                return found.as_ref();
            }
            let (mut value, mut is_set) = (null_mut(), 0);
            if comm == abi.comm_null || mpi::Comm_get_attr(comm, self.key, &mut value, &mut is_set) != SUCCESS
            {
                return None;
            }
            let found = value.cast::<Communicator>().as_ref().filter(|_| is_set != 0)?;
            recent.inspect(|recent| recent.set((comm, found)));
            Some(found)
        }
    }

    fn recent(&self, comm: Handle) -> Option<&Cell<(Handle, *const Communicator)>> {
        self.recent.as_ref().map(|recent| &recent[crate::datatypes::slot_of(comm, RECENT)])
    }

    /// The value of its attribute.
    fn keep(&self, entry: Arc<Communicator>) -> *mut c_void {
        let value = Arc::as_ptr(&entry).cast_mut().cast::<c_void>();
        lock(&self.all).insert(value.addr(), entry);
        value
    }

    /// # Safety
    /// The communicator is live.
    unsafe fn attach(&self, comm: Handle, entry: Arc<Communicator>) -> Result<()> {
        // SAFETY: the caller's promise.
        check(unsafe { mpi::Comm_set_attr(comm, self.key, self.keep(entry)) }, ACTION)
    }
}

thread_local! {
    /// What this thread is duplicating. Open MPI also copies attributes to communicators that have other members.
    static ORIGINAL: Cell<Option<Handle>> = const { Cell::new(None) };
}

/// Runs a form of `MPI_Comm_dup`.
fn duplicate(original: Handle, pass: impl FnOnce() -> Code) -> Code {
    let outer = ORIGINAL.replace(Some(original));
    let code = pass();
    ORIGINAL.set(outer);
    code
}

/// Gives a duplicate its team. That of `MPI_Comm_idup` could not be given an attribute before it is ready.
unsafe extern "C" fn copy(
    original: Handle,
    _: c_int,
    _: *mut c_void,
    parent: *mut c_void,
    child: *mut *mut c_void,
    is_copied: *mut c_int,
) -> Code {
    // SAFETY: MPI's rules. While there is a job, an attribute points to its entry.
    guard(|| unsafe {
        let job = Job::get()
            .filter(|Job { abi, .. }| ORIGINAL.get().map(|it| abi.handle(it)) == Some(abi.handle(original)));
        is_copied.write(job.is_some().into());
        if let Some(job) = job {
            let parent = &*parent.cast::<Communicator>();
            let team = parent.team.subteam(Members::Strided { start: 0, stride: 1, size: parent.size });
            child.write(
                job.communicators.keep(Communicator::new(team.unwrap_or_else(|error| end_process(error)))),
            );
        }
    });
    SUCCESS
}

unsafe extern "C" fn delete(_: Handle, _: c_int, value: *mut c_void, _: *mut c_void) -> Code {
    let Some(Job { communicators, .. }) = Job::get() else { return SUCCESS };
    guard(|| {
        let recent = communicators.recent.iter().flatten();
        recent.filter(|known| ptr::addr_eq(known.get().1, value)).for_each(|known| _ = known.take());
        let entry = lock(&communicators.all).remove(&value.addr());
        entry.inspect(|entry| entry.is_freed.store(true, Relaxed));
    });
    SUCCESS
}

/// How the members tell a new communicator from others of theirs.
#[derive(Clone, Copy)]
enum Origin {
    /// By the order in which they are made from this parent.
    Child(Handle),
    /// By that, among those with this tag.
    Tagged(Handle, c_int),
    /// By a number that they agree on.
    Merged,
}

/// Gives a team to the communicator that a call with this result has made.
///
/// # Safety
/// MPI's rules held for that call.
unsafe fn adopt(code: Code, origin: Origin, made: *const c_void) -> Code {
    if let Some(job) = Job::get().filter(|_| code == SUCCESS) {
        // SAFETY: the caller's promise.
        let outcome = guard(|| unsafe { make_team(job, origin, job.abi.read(made, 0)) });
        // The others have their teams, so this rank cannot do without.
        outcome.unwrap_or_else(|error| end_process(error));
    }
    code
}

/// # Safety
/// As for [`adopt`].
unsafe fn make_team(Job { abi, communicators, .. }: &Job, origin: Origin, comm: Handle) -> Result<()> {
    static MERGES: AtomicU32 = AtomicU32::new(0);
    let parent = match origin {
        Origin::Child(parent) | Origin::Tagged(parent, _) => abi.handle(parent),
        Origin::Merged => abi.comm_world,
    };
    // SAFETY: the caller's promise.
    unsafe {
        let Some(Communicator { team, rank, .. }) = communicators.find(abi, parent) else { return Ok(()) };
        // MPI may make it by another of the functions below.
        if comm == abi.comm_null || communicators.find(abi, comm).is_some() {
            return Ok(());
        }
        // If it joins two jobs, each member misses those of the other.
        let Some(ranks) = ranks_in(parent, comm)? else { return Ok(()) };
        let members = Members::Listed(&ranks);
        let team = match origin {
            Origin::Child(_) => team.subteam(members),
            Origin::Tagged(_, tag) => team.subteam_with_id(members, u64::from(tag as u32)),
            Origin::Merged => {
                let mut id = u64::from(rank + 1) << 32 | u64::from(MERGES.fetch_add(1, Relaxed));
                check(mpi::Bcast((&raw mut id).cast(), 8, abi.byte, 0, comm), ACTION)?;
                team.subteam_with_id(members, id)
            }
        };
        communicators.attach(comm, Communicator::new(team?))
    }
}

/// The numbers that a communicator's members have in another, if all are in that.
///
/// # Safety
/// Both are live.
unsafe fn ranks_in(parent: Handle, comm: Handle) -> Result<Option<Vec<u32>>> {
    // SAFETY: the caller's promise, and both lists are as long as the group.
    unsafe {
        let size = ask(ACTION, |size| mpi::Comm_size(comm, size))?;
        let [from, into] = [comm, parent].map(|comm| ask(ACTION, |group| mpi::Comm_group(comm, group)));
        let (mut groups, own) = ([from?, into?], Vec::from_iter(0..size));
        let mut ranks = own.clone();
        let code = mpi::Group_translate_ranks(groups[0], size, own.as_ptr(), groups[1], ranks.as_mut_ptr());
        groups.iter_mut().for_each(|group| _ = mpi::Group_free(group));
        check(code, ACTION)?;
        Ok(ranks.into_iter().map(|rank| (rank != UNDEFINED).then_some(rank as u32)).collect())
    }
}

type List = *const c_int;
type Made = *mut c_void;

/// Those whose first argument is the parent, and whose last is the result.
macro_rules! constructors {
    ($($name:literal ($($argument:ident: $type:ty),*);)*) => {
        export! {$(
            [$name] (parent: Handle, $($argument: $type,)* made: Made) |pass| adopt(pass(), Origin::Child(parent), made);
        )*}
    };
}

constructors! {
    "Comm_split" (colour: c_int, key: c_int);
    "Comm_split_type" (kind: c_int, key: c_int, info: Handle);
    "Comm_create" (group: Handle);
    "Cart_create" (axes: c_int, ranges: List, periods: List, reorder: c_int);
    "Cart_sub" (kept: List);
    "Graph_create" (nodes: c_int, index: List, edges: List, reorder: c_int);
    "Dist_graph_create" (count: c_int, from: List, degrees: List, to: List, weights: List, info: Handle, reorder: c_int);
    "Dist_graph_create_adjacent" (
        sources: c_int, from: List, from_weights: List, destinations: c_int, to: List, to_weights: List, info: Handle,
        reorder: c_int
    );
}

export! {
    ["Comm_create_group"] (parent: Handle, group: Handle, tag: c_int, made: Made) |pass| {
        adopt(pass(), Origin::Tagged(parent, tag), made)
    };
    ["Comm_dup"] (original: Handle, made: Made) |pass| duplicate(original, pass);
    ["Comm_dup_with_info"] (original: Handle, info: Handle, made: Made) |pass| duplicate(original, pass);
    ["Comm_idup"] (original: Handle, made: Made, request: Made) |pass| duplicate(original, pass);
    ["Comm_idup_with_info"] (original: Handle, info: Handle, made: Made, request: Made) |pass| duplicate(original, pass);
    ["Intercomm_merge"] (both: Handle, is_high: c_int, made: Made) |pass| adopt(pass(), Origin::Merged, made);
}
