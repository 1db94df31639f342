//! Contexts.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use unisono::{Bootstrap, ErrorKind, Multi, Result};

use crate::abi::{self, ContextAttr, ContextParams, OobColl, Status};
use crate::boundary::{Caller, Handle, Host, borrow, borrow_mut, fill_attributes, hand_out};
use crate::library::{Config, Library};
use crate::oob::OutOfBand;

pub type Runtime = unisono::Context<Multi>;

pub struct Context {
    pub runtime: Runtime,
    /// A number that the job's contexts share, and this rank's place among them.
    pub address: [u64; 2],
    config: Config,
    thread_mode: u32,
    r#type: u32,
    /// The runtimes of teams whose members' contexts were not made together.
    annexes: Mutex<Vec<Weak<Runtime>>>,
    has_annexes: AtomicBool,
}

impl Handle for Context {
    const NAME: &'static str = "context";

    #[inline]
    fn caller(&self) -> Caller {
        self.config.caller()
    }
}

impl Context {
    /// Connects the ranks of a team's allgather, which share no context. It waits for them all.
    ///
    /// # Safety
    /// The callbacks behave as ucc.h says.
    pub unsafe fn annex(&self, oob: OobColl) -> Result<Arc<Runtime>> {
        // SAFETY: the caller's promise.
        let runtime =
            Arc::new(connect(&mut unsafe { OutOfBand::new(Some(oob)) }, &self.config, self.thread_mode)?);
        let mut annexes = self.annexes.lock().unwrap_or_else(PoisonError::into_inner);
        annexes.retain(|annex| annex.strong_count() > 0);
        annexes.push(Arc::downgrade(&runtime));
        self.has_annexes.store(true, Relaxed);
        Ok(runtime)
    }

    /// Whether several threads may call at once.
    pub fn is_concurrent(&self) -> bool {
        self.thread_mode == abi::THREAD_MULTIPLE
    }

    #[inline]
    pub fn progress(&self) {
        self.runtime.progress();
        if self.has_annexes.load(Relaxed) {
            self.progress_annexes();
        }
    }

    #[cold]
    fn progress_annexes(&self) {
        // A callback may make a team, so the list is not held meanwhile.
        let annexes = self.annexes.lock().unwrap_or_else(PoisonError::into_inner).clone();
        annexes.iter().filter_map(Weak::upgrade).for_each(|annex| annex.progress());
    }
}

fn connect(bootstrap: &mut OutOfBand, config: &Config, thread_mode: u32) -> Result<Runtime> {
    let mut settings = config.settings.clone();
    // Each process has such a context, and its teams' own must get the trace's name.
    settings.trace.take_if(|_| bootstrap.is_absent());
    let builder = unisono::Context::builder().settings(settings).bootstrap(bootstrap);
    match thread_mode {
        abi::THREAD_MULTIPLE => builder.build_multi(),
        // SAFETY: in the other modes the caller promises to make one call at a time.
        _ => unsafe { builder.build_serialized() },
    }
}

/// A number that no other call of this, in any process, is likely to give.
pub fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_create(
    lib: *const Library,
    params: *const ContextParams,
    config: *const Config,
    context: *mut *mut Context,
) -> Status {
    let create = |lib: &Library| {
        // SAFETY: the rules of ucc.h.
        let (params, config) = unsafe { (borrow(params, "params")?, config.as_ref().unwrap_or(&lib.config)) };
        let has = |field| params.mask & field != 0;
        let make = || {
            // SAFETY: the rules of ucc.h.
            let mut bootstrap =
                unsafe { OutOfBand::new(has(abi::CONTEXT_PARAM_FIELD_OOB).then(|| params.oob)) };
            let runtime = connect(&mut bootstrap, config, lib.thread_mode)?;
            let job = bootstrap.allgather(&random().to_ne_bytes())?;
            Ok(Context {
                runtime,
                address: [
                    u64::from_ne_bytes(*job.first_chunk().expect("a job has a rank")),
                    bootstrap.rank().0.into(),
                ],
                config: config.clone(),
                thread_mode: lib.thread_mode,
                r#type: if has(abi::CONTEXT_PARAM_FIELD_TYPE) {
                    params.r#type
                } else {
                    abi::CONTEXT_EXCLUSIVE
                },
                annexes: Mutex::default(),
                has_annexes: AtomicBool::new(false),
            })
        };
        // SAFETY: the rules of ucc.h.
        Ok(unsafe { hand_out(context, "context", make) }.unwrap_or_else(|error| {
            // All ranks fail here together, so if the system is at fault an MPI library can go on without us.
            let is_survivable = matches!(error.kind(), ErrorKind::System | ErrorKind::Unsupported);
            let host = if is_survivable { Host::Other } else { config.caller().host };
            Caller { host, ..config.caller() }.report(&error)
        }))
    };
    // SAFETY: the rules of ucc.h.
    unsafe { Library::serve(lib, create) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_progress(context: *const Context) -> Status {
    // SAFETY: the rules of ucc.h.
    unsafe {
        Context::serve(context, |context| {
            context.progress();
            Ok(abi::OK)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_destroy(context: *mut Context) -> Status {
    // SAFETY: the rules of ucc.h.
    unsafe { Context::destroy(context) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_get_attr(context: *const Context, attributes: *mut ContextAttr) -> Status {
    let fill = |context: &Context| {
        // SAFETY: the rules of ucc.h.
        let attributes = unsafe { borrow_mut(attributes, "context_attr") }?;
        fill_attributes!(attributes {
            CONTEXT_ATTR_FIELD_TYPE => r#type = context.r#type,
            CONTEXT_ATTR_FIELD_SYNC_TYPE => sync_type = abi::NO_SYNC_COLLECTIVES,
            CONTEXT_ATTR_FIELD_CTX_ADDR => ctx_addr = context.address.as_ptr().cast_mut().cast(),
            CONTEXT_ATTR_FIELD_CTX_ADDR_LEN => ctx_addr_len = size_of_val(&context.address),
            // None is needed, but callers pass this to allocators that refuse zero.
            CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE => global_work_buffer_size = 8,
        });
        Ok(abi::OK)
    };
    // SAFETY: the rules of ucc.h.
    unsafe { Context::serve(context, fill) }
}
