use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::thread::{self, JoinHandle};

use unisono_core::settings::LogLevel;
use unisono_core::{
    Bootstrap, Channel, Element, Error, Kind, Provider, RankMap, Result, Settings, Transport,
};
use unisono_reduce::HostCompute;
use unisono_shm::Heap;

use super::{SharedBuffer, Team};
use crate::directory::Directory;
use crate::engine::Engine;
use crate::log::log;
use crate::onesided::Atlas;
use crate::profile::{Profile, Stamp};
use crate::shared::{Hook, Shared};
use crate::{Stats, backends, launch, selector, stats};

/// Which threads may use a context: [`Single`] or [`Multi`].
pub trait Threading: sealed::Sealed + 'static {}

/// Only the thread that made the context uses it, and no call takes a lock.
#[derive(Clone, Debug)]
pub struct Single(PhantomData<*const ()>);

/// Any threads use the context at once. Untagged calls on one team still need one order on all ranks.
#[derive(Clone, Debug)]
pub struct Multi(());

impl Threading for Single {}
impl Threading for Multi {}

mod sealed {
    pub trait Sealed {
        const IS_SHARED: bool;
    }
    impl Sealed for super::Single {
        const IS_SHARED: bool = false;
    }
    impl Sealed for super::Multi {
        const IS_SHARED: bool = true;
    }
}

/// Reads the `UNISONO_*` variables, and warns of those that are not settings.
pub fn settings_from_environment() -> Result<Settings> {
    let text = |word: std::ffi::OsString| word.to_string_lossy().into_owned();
    let (settings, warnings) =
        Settings::parse(std::env::vars_os().map(|(name, value)| (text(name), text(value))))?;
    static WARN: Once = Once::new();
    WARN.call_once(|| warnings.iter().for_each(|warning| log(settings.log, LogLevel::Warn, warning)));
    Ok(settings)
}

/// One rank's connection to its job. It closes when it and all its teams are dropped.
pub struct Context<M: Threading = Single> {
    world: Team<M>,
}

impl Context {
    /// Joins the launcher's job, or makes a job of one rank, with the environment's settings.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts to describe a context that is not the default.
    pub fn builder<'a>() -> Builder<'a> {
        Builder::default()
    }
}

impl<M: Threading> Context<M> {
    /// The team of all ranks.
    pub fn world(&self) -> Team<M> {
        self.world.clone()
    }

    /// Advances every request as far as it goes without waiting. Where ranks outnumber cores and
    /// nothing can move, it yields the core, or in a long wait for the network sleeps for 0.1 ms.
    #[inline]
    pub fn progress(&self) {
        let shared = self.world.shared();
        if shared.progress(0) == Some(false) && shared.spins == 0 {
            shared.give_way();
        }
    }

    /// [`Context::progress`] that keeps the core. True if anything moved.
    #[inline]
    pub fn poll(&self) -> bool {
        self.world.shared().progress(0) == Some(true)
    }

    /// `len` zeros in memory that the node's other ranks map, so that they read it without a copy.
    pub fn allocate<T: Element>(&self, len: usize) -> Result<SharedBuffer<T>> {
        SharedBuffer::new(&self.world.owner().heap, len, align_of::<T>())
    }

    /// Registers memory with the NICs now. While the result lasts, calls on it need no check for stale pages,
    /// and its keys never change. Memory from [`Context::allocate`] needs none of this.
    ///
    /// # Safety
    /// The memory stays mapped as it is until the result is dropped.
    pub unsafe fn register(&self, memory: *const [u8]) -> Result<Registration> {
        let start = memory.addr() as u64;
        let end = start.checked_add(memory.len() as u64).filter(|&end| end < 1 << 63);
        let end = end.ok_or_else(|| {
            Error::invalid(format_args!("{} bytes at {start:#x} overflow an address", memory.len()))
        })?;
        // SAFETY: the caller's promise.
        let _vouched = unsafe { unisono_memory::vouch(start..end) };
        let engine = self.world.shared().hold();
        engine.transport().network.iter().try_for_each(|network| network.register_ahead(memory))?;
        Ok(Registration { _vouched })
    }

    /// Its symmetric memory.
    #[inline(always)]
    pub fn atlas(&self) -> &Atlas {
        &self.world.owner().atlas
    }

    /// The node of each rank of the job, as the lowest rank on it.
    pub fn nodes(&self) -> Vec<u32> {
        let engine = self.world.shared().hold();
        self.world.state().members.iter().map(|rank| engine.transport().node_of(rank).0).collect()
    }

    /// What this rank has done so far.
    pub fn stats(&self) -> Stats {
        self.world.shared().hold().stats()
    }

    /// The settings that it runs with.
    pub fn settings(&self) -> Settings {
        self.world.shared().hold().settings.clone()
    }

    /// The profile that the ranks have agreed on, if there is one.
    pub fn profile(&self) -> Option<Profile> {
        Some(self.world.shared().hold().profile.clone()).filter(|profile| !profile.text().is_empty())
    }

    /// Counts, in the statistics, a call that a front end passed on to another library.
    pub fn note_declined(&self, collective: &str, reason: &str) {
        self.world.shared().hold().note_declined(collective.to_owned(), reason.to_owned());
    }
}

/// Memory that was [registered ahead](Context::register).
#[must_use = "the memory is deregistered when this is dropped"]
pub struct Registration {
    _vouched: unisono_memory::Vouched,
}

impl<M: Threading> Clone for Context<M> {
    fn clone(&self) -> Self {
        Self { world: self.world() }
    }
}

/// Describes a context. Building it waits for every rank of the job, and fails on all if it fails on one.
#[derive(Default)]
pub struct Builder<'a> {
    settings: Option<Settings>,
    profile: Option<Profile>,
    bootstrap: Option<&'a mut dyn Bootstrap>,
    providers: Vec<Box<dyn Provider>>,
    hook: Option<Hook>,
}

impl<'a> Builder<'a> {
    /// Uses these settings, and not the environment's.
    #[must_use]
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings: Some(settings), ..self }
    }

    /// Uses this profile, and not the one that the settings name. The job takes rank 0's.
    #[must_use]
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }

    /// Finds the other ranks through the caller's allgather, and not through the launcher.
    #[must_use]
    pub fn bootstrap(self, bootstrap: &'a mut dyn Bootstrap) -> Self {
        Self { bootstrap: Some(bootstrap), ..self }
    }

    /// Adds a source of routes, which competes with the schedules by cost.
    #[must_use]
    pub fn provider(mut self, provider: impl Provider + 'static) -> Self {
        self.providers.push(Box::new(provider));
        self
    }

    /// Has every wait of more than a few microseconds call this, so that a library underneath can make progress
    /// too. Such waits yield their core, but never sleep.
    #[must_use]
    pub fn progress_hook(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { hook: Some(Box::new(hook)), ..self }
    }

    /// A context for this thread only.
    pub fn build(self) -> Result<Context<Single>> {
        self.connect(<Single as sealed::Sealed>::IS_SHARED)
    }

    /// A context for any number of threads.
    pub fn build_multi(self) -> Result<Context<Multi>> {
        self.connect(<Multi as sealed::Sealed>::IS_SHARED)
    }

    /// A context that may move between threads, and yet takes no lock.
    ///
    /// # Safety
    /// No two threads use the context, its teams or their requests at once.
    pub unsafe fn build_serialized(self) -> Result<Context<Multi>> {
        self.connect(false)
    }

    fn connect<M: Threading>(self, is_shared: bool) -> Result<Context<M>> {
        let Self { settings, profile, bootstrap, providers, hook } = self;
        let mut joined = None;
        let bootstrap = match bootstrap {
            Some(bootstrap) => bootstrap,
            None => joined.insert(launch::join()?).as_mut(),
        };
        if bootstrap.rank().0 >= bootstrap.size() {
            return Err(Error::invalid(format_args!(
                "rank {} is outside a job of {}",
                bootstrap.rank(),
                bootstrap.size()
            )));
        }
        let settings = settings.map_or_else(settings_from_environment, Ok);
        let found = settings.and_then(|settings| check_names(settings, &providers)).and_then(|settings| {
            Ok((profile.map_or_else(|| Profile::of_rank(bootstrap.rank(), &settings.profile), Ok)?, settings))
        });
        let (profile, settings) = bootstrap.agree(found)?;
        let (directory, stamps) = Directory::exchange(bootstrap, &settings, Stamp::of(&profile))?;
        let (profile, warning) = profile.agree(bootstrap, &stamps)?;
        if directory.me.0 == 0 {
            announce(&settings, &profile, warning);
        }
        let transports = backends::connect(bootstrap, &settings, &profile)?;
        let offloads = backends::offloads(bootstrap, &settings, &transports)?;
        let heap = Arc::clone(transports.shm.heap());
        let network = transports.across_nodes().map_or("no network", |network| network.name);

        let (compute, crowding) = (HostCompute::new(), transports.capabilities().link.crowding);
        let (rank, size, isa) = (directory.me, directory.size(), compute.isa());
        log(
            settings.log,
            LogLevel::Info,
            format_args!("rank {rank} of {size}: {isa} kernels, {crowding:.1} ranks a core, {network}"),
        );
        let has_thread = settings.progress_thread;
        let accelerator = backends::accelerator(&settings, &transports);
        let mut engine = Engine::new(transports, compute, Box::new(stats::monotonic), directory, settings);
        (engine.profile, engine.providers, engine.offloads) = (profile, providers, offloads);
        engine.attach(accelerator);
        engine.cache = Some(engine.transport().shm.cache().clone());
        let world = engine.make_team("world".into(), RankMap::whole(size), Channel::default().derive(0))?;
        let shared = Arc::new(Shared::new(engine, is_shared, hook));
        let owner = Owner::new(shared, heap, has_thread)?;
        let context = Context { world: Team::new(owner, world) };
        stats::begin(&context).map(|()| context)
    }
}

/// Says which profile the job has. A program that makes many contexts is warned once.
fn announce(settings: &Settings, profile: &Profile, warning: Option<String>) {
    static WARN: Once = Once::new();
    warning.inspect(|warning| WARN.call_once(|| log(settings.log, LogLevel::Warn, warning)));
    if !profile.text().is_empty() {
        log(settings.log, LogLevel::Info, format_args!("the job uses profile {}", profile.file().display()));
    }
}

/// A misspelt name is an error now, and not at some later call.
fn check_names(settings: Settings, providers: &[Box<dyn Provider>]) -> Result<Settings> {
    backends::check_transports(&settings)?;
    for name in Kind::ALL.iter().filter_map(|&kind| settings.route_for(kind)) {
        selector::check_name(providers, name).map_err(|error| error.within("UNISONO_ROUTE"))?;
    }
    Ok(settings)
}

/// What the last handle of a context takes with it.
pub(crate) struct Owner {
    pub shared: Arc<Shared>,
    pub heap: Arc<Heap>,
    pub atlas: Arc<Atlas>,
    background: Mutex<Option<(JoinHandle<()>, Arc<AtomicBool>)>>,
}

impl Owner {
    fn new(shared: Arc<Shared>, heap: Arc<Heap>, has_thread: bool) -> Result<Arc<Self>> {
        let owner = Self { shared, heap, atlas: Arc::default(), background: Mutex::default() };
        if has_thread {
            owner.start_progress_thread()?;
        }
        Ok(Arc::new(owner))
    }

    /// Unless it runs already. The engine is not held.
    pub fn start_progress_thread(&self) -> Result<()> {
        let mut background = self.background.lock().unwrap_or_else(PoisonError::into_inner);
        if background.is_none() {
            self.shared.add_lock();
            let must_stop = Arc::new(AtomicBool::new(false));
            let (engine, flag) = (Arc::clone(&self.shared), Arc::clone(&must_stop));
            let thread =
                thread::Builder::new().name("unisono".to_owned()).spawn(|| engine.run_in_background(flag));
            let thread = thread.map_err(|cause| Error::system("start the progress thread", cause))?;
            self.shared.progress_thread.get_or_init(|| thread.thread().clone());
            *background = Some((thread, must_stop));
        }
        Ok(())
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some((thread, must_stop)) =
            self.background.get_mut().unwrap_or_else(PoisonError::into_inner).take()
        {
            must_stop.store(true, Ordering::Release);
            thread.thread().unpark();
            thread.join().ok();
        }
        let patience = self.shared.hold().settings.stall_warning;
        self.shared.wait(patience, || self.shared.hold().owes_no_message().then_some(()));
        stats::report(Some(&self.shared));
    }
}
