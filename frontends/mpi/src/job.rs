//! All that the library keeps between `MPI_Init` and `MPI_Finalize`.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use unisono::settings::{LogLevel, Statistics};
use unisono::{Bootstrap, Context, ErrorKind, Multi, Result, Settings};

use crate::abi::{Abi, Code, Handle, SUCCESS};
use crate::bootstrap::World;
use crate::boundary::{end_process, guard};
use crate::communicators::Communicators;
use crate::datatypes::Datatypes;
use crate::library;
use crate::mpi::{self, ask, check};
use crate::private::Private;
use crate::progress::{self, Progress};
use crate::requests::Requests;

static JOB: AtomicPtr<Job> = AtomicPtr::new(null_mut());

pub struct Job {
    pub abi: Abi,
    pub log: LogLevel,
    pub has_gpu_driver: bool,
    /// Whether every rank can run a user's operation while its program is elsewhere.
    pub overlaps_user_operations: bool,
    keeps_statistics: bool,
    pub private: Private,
    pub progress: Progress,
    pub requests: Requests,
    pub datatypes: Datatypes,
    pub communicators: Communicators,
    pub context: Context<Multi>,
}

export! {
    ["Init"] (count: *mut c_int, arguments: *mut c_void) |pass| after_init(pass());
    ["Init_thread"] (count: *mut c_int, arguments: *mut c_void, wanted: c_int, provided: *mut c_int) |pass| {
        after_init(pass())
    };
    ["Finalize"] () |pass| {
        Job::get().inspect(|job| job.progress.expect_the_end());
        pass()
    };
}

impl Job {
    /// It stays valid until `MPI_Finalize`, which no other call may overlap.
    #[inline(always)]
    pub fn get() -> Option<&'static Self> {
        // SAFETY: as above.
        unsafe { JOB.load(Ordering::Acquire).as_ref() }
    }

    /// Counts a call that is MPI's.
    #[cold]
    pub fn decline(&self, collective: &str, reason: &str) {
        if self.keeps_statistics {
            self.context.note_declined(collective, reason);
        }
    }

    /// # Safety
    /// MPI has just been initialised.
    unsafe fn start(abi: &Abi, settings: &Settings) -> Result<()> {
        const ACTION: &str = "set up beside MPI";
        // SAFETY: the caller's promise. Below `MPI_THREAD_MULTIPLE` the program makes one call at a time, and
        // `Progress` adds the lock before any other thread comes.
        unsafe {
            let is_concurrent = ask(ACTION, |level| mpi::Query_thread(level))? == abi.thread_multiple;
            let (mut world, progress) = (World::new(abi, settings)?, Progress::new(is_concurrent));
            let may_overlap = world.allgather(&[(is_concurrent || progress.has_hook()).into()])?;
            let builder = Context::builder().bootstrap(&mut world).progress_hook(progress::give_mpi_a_turn);
            let context = if is_concurrent { builder.build_multi() } else { builder.build_serialized() }?;
            if !is_concurrent {
                // MPI applies them, and may be called by one thread only.
                context.confine_user_operations();
            }
            let rest = || {
                let private = Private::new(abi)?;
                // `MPI_Finalize` deletes the first attribute last, so the program's own callbacks still find us.
                let key =
                    ask(ACTION, |key| mpi::Comm_create_keyval(mpi::copy_nothing, finish, key, null_mut()))?;
                check(mpi::Comm_set_attr(abi.comm_self, key, null_mut()), ACTION)?;
                Result::Ok((
                    private,
                    Datatypes::new()?,
                    Communicators::new(abi, context.world(), is_concurrent)?,
                ))
            };
            // The others go on with us, so this rank cannot do without.
            let (private, datatypes, communicators) =
                rest().unwrap_or_else(|error: unisono::Error| end_process(error));
            let job = Self {
                abi: abi.clone(),
                log: settings.log,
                has_gpu_driver: unisono::cuda::has_driver(),
                overlaps_user_operations: !may_overlap.contains(&0),
                keeps_statistics: settings.stats != Statistics::Off,
                private,
                progress,
                requests: Requests::default(),
                datatypes,
                communicators,
                context,
            };
            JOB.store(Box::into_raw(Box::new(job)), Ordering::Release);
        }
        Ok(())
    }
}

/// # Safety
/// `code` is what MPI's initialisation has just returned.
unsafe fn after_init(code: Code) -> Code {
    if code != SUCCESS || Job::get().is_some() {
        return code;
    }
    guard(|| {
        // A bad setting is reported when the context is made, on all ranks.
        let settings = unisono::settings_from_environment().unwrap_or_default();
        let go_without = |cause: &dyn std::fmt::Display| {
            unisono::log(
                settings.log,
                LogLevel::Warn,
                format_args!("{cause}; MPI runs the collectives itself"),
            );
        };
        let abi = match library::recognise() {
            Ok(abi) => abi,
            Err(version) => return go_without(&format_args!("the interface of {version:?} is unknown")),
        };
        unisono::log(settings.log, LogLevel::Info, format_args!("MPI has the interface of {}", abi.name));
        // SAFETY: the caller's promise.
        match unsafe { Job::start(abi, &settings) } {
            Ok(()) => {}
            // All ranks fail together, so if the system is at fault the job can go on.
            Err(error) if matches!(error.kind(), ErrorKind::System | ErrorKind::Unsupported) => {
                go_without(&error)
            }
            Err(error) => end_process(error),
        }
    });
    code
}

/// Called first thing in `MPI_Finalize`, while MPI still works.
unsafe extern "C" fn finish(_: Handle, _: c_int, _: *mut c_void, _: *mut c_void) -> Code {
    let Some(job) = Job::get() else { return SUCCESS };
    guard(|| {
        let world = job.context.world();
        // A rank that left at once would look lost to those that still wait for something else. If one has
        // died, the calls that needed it have said so.
        world.close().ok();
        job.context.finish().ok();
        job.progress.stop();
        // SAFETY: no other call runs, and none will find the job.
        unsafe {
            job.requests.clear();
            let mut job = Box::from_raw(JOB.swap(null_mut(), Ordering::AcqRel));
            job.private.free(&job.abi);
        }
    });
    SUCCESS
}

/// No panic is survived, so none poisons a lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
