//! Symmetric heaps: memory of a team in which one offset names the same block on every member.

mod books;
mod descriptors;
mod file;
mod gpu;
mod making;
mod request;
mod statics;

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use unisono_core::{Element, Error, Result};

use self::books::{Books, LONGEST_NAME};
use self::file::Store;
pub use self::file::check_file_size;
use self::gpu::GpuMemory;
pub use self::making::Medium;
use self::request::Request;
use crate::onesided::{Courier, Exposure};
use crate::{Single, Team, Threading, Window};

/// Memory of the same size on each member of a team, from which they allocate together. It keeps its team alive.
///
/// All members make the same calls in the same order, as they do the team's collectives, and each waits for all.
/// Only [`find`](Self::find) and the queries are local. If members pass different arguments, all get an error, and
/// the heap is as it was.
///
/// ```
/// # use unisono::{Collective, Context, Medium, Op};
/// # let world = Context::new()?.world();
/// let heap = world.heap(1 << 20, Medium::Host)?;
/// let mut sums = heap.allocate::<u32>(4)?.expect("there is room");
/// sums.put(world.rank(), 0, &[1, 2, 3, 4])?;
/// world.run_symmetric(Collective::allreduce_in_place(sums.destination(0..4)?, Op::Sum))?;
/// sums.close()?;
/// heap.close()?;
/// # Ok::<(), unisono::Error>(())
/// ```
pub struct SymmetricHeap<M: Threading = Single>(Arc<Inner<M>>);

struct Inner<M: Threading> {
    /// That of its windows.
    courier: Arc<Courier<M>>,
    exposure: Arc<Exposure>,
    id: u128,
    gpu: Option<Arc<GpuMemory>>,
    state: Mutex<State>,
    store: Mutex<Option<Store>>,
    is_closed: bool,
}

impl<M: Threading> Drop for Inner<M> {
    fn drop(&mut self) {
        // Others may be using the memory. A file's data outlasts its mapping here, and its lock should not.
        if !self.is_closed && lock(&self.store).is_none() {
            std::mem::forget(Arc::clone(&self.exposure));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct State {
    books: Books,
    /// No block has ever reached this offset, so the bytes from it on are zero.
    frontier: u64,
}

impl<M: Threading> SymmetricHeap<M> {
    /// The team that it belongs to.
    pub fn team(&self) -> &Team<M> {
        self.0.courier.team()
    }

    /// This member's part. Its address differs between members and between jobs, and a block's offset does not.
    pub fn memory(&self) -> *mut [u8] {
        self.0.exposure.own()
    }

    /// A number that all members have for it, and no other open heap has.
    pub fn id(&self) -> u128 {
        self.0.id
    }

    /// A block of `len` zeros on each member, or `None` on all if there is no room. [Closing](Window::close) the
    /// window frees the block, and dropping it does not.
    pub fn allocate<T: Element>(&self, len: usize) -> Result<Option<Window<T, M>>> {
        let bytes = len.saturating_mul(size_of::<T>());
        Ok(self.allocate_zeroed(bytes, align_of::<T>())?.map(|block| self.window(block, bytes)))
    }

    /// Changes the length of a window's block, and keeps its elements. New ones have any values. False, and nothing
    /// has changed, if there is no room.
    pub fn resize<T: Element>(&self, window: &mut Window<T, M>, len: usize) -> Result<bool> {
        let bytes = len.saturating_mul(size_of::<T>());
        let block = self.resize_block(window.as_ptr().cast(), bytes)?;
        Ok(block.map(|block| *window = self.window(block, bytes)).is_some())
    }

    /// Gives a window's block a name to [find](Self::find) it by, in place of any that it had. Another block of that
    /// name loses it.
    pub fn name<T: Element>(&self, window: &Window<T, M>, name: &str) -> Result<()> {
        self.name_block(window.as_ptr().cast(), name)
    }

    /// A window on the block of that name.
    pub fn find<T: Element>(&self, name: &str) -> Option<Window<T, M>> {
        self.find_block(name).map(|block| self.window(block.cast(), block.len()))
    }

    /// Completes the puts of its windows on all members. In a file, the data and the list of blocks are then durable.
    pub fn flush(&self) -> Result<()> {
        self.concur(Ok(Request::Flush))?;
        self.save()
    }

    /// Flushes, and frees the memory. If a member still holds a window on it, all get an error after the flush, and
    /// the heap is only dropped. The memory of such a heap stays until the job ends, since others may be using it.
    /// Files stay in use as long as the context.
    pub fn close(self) -> Result<()> {
        self.concur(Ok(Request::Close))?;
        let (saved, team) = (self.save(), self.team().clone());
        let last = Arc::into_inner(self.0);
        let mut inner = team.agree(
            last.ok_or_else(|| Error::invalid("the heap still has windows; close or drop them first")),
        )?;
        inner.exposure.close(&team)?;
        team.owner().atlas.remove(&inner.exposure);
        inner.is_closed = true;
        lock(&inner.store).take().into_iter().for_each(Store::unlock);
        saved
    }

    /// An untyped block, whose address is a multiple of `alignment` on every member. Its bytes have any values.
    pub fn allocate_block(&self, bytes: usize, alignment: usize) -> Result<Option<NonNull<u8>>> {
        self.take(bytes, alignment, false)
    }

    /// [`SymmetricHeap::allocate_block`] of zeros. It does not touch pages that no block has had.
    pub fn allocate_zeroed(&self, bytes: usize, alignment: usize) -> Result<Option<NonNull<u8>>> {
        self.take(bytes, alignment, true)
    }

    /// Frees the block that starts there, once all members have done with it.
    pub fn free_block(&self, block: *const u8) -> Result<()> {
        let offset = self.offset_of(block);
        self.concur(offset.clone().map(Request::Free))?;
        self.state().books.free(offset?);
        Ok(())
    }

    /// [`SymmetricHeap::resize`] of the block that starts there. It gives the new address.
    pub fn resize_block(&self, block: *const u8, bytes: usize) -> Result<Option<NonNull<u8>>> {
        let offset = self.offset_of(block);
        self.concur(offset.clone().map(|offset| Request::Resize(offset, bytes)))?;
        let (offset, mut state) = (offset?, self.state());
        let kept = state.books.bytes_at(offset).map_or(0, |before| bytes.min(before as usize));
        let Some(moved) = state.books.resize(offset, bytes as u64) else { return Ok(None) };
        state.frontier = state.frontier.max(moved + bytes as u64);
        drop(state);
        let [from, into] = [offset, moved].map(|offset| self.address(offset));
        let mut copied = Ok(());
        // SAFETY: both places lie in this member's part, which no member uses until the meeting below.
        unsafe {
            match &self.0.gpu {
                _ if from == into => {}
                Some(gpu) => copied = gpu.move_down(from.as_ptr(), into.as_ptr(), kept),
                None => from.copy_to(into, kept),
            }
        }
        self.team().agree(copied).map(|()| Some(into))
    }

    /// [`SymmetricHeap::name`] of the block that starts there.
    pub fn name_block(&self, block: *const u8, name: &str) -> Result<()> {
        let offset = match name.len() {
            1..=LONGEST_NAME => self.offset_of(block),
            len => {
                Err(Error::invalid(format_args!("a name has 1 to {LONGEST_NAME} bytes, and this has {len}")))
            }
        };
        self.concur(offset.clone().map(|offset| Request::Name(offset, name)))?;
        self.state().books.name(offset?, name.to_owned());
        Ok(())
    }

    /// The block of that name, with the length that was asked for.
    pub fn find_block(&self, name: &str) -> Option<NonNull<[u8]>> {
        let books = &self.state().books;
        let offset = books.find(name)?;
        Some(NonNull::slice_from_raw_parts(self.address(offset), books.bytes_at(offset)? as usize))
    }

    /// Has its addresses found without a lock. Its memory then stays as long as the context.
    pub fn keep_for_good(&self) {
        let atlas = &self.team().owner().atlas;
        atlas.remove(&self.0.exposure);
        atlas.add_for_good(Arc::clone(&self.0.exposure));
    }

    fn take(&self, bytes: usize, alignment: usize, is_zeroed: bool) -> Result<Option<NonNull<u8>>> {
        let mut request = match alignment.is_power_of_two() {
            true => Ok(Request::Allocate { bytes, alignment, is_zeroed }),
            false => Err(Error::invalid(format_args!("an alignment of {alignment} is not a power of two"))),
        };
        // A block is ready before the meeting, since a peer may write to it straight afterwards.
        let mut state = self.state();
        let is_possible = request.is_ok() && alignment <= self.alignment();
        let offset = is_possible.then(|| state.books.allocate(bytes as u64, alignment as u64)).flatten();
        if let Some(offset) = offset {
            let used = state.frontier.saturating_sub(offset).min(bytes as u64);
            state.frontier = state.frontier.max(offset + bytes as u64);
            request = self.zero(offset, if is_zeroed { used as usize } else { 0 }).and(request);
        }
        drop(state);
        self.concur(request)
            .inspect_err(|_| offset.into_iter().for_each(|it| self.state().books.free(it)))?;
        Ok(offset.map(|offset| self.address(offset)))
    }

    fn zero(&self, offset: u64, len: usize) -> Result<()> {
        let start = self.address(offset).as_ptr();
        // SAFETY: the bytes are those of a block that nobody has yet.
        unsafe {
            match &self.0.gpu {
                Some(gpu) => gpu.zero(start, len)?,
                None => start.write_bytes(0, len),
            }
        }
        Ok(())
    }

    /// The greatest that an offset passes on to its address, on every member and in every job.
    fn alignment(&self) -> usize {
        self.memory().len().next_power_of_two().min(self.0.exposure.alignment())
    }

    /// All members have completed their writes, and none writes until this returns.
    fn save(&self) -> Result<()> {
        lock(&self.0.store)
            .as_mut()
            .map_or(Ok(()), |store| file::save(self.team(), store, &self.state().books))
    }

    fn concur(&self, request: Result<Request<'_>>) -> Result<()> {
        request::concur(self.team(), self.0.id, self.0.courier.quiet().and(request))
    }

    fn offset_of(&self, block: *const u8) -> Result<u64> {
        let (offset, books) = (block.addr().wrapping_sub(self.memory().addr()) as u64, &self.state().books);
        let complaint = match (books.bytes_at(offset), books.block_round(offset)) {
            (Some(_), _) => return Ok(offset),
            (_, Some(start)) => format!("lies {} bytes into a block, and not at its start", offset - start),
            _ if offset < self.memory().len() as u64 => "has been freed, or was never allocated".to_owned(),
            _ => "is not an address of this heap".to_owned(),
        };
        Err(Error::invalid(format_args!("{block:p} {complaint}")))
    }

    fn address(&self, offset: u64) -> NonNull<u8> {
        NonNull::new(self.memory().cast::<u8>().wrapping_add(offset as usize)).expect("the heap is mapped")
    }

    fn window<T: Element>(&self, block: NonNull<u8>, bytes: usize) -> Window<T, M> {
        let start = block.addr().get() - self.memory().addr();
        let (courier, exposure) = (Arc::clone(&self.0.courier), Arc::clone(&self.0.exposure));
        Window::new(courier, exposure, Some((Self(Arc::clone(&self.0)), start..start + bytes)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }
}

impl<M: Threading> std::fmt::Debug for SymmetricHeap<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a heap of {} bytes of {}", self.memory().len(), self.team().state())
    }
}
