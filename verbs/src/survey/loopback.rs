//! Real transfers from a port to itself.

use std::mem::MaybeUninit;
use std::thread;
use std::time::{Duration, Instant};

use unisono_core::text::show_bytes;
use unisono_core::{ContextRank, Error, Head, Lease, Loss, Result, Sink, Wire};

use crate::{Buffers, CompletionQueue, Port, QueuePair, Queues, Ud, status_text, sys};

/// More than a packet, and little enough for a low locked-memory limit.
const BYTES: usize = 8 << 10;
const PATIENCE: Duration = Duration::from_secs(3);

fn pattern() -> Vec<u8> {
    (0..BYTES).map(|place| (place % 251) as u8).collect()
}

fn failure(port: &Port, cause: impl std::fmt::Display) -> Error {
    let remedy = "look for the driver's messages in `dmesg`, and try another UNISONO_GID_INDEX";
    Error::system(format_args!("send from {} to itself", port.name), format_args!("{cause}; {remedy}"))
}

/// Polls until bytes have come, and checks them.
fn wait(port: &Port, mut poll: impl FnMut() -> Option<Result<Vec<u8>>>) -> Result<String> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        match poll().transpose()? {
            Some(bytes) if bytes == pattern() => {
                return Ok(format!("{} arrived intact", show_bytes(BYTES as u64)));
            }
            Some(_) => return Err(failure(port, "the data was damaged")),
            None => thread::yield_now(),
        }
    }
    Err(failure(port, format_args!("nothing arrived in {PATIENCE:?}")))
}

/// An RDMA write on a pair that is connected to itself. Notes how much that pair takes inline.
pub fn reliable(port: &Port, inline_bytes: &mut Option<usize>) -> Result<String> {
    let buffers = Buffers::new(&port.device, 2, BYTES, sys::ACCESS_LOCAL_WRITE | sys::ACCESS_REMOTE_WRITE)?;
    let queue = &CompletionQueue::new(&port.device, 2)?;
    let queues = Queues { sent: queue, received: queue, send_depth: 1, send_entries: 1, receive_depth: 1 };
    let pair = QueuePair::reliable(port, queues, None, sys::ACCESS_REMOTE_WRITE)?;
    *inline_bytes = Some(pair.inline_bytes());
    pair.connect(0, &pair.half(0))?;
    let mut source = buffers.entry(0, BYTES);
    let mut request = sys::SendWr { sg_list: &mut source, num_sge: 1, ..<_>::default() };
    (request.opcode, request.send_flags) = (sys::WR_RDMA_WRITE, sys::SEND_SIGNALED);
    request.wr.rdma = sys::Rdma { remote_addr: buffers.slot(1) as u64, rkey: buffers.region().rkey() };
    // SAFETY: the slot is as long as the pattern, and the pair is dropped before the buffers.
    unsafe {
        buffers.slot(0).copy_from(pattern().as_ptr(), BYTES);
        pair.post(&mut request).map_err(|cause| failure(port, cause))?;
    }
    wait(port, || {
        Some(match queue.poll(&mut [MaybeUninit::uninit()]).first()?.status {
            // SAFETY: the write has completed.
            sys::WC_SUCCESS => Ok(unsafe { std::slice::from_raw_parts(buffers.slot(1), BYTES) }.to_vec()),
            status => Err(failure(port, status_text(status))),
        })
    })
}

#[derive(Default)]
struct Catcher {
    parts: Vec<u8>,
    outcome: Option<Result<Vec<u8>>>,
}

impl Sink for Catcher {
    fn deliver(&mut self, _: ContextRank, _: &Head, payload: &[u8], _: Option<Lease>) -> bool {
        self.outcome = Some(Ok(payload.to_vec()));
        false
    }

    fn place(&mut self, _: ContextRank, _: &Head, len: usize) -> *mut u8 {
        self.parts.resize(len, 0);
        self.parts.as_mut_ptr()
    }

    fn complete(&mut self, _: ContextRank) {
        self.outcome = Some(Ok(std::mem::take(&mut self.parts)));
    }

    fn lose(&mut self, _: ContextRank, loss: Loss) {
        if let Loss::Unreachable(error) = loss {
            self.outcome = Some(Err(error));
        }
    }
}

/// A frame on the UD wire of a job of one.
pub fn datagrams(port: &Port) -> Result<String> {
    let (me, mut catcher) = (ContextRank(0), Catcher::default());
    // Nothing is at stake, so the token need not be secret.
    let mut ud = Ud::open(port, me, std::process::id().into())?;
    ud.meet(vec![ud.address()]);
    // SAFETY: the payload is a vector. A new wire has room for it.
    unsafe { ud.send(me, &Head::default(), &pattern()[..]) };
    wait(port, || {
        ud.poll(&mut catcher);
        catcher.outcome.take()
    })
}
