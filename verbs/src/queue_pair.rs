//! Queue pairs, from creation to the state in which they send.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::{io, ptr};

use bytemuck::{Pod, Zeroable};
use unisono_core::{Error, Result};

use crate::device::Owned;
use crate::library::checked;
use crate::port::mtu_code;
use crate::sys::{self, QpAttr};
use crate::{CompletionQueue, Port, PortAddress, ReceiveQueue, SharedReceiveQueue};

/// No call tells how much inline data a device takes, so these are tried in turn.
const INLINE_BYTES: [u32; 8] = [512, 256, 220, 128, 96, 64, 32, 0];
/// 4.096 µs × 2¹⁸ is about a second for each try, which outlasts congestion in a large fabric.
const ACK_TIMEOUT: u8 = 18;
/// Some devices take 7 to mean for ever.
const RETRIES: u8 = 6;
/// A receiver without buffers is only slow.
const RNR_RETRY_FOR_EVER: u8 = 7;
/// 0.64 ms.
const RNR_DELAY: u8 = 12;
const PSN_MASK: u32 = (1 << 24) - 1;

/// The queues of a pair.
#[derive(Clone, Copy)]
pub struct Queues<'a> {
    /// Where sends complete.
    pub sent: &'a Arc<CompletionQueue>,
    /// Where receives complete. It may be the same queue.
    pub received: &'a Arc<CompletionQueue>,
    /// The most sends that are posted and not known to be complete.
    pub send_depth: u32,
    /// The most entries in one send.
    pub send_entries: u32,
    /// The most posted receives. It means nothing beside a shared receive queue.
    pub receive_depth: u32,
}

/// What one end of an RC connection must know of the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct RemoteHalf {
    /// Its port.
    pub address: PortAddress,
    /// Its port's MTU.
    pub mtu: u16,
    /// Its queue pair's number.
    pub qpn: u32,
    /// The sequence number of its first packet.
    pub psn: u32,
    /// The reads and atomics that it serves at once.
    pub rd_atomic: u32,
}

/// A queue pair. Only sends that ask for it are signalled.
pub struct QueuePair {
    raw: Owned<sys::Qp>,
    post_send: sys::Post<sys::Qp, sys::SendWr>,
    number: u32,
    inline_bytes: u32,
    port: Port,
    _completions: [Arc<CompletionQueue>; 2],
    _shared: Option<Arc<SharedReceiveQueue>>,
}

impl QueuePair {
    /// A UD pair that is ready to send, and receives datagrams that carry the key.
    pub fn datagram(port: &Port, queues: Queues, qkey: u32) -> Result<Self> {
        let pair = Self::new(port, sys::QPT_UD, queues, None)?;
        pair.initialise(QpAttr { qkey, ..<_>::default() }, sys::QP_QKEY)
            .and_then(|()| pair.enter(sys::QPS_RTR, QpAttr::default(), 0))
            .and_then(|()| pair.enter(sys::QPS_RTS, QpAttr::default(), sys::QP_SQ_PSN))
            .map_err(|cause| pair.cannot_start(cause))?;
        Ok(pair)
    }

    /// An RC pair that takes receive buffers, and sends after [`QueuePair::connect`]. `access` is the set of
    /// `sys::ACCESS_REMOTE_*` that the peer gets; atomics are left out if the device has none.
    pub fn reliable(
        port: &Port,
        queues: Queues,
        shared: Option<&Arc<SharedReceiveQueue>>,
        mut access: u32,
    ) -> Result<Self> {
        if port.device.attributes().atomic_cap == sys::ATOMIC_NONE {
            access &= !sys::ACCESS_REMOTE_ATOMIC;
        }
        let pair = Self::new(port, sys::QPT_RC, queues, shared)?;
        pair.initialise(QpAttr { qp_access_flags: access, ..<_>::default() }, sys::QP_ACCESS_FLAGS)
            .map_err(|cause| pair.cannot_start(cause))?;
        Ok(pair)
    }

    fn new(port: &Port, kind: u32, queues: Queues, shared: Option<&Arc<SharedReceiveQueue>>) -> Result<Self> {
        let (device, library) = (&port.device, port.device.library);
        let create = |max_inline_data| {
            let mut wanted = sys::QpInitAttr {
                send_cq: queues.sent.raw.raw(),
                recv_cq: queues.received.raw.raw(),
                srq: shared.map_or(ptr::null_mut(), |shared| shared.raw.raw()),
                cap: sys::QpCap {
                    max_send_wr: queues.send_depth,
                    max_recv_wr: if shared.is_some() { 0 } else { queues.receive_depth },
                    max_send_sge: queues.send_entries,
                    max_recv_sge: shared.is_none().into(),
                    max_inline_data,
                },
                qp_type: kind,
                ..<_>::default()
            };
            // SAFETY: we keep the device and the queues.
            unsafe { Owned::new((library.create_qp)(device.domain.raw(), &mut wanted), library.destroy_qp) }
                .map(|raw| (raw, wanted.cap.max_inline_data))
        };
        let [most, less @ ..] = INLINE_BYTES;
        let created =
            less.into_iter().fold(create(most), |created, bytes| created.or_else(|_| create(bytes)));
        let (raw, inline_bytes) = created.map_err(|cause| device.refusal("a queue pair", cause))?;
        // SAFETY: the provider has made the pair, so it has filled it in and has the call.
        let (number, post_send) = unsafe { ((*raw.raw()).qp_num, (*device.operations()).post_send) };
        Ok(Self {
            raw,
            post_send,
            number,
            inline_bytes,
            port: port.clone(),
            _completions: [queues.sent, queues.received].map(Arc::clone),
            _shared: shared.cloned(),
        })
    }

    fn enter(&self, qp_state: u32, attributes: QpAttr, mask: c_int) -> io::Result<()> {
        let (modify, mut attributes) =
            (self.port.device.library.modify_qp, QpAttr { qp_state, ..attributes });
        // SAFETY: the pair is alive, and the kernel checks the attributes.
        checked(unsafe { modify(self.raw.raw(), &mut attributes, mask | sys::QP_STATE) })
    }

    fn initialise(&self, attributes: QpAttr, mask: c_int) -> io::Result<()> {
        let attributes =
            QpAttr { pkey_index: self.port.pkey_index, port_num: self.port.number, ..attributes };
        self.enter(sys::QPS_INIT, attributes, mask | sys::QP_PKEY_INDEX | sys::QP_PORT)
    }

    fn cannot_start(&self, cause: io::Error) -> Error {
        Error::system(format_args!("start a queue pair on {}", self.port.name), cause)
    }

    /// What the peer passes to [`QueuePair::connect`]. The low 24 bits of `psn` count.
    pub fn half(&self, psn: u32) -> RemoteHalf {
        let Port { address, mtu, ref device, .. } = self.port;
        RemoteHalf { address, mtu, qpn: self.number, psn, rd_atomic: device.rd_atomic().into() }
    }

    /// Makes an RC pair ready to receive and to send. `psn` is that of our own half.
    pub fn connect(&self, psn: u32, remote: &RemoteHalf) -> Result<()> {
        use sys::*;
        let rd_atomic = self.port.device.rd_atomic();
        let attributes = QpAttr {
            ah_attr: self.port.address_vector(&remote.address),
            path_mtu: mtu_code(self.port.mtu.min(remote.mtu)),
            dest_qp_num: remote.qpn,
            rq_psn: remote.psn & PSN_MASK,
            max_dest_rd_atomic: rd_atomic,
            min_rnr_timer: RNR_DELAY,
            sq_psn: psn & PSN_MASK,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RNR_RETRY_FOR_EVER,
            max_rd_atomic: remote.rd_atomic.min(rd_atomic.into()) as u8,
            ..<_>::default()
        };
        let receiving =
            QP_AV | QP_PATH_MTU | QP_DEST_QPN | QP_RQ_PSN | QP_MAX_DEST_RD_ATOMIC | QP_MIN_RNR_TIMER;
        let sending = QP_SQ_PSN | QP_TIMEOUT | QP_RETRY_CNT | QP_RNR_RETRY | QP_MAX_QP_RD_ATOMIC;
        self.enter(QPS_RTR, attributes, receiving)
            .map_err(|cause| self.port.no_route(&remote.address, cause))?;
        self.enter(QPS_RTS, attributes, sending).map_err(|cause| self.cannot_start(cause))
    }

    /// Has a UD pair receive a multicast group. It cannot be destroyed until it is detached from all.
    pub(crate) fn attach(&self, group: &PortAddress) -> io::Result<()> {
        let attach = self.port.device.library.attach_mcast;
        // SAFETY: the pair is alive, and a GID is 16 bytes.
        checked(unsafe { attach(self.raw.raw(), &u128::from_ne_bytes(group.gid), group.lid) })
    }

    pub(crate) fn detach(&self, group: &PortAddress) {
        let detach = self.port.device.library.detach_mcast;
        // SAFETY: as in `attach`.
        unsafe { detach(self.raw.raw(), &u128::from_ne_bytes(group.gid), group.lid) };
    }

    /// Stops it for good. All that is posted completes with `sys::WC_WR_FLUSH_ERR`.
    pub fn halt(&self) -> io::Result<()> {
        self.enter(sys::QPS_ERR, QpAttr::default(), 0)
    }

    /// Its number on the device.
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The longest send that may have `sys::SEND_INLINE`.
    #[inline]
    pub fn inline_bytes(&self) -> usize {
        self.inline_bytes as usize
    }

    /// The port that it is on.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// Posts a chain of sends. After an error, a first part of it may have been posted.
    ///
    /// # Safety
    /// The chain is valid, and so is the memory that it names until it completes or the pair is dropped.
    /// Inline data is copied within the call.
    #[inline]
    pub unsafe fn post(&self, first: *mut sys::SendWr) -> io::Result<()> {
        // SAFETY: the caller vouches for the chain.
        checked(unsafe { (self.post_send)(self.raw.raw(), first, MaybeUninit::uninit().as_mut_ptr()) })
    }
}

impl ReceiveQueue for QueuePair {
    #[inline]
    unsafe fn post_receive(&self, first: *mut sys::RecvWr) -> io::Result<()> {
        // SAFETY: the provider made this pair, so it has the call. The caller vouches for the chain.
        checked(unsafe {
            ((*self.port.device.operations()).post_recv)(self.raw.raw(), first, &mut ptr::null_mut())
        })
    }
}
