//! Memory that the members of a team read, write and update without its owner's help.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::{Pod, Zeroable};
use unisono_core::{Atomic, Element, Error, Result, Transport};
use unisono_memory::Mapping;
use unisono_net::{Errand, Job, RemoteWindow};

use super::{Collective, Destination, SharedBuffer, Single, Source, Team, Threading};
use crate::event::Event;

/// What a member tells the others of its part.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Card {
    len: u64,
    /// Where it lies in its node's shared memory.
    place: u64,
    remote: RemoteWindow,
    is_made: u32,
    may_use_device: u32,
}

/// An array on each member of a team, zero at first, that all members reach. Any threads of a
/// [`Multi`](super::Multi) context may use it at once. The owner need make no call for others to be served.
///
/// # Order
///
/// - [`get`](Window::get) and the atomics have taken effect when they return.
/// - A [`put`](Window::put) may still be on its way when it returns, and two may arrive in either order.
/// - After [`fence`](Window::fence), the puts that had returned take effect before any later operation on the
///   same member.
/// - After [`flush`](Window::flush), they have taken effect. So whoever hears of that, by a message or a
///   collective, sees them.
/// - Atomics on one word are atomic among themselves, from every member and over every transport. A put or get
///   that overlaps another write in time leaves or gives unspecified values.
///
/// ```
/// # let context = unisono::Context::new()?;
/// # let world = context.world();
/// let counters = world.window::<u64>(1)?;
/// let ticket = counters.fetch_add(0, 0, 1)?;
/// assert!(ticket < u64::from(world.size()));
/// counters.close()?;
/// # Ok::<(), unisono::Error>(())
/// ```
pub struct Window<T: Element, M: Threading = Single> {
    team: Team<M>,
    cards: Vec<Card>,
    /// The parts of this node's members, by rank.
    near: Vec<(u32, Mapping)>,
    /// Absent once it is closed.
    own: Option<Arc<SharedBuffer<T>>>,
    /// Tells its events that it has been neither closed nor dropped.
    life: Arc<()>,
    /// A NIC's atomics and a CPU's need not agree, so one kind serves all members.
    has_device_atomics: bool,
    /// The members of other nodes that have been put to.
    written: Mutex<BTreeSet<u32>>,
}

impl<M: Threading> Team<M> {
    /// Makes a window with `len` elements on this member. All members call it, each with any length.
    pub fn window<T: Element>(&self, len: usize) -> Result<Window<T, M>> {
        let (heap, members) = (&self.owner().heap, &self.state().members);
        let own = SharedBuffer::<T>::new(heap, len);
        let engine = self.shared().hold();
        let transports = engine.transport();
        let nodes: HashSet<_> = members.iter().map(|member| transports.node_of(member)).collect();
        let is_near: Vec<_> = members.iter().map(|member| transports.shm.is_near(member)).collect();
        let network = transports.network.as_ref().filter(|_| nodes.len() > 1);
        let card = own.as_ref().map_or(Card::default(), |own| {
            // SAFETY: the memory is freed only after the window is closed.
            let remote =
                network.map(|network| unsafe { network.open_window(own.bytes()) }).unwrap_or_default();
            let may_use_device = nodes.len() == is_near.len()
                && remote.has_device_atomics()
                && network.is_some_and(|network| network.has_circuits_for(self.size()));
            Card {
                len: own.bytes().len() as u64,
                place: own.place(),
                remote,
                is_made: 1,
                may_use_device: may_use_device.into(),
            }
        });
        drop(engine);

        let mut cards = vec![Card::default(); self.size() as usize];
        let gathered = self.run(
            Collective::allgather(Source::plain(&[card]), Destination::plain(&mut cards)).on_any_route(),
        );
        cards[self.rank() as usize] = card;
        let has_device_atomics = cards.iter().all(|card| card.may_use_device != 0);
        let (near, written, team) = (Vec::new(), Mutex::default(), self.clone());
        let (own, life) = (Some(Arc::new(own?)), Arc::default());
        let mut window = Window { team, cards, near, own, life, has_device_atomics, written };
        gathered?;
        if let Some(rank) = window.cards.iter().position(|card| card.is_made == 0) {
            window.free();
            let cause = format!("rank {rank} could not allocate its part");
            return Err(Error::system(format_args!("make a window on {}", self.state()), cause));
        }
        for ((rank, card), _) in (0..).zip(&window.cards).zip(is_near).filter(|(_, is_near)| *is_near) {
            window.near.push((rank, heap.map(card.place, card.len)?));
        }
        Ok(window)
    }
}

impl<T: Element, M: Threading> Window<T, M> {
    /// The number of elements on that member, if there is one.
    pub fn len(&self, rank: u32) -> Option<usize> {
        self.cards.get(rank as usize).map(|card| card.len as usize / size_of::<T>())
    }

    /// Writes to a member's part, from element `index` on. It returns when `data` may be reused.
    pub fn put(&self, rank: u32, index: usize, data: &[T]) -> Result<()> {
        let bytes = std::ptr::slice_from_raw_parts(data.as_ptr().cast(), size_of_val(data));
        let offset = self.offset("put", rank, index, data.len())?;
        let Some(into) = self.address(rank, offset) else {
            self.written.lock().unwrap_or_else(PoisonError::into_inner).insert(rank);
            return self.run("put", &[rank], offset, Job::Put(bytes));
        };
        // SAFETY: the range was checked, and no reference to a window's memory exists.
        unsafe { into.copy_from_nonoverlapping(bytes.cast(), bytes.len()) };
        Ok(())
    }

    /// Reads from a member's part, this rank's own too, from element `index` on.
    pub fn get(&self, rank: u32, index: usize, into: &mut [T]) -> Result<()> {
        let bytes = std::ptr::slice_from_raw_parts_mut(into.as_mut_ptr().cast(), size_of_val(into));
        let offset = self.offset("get", rank, index, into.len())?;
        let Some(from) = self.address(rank, offset) else {
            return self.run("get", &[rank], offset, Job::Get(bytes));
        };
        fence(Ordering::SeqCst);
        // SAFETY: as in `put`, and any bits are an element.
        unsafe { from.copy_to_nonoverlapping(bytes.cast(), bytes.len()) };
        Ok(())
    }

    /// Orders the puts so far before later operations on the same member. It may have to wait for them.
    pub fn fence(&self) -> Result<()> {
        fence(Ordering::SeqCst);
        let keeps_order = self
            .team
            .shared()
            .hold()
            .transport()
            .network
            .as_ref()
            .is_none_or(|network| network.keeps_order());
        if keeps_order { Ok(()) } else { self.flush() }
    }

    /// Waits until the puts so far have taken effect on all members.
    pub fn flush(&self) -> Result<()> {
        fence(Ordering::SeqCst);
        let written =
            Vec::from_iter(self.written.lock().unwrap_or_else(PoisonError::into_inner).iter().copied());
        self.run("flush", &written, 0, Job::Flush)
    }

    /// Waits until the puts so far have taken effect on that member.
    pub fn flush_to(&self, rank: u32) -> Result<()> {
        fence(Ordering::SeqCst);
        let offset = self.offset("flush", rank, 0, 0)?;
        self.address(rank, offset).map_or_else(|| self.run("flush", &[rank], 0, Job::Flush), |_| Ok(()))
    }

    /// Flushes, waits until all members have too, and frees the memory. All call it, as they do a collective
    /// of the team. The part of a window that is only dropped stays until the job ends, since others may be using it.
    pub fn close(mut self) -> Result<()> {
        let flushed = self.flush();
        self.team.run(Collective::barrier().on_any_route())?;
        self.free();
        flushed
    }

    fn free(&mut self) {
        let card = &self.cards[self.team.rank() as usize];
        self.team
            .shared()
            .hold()
            .transport()
            .network
            .iter()
            .for_each(|network| network.close_window(&card.remote));
        self.own = None;
    }

    /// The byte at which those elements start.
    fn offset(&self, what: &str, rank: u32, index: usize, count: usize) -> Result<usize> {
        let place = || format!("{what} on a window of {}", self.team.state());
        self.team.member(rank).map_err(|error| error.within(place()))?;
        match self.len(rank).unwrap_or(0) {
            len if index.checked_add(count).is_some_and(|end| end <= len) => Ok(index * size_of::<T>()),
            len => Err(Error::invalid(format_args!(
                "{count} elements from element {index} on do not lie within the {len} of rank {rank}"
            ))
            .within(place())),
        }
    }

    /// Where a byte is, if its member is on this node.
    fn address(&self, rank: u32, offset: usize) -> Option<*mut u8> {
        let part = self.near.binary_search_by_key(&rank, |(rank, _)| *rank).ok()?;
        Some(self.near[part].1.base().wrapping_add(offset))
    }

    /// Does the job on each of those members at once. Nothing touches its memory after this has returned.
    fn run(&self, what: &str, ranks: &[u32], offset: usize, job: Job) -> Result<()> {
        struct Running<'a, M: Threading>(&'a Team<M>, Vec<Errand>);
        impl<M: Threading> Drop for Running<'_, M> {
            fn drop(&mut self) {
                for errand in &mut self.1 {
                    self.0
                        .shared()
                        .hold()
                        .transport()
                        .network
                        .iter()
                        .for_each(|network| network.cancel(errand));
                }
            }
        }
        let errand = |&rank: &u32| {
            Ok(Errand::new(self.team.member(rank)?, self.cards[rank as usize].remote, offset, job))
        };
        let mut running = Running(&self.team, ranks.iter().map(errand).collect::<Result<_>>()?);
        let (shared, state) = (self.team.shared(), self.team.state());
        let advance = |engine: &mut crate::shared::HostEngine, errand: &mut Errand| {
            let network = engine.transport().network.as_ref().expect("a member is on another node");
            // SAFETY: the caller borrows the job's memory, and the errand ends or is cancelled here.
            unsafe { network.advance(errand) }
        };
        // All begin before any is waited for. An error comes again in the wait.
        for errand in running.1.iter_mut().rev().skip(1) {
            advance(&mut shared.hold(), errand).ok();
        }
        while let Some(errand) = running.1.last_mut() {
            let place = || format!("{what} on a window of {state}");
            shared.wait_on(state, errand.peer(), place, |engine| advance(engine, errand))?;
            running.1.pop();
        }
        Ok(())
    }
}

impl<M: Threading> Window<u64, M> {
    /// Adds to an element, wrapping, and returns its old value. Adding zero reads it atomically.
    pub fn fetch_add(&self, rank: u32, index: usize, addend: u64) -> Result<u64> {
        self.update(rank, index, Atomic::Add(addend))
    }

    /// Stores `new` if the element is `expected`. Either way it returns the old value.
    pub fn compare_swap(&self, rank: u32, index: usize, expected: u64, new: u64) -> Result<u64> {
        self.update(rank, index, Atomic::CompareSwap(expected, new))
    }

    /// Stores `new`, and returns the old value.
    pub fn swap(&self, rank: u32, index: usize, new: u64) -> Result<u64> {
        // A NIC has no swap.
        let mut guess = 0;
        loop {
            match self.compare_swap(rank, index, guess, new)? {
                old if old == guess => return Ok(old),
                old => guess = old,
            }
        }
    }

    /// The event of an element of this member's being at least the threshold, as peers
    /// [add](Window::fetch_add) to it. It fails if the window ends first.
    ///
    /// Nothing announces a peer's update, so the element is polled, and must not fall again meanwhile.
    pub fn reaches(&self, index: usize, threshold: u64) -> Result<Event> {
        let offset = self.offset("watch", self.team.rank(), index, 1)?;
        let (own, life) = (self.own.clone().expect("it is open"), Arc::downgrade(&self.life));
        Ok(Event::probing(move || {
            let has_ended = life.strong_count() == 0;
            // SAFETY: the element was checked, a part starts on a page, and this keeps the part.
            let word = unsafe { AtomicU64::from_ptr(own.bytes().cast::<u8>().add(offset).cast()) };
            match word.load(Ordering::Acquire) {
                value if value >= threshold => Some(Ok(())),
                value => has_ended.then(|| {
                    Err(Error::invalid(format_args!(
                        "the window ended with element {index} at {value}, below the threshold of {threshold}"
                    )))
                }),
            }
        }))
    }

    fn update(&self, rank: u32, index: usize, atomic: Atomic) -> Result<u64> {
        let (offset, by_device, mut old) =
            (self.offset("atomic", rank, index, 1)?, self.has_device_atomics, 0);
        match self.address(rank, offset).filter(|_| !by_device) {
            // SAFETY: the element was checked, and a part starts on a page.
            Some(word) => Ok(unisono_net::apply(atomic, unsafe { AtomicU64::from_ptr(word.cast()) })),
            None => self
                .run("atomic", &[rank], offset, Job::Atomic { atomic, old: &raw mut old, by_device })
                .map(|()| old),
        }
    }
}

impl<T: Element, M: Threading> Drop for Window<T, M> {
    fn drop(&mut self) {
        std::mem::forget(self.own.take());
    }
}
