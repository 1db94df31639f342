//! What we use of `infiniband/verbs.h`, under its names less the `ibv_` prefix, and of `rdma/rdma_cma.h`.
//!
//! The library allocates the structures that are marked as heads, so only their first fields are declared.

#![allow(missing_docs, reason = "the manual pages of libibverbs describe each item")]

use std::ffi::{c_char, c_int, c_void};

pub const TRANSPORT_IB: c_int = 0;
pub const TRANSPORT_IWARP: c_int = 1;

pub const PORT_DOWN: u32 = 1;
pub const PORT_INIT: u32 = 2;
pub const PORT_ARMED: u32 = 3;
pub const PORT_ACTIVE: u32 = 4;

pub const LINK_LAYER_ETHERNET: u8 = 2;
pub const QPF_GRH_REQUIRED: u8 = 1;
pub const MTU_256: u32 = 1;
pub const MTU_4096: u32 = 5;

pub const ATOMIC_NONE: u32 = 0;
pub const ATOMIC_GLOB: u32 = 2;

pub const FORK_DISABLED: c_int = 0;

pub const ACCESS_LOCAL_WRITE: u32 = 1 << 0;
pub const ACCESS_REMOTE_WRITE: u32 = 1 << 1;
pub const ACCESS_REMOTE_READ: u32 = 1 << 2;
pub const ACCESS_REMOTE_ATOMIC: u32 = 1 << 3;

pub const QPT_RC: u32 = 2;
pub const QPT_UD: u32 = 4;

pub const QPS_INIT: u32 = 1;
pub const QPS_RTR: u32 = 2;
pub const QPS_RTS: u32 = 3;
pub const QPS_ERR: u32 = 6;

pub const QP_STATE: c_int = 1 << 0;
pub const QP_ACCESS_FLAGS: c_int = 1 << 3;
pub const QP_PKEY_INDEX: c_int = 1 << 4;
pub const QP_PORT: c_int = 1 << 5;
pub const QP_QKEY: c_int = 1 << 6;
pub const QP_AV: c_int = 1 << 7;
pub const QP_PATH_MTU: c_int = 1 << 8;
pub const QP_TIMEOUT: c_int = 1 << 9;
pub const QP_RETRY_CNT: c_int = 1 << 10;
pub const QP_RNR_RETRY: c_int = 1 << 11;
pub const QP_RQ_PSN: c_int = 1 << 12;
pub const QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
pub const QP_MIN_RNR_TIMER: c_int = 1 << 15;
pub const QP_SQ_PSN: c_int = 1 << 16;
pub const QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
pub const QP_DEST_QPN: c_int = 1 << 20;

pub const WR_RDMA_WRITE: u32 = 0;
pub const WR_RDMA_WRITE_WITH_IMM: u32 = 1;
pub const WR_SEND: u32 = 2;
pub const WR_SEND_WITH_IMM: u32 = 3;
pub const WR_RDMA_READ: u32 = 4;
pub const WR_ATOMIC_CMP_AND_SWP: u32 = 5;
pub const WR_ATOMIC_FETCH_AND_ADD: u32 = 6;

pub const SEND_SIGNALED: u32 = 1 << 1;
pub const SEND_SOLICITED: u32 = 1 << 2;
pub const SEND_INLINE: u32 = 1 << 3;

pub const WC_SUCCESS: u32 = 0;
pub const WC_WR_FLUSH_ERR: u32 = 5;
pub const WC_REM_ACCESS_ERR: u32 = 10;
pub const WC_RETRY_EXC_ERR: u32 = 12;

pub const WC_SEND: u32 = 0;
pub const WC_RDMA_WRITE: u32 = 1;
pub const WC_RDMA_READ: u32 = 2;
pub const WC_COMP_SWAP: u32 = 3;
pub const WC_FETCH_ADD: u32 = 4;
pub const WC_RECV: u32 = 128;
pub const WC_RECV_RDMA_WITH_IMM: u32 = 129;

pub const WC_GRH: u32 = 1 << 0;
pub const WC_WITH_IMM: u32 = 1 << 1;

pub const RDMA_PS_UDP: c_int = 0x0111;
pub const RDMA_UDP_QKEY: u32 = 0x01234567;
pub const RDMA_CM_EVENT_MULTICAST_JOIN: c_int = 12;

pub enum Pd {}
pub enum Cq {}
pub enum Srq {}
pub enum Ah {}
pub enum RdmaEventChannel {}
pub enum RdmaCmId {}

/// A head.
#[repr(C)]
pub struct Device {
    pub _ops: [usize; 2],
    pub node_type: c_int,
    pub transport_type: c_int,
    pub name: [c_char; 64],
    pub dev_name: [c_char; 64],
    pub dev_path: [c_char; 256],
    pub ibdev_path: [c_char; 256],
}

pub type PollCq = unsafe extern "C" fn(*mut Cq, c_int, *mut Wc) -> c_int;
pub type Post<Queue, Request> = unsafe extern "C" fn(*mut Queue, *mut Request, *mut *mut Request) -> c_int;

/// The calls of the data path are inline in C, and go through these pointers.
#[repr(C)]
pub struct ContextOps {
    skipped_to_poll: [usize; 11],
    pub poll_cq: PollCq,
    pub req_notify_cq: unsafe extern "C" fn(*mut Cq, c_int) -> c_int,
    skipped_to_srq: [usize; 7],
    pub post_srq_recv: Post<Srq, RecvWr>,
    skipped_to_post: [usize; 4],
    pub post_send: Post<Qp, SendWr>,
    pub post_recv: Post<Qp, RecvWr>,
    skipped_to_end: [usize; 5],
}

/// A head.
#[repr(C)]
pub struct Context {
    pub device: *mut Device,
    pub ops: ContextOps,
}

/// A head.
#[repr(C)]
pub struct CompChannel {
    pub context: *mut Context,
    pub fd: c_int,
}

/// A head.
#[repr(C)]
pub struct Mr {
    pub context: *mut Context,
    pub pd: *mut Pd,
    pub addr: *mut c_void,
    pub length: usize,
    pub handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

/// A head.
#[repr(C)]
pub struct Qp {
    pub context: *mut Context,
    pub qp_context: *mut c_void,
    pub pd: *mut Pd,
    pub send_cq: *mut Cq,
    pub recv_cq: *mut Cq,
    pub srq: *mut Srq,
    pub handle: u32,
    pub qp_num: u32,
}

/// Declares structures that we allocate. Their default is all zeros, as in C.
macro_rules! plain {
    ($($(#[$doc:meta])* pub $kind:ident $name:ident $fields:tt)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub $kind $name $fields

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                // SAFETY: it holds only integers and raw pointers.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

plain! {
    pub struct DeviceAttr {
        pub fw_ver: [c_char; 64],
        pub node_guid: u64,
        pub sys_image_guid: u64,
        pub max_mr_size: u64,
        pub page_size_cap: u64,
        pub vendor_id: u32,
        pub vendor_part_id: u32,
        pub hw_ver: u32,
        pub max_qp: c_int,
        pub max_qp_wr: c_int,
        pub device_cap_flags: u32,
        pub max_sge: c_int,
        pub max_sge_rd: c_int,
        pub max_cq: c_int,
        pub max_cqe: c_int,
        pub max_mr: c_int,
        pub max_pd: c_int,
        pub max_qp_rd_atom: c_int,
        pub max_ee_rd_atom: c_int,
        pub max_res_rd_atom: c_int,
        pub max_qp_init_rd_atom: c_int,
        pub max_ee_init_rd_atom: c_int,
        pub atomic_cap: u32,
        skipped_to_multicast: [c_int; 5],
        pub max_mcast_grp: c_int,
        pub max_mcast_qp_attach: c_int,
        pub max_total_mcast_qp_attach: c_int,
        pub max_ah: c_int,
        skipped_to_srq: [c_int; 2],
        pub max_srq: c_int,
        pub max_srq_wr: c_int,
        pub max_srq_sge: c_int,
        pub max_pkeys: u16,
        pub local_ca_ack_delay: u8,
        pub phys_port_cnt: u8,
    }

    /// A head. It is all that the exported `ibv_query_port` fills in, which keeps to the oldest layout.
    pub struct PortAttr {
        pub state: u32,
        pub max_mtu: u32,
        pub active_mtu: u32,
        pub gid_tbl_len: c_int,
        pub port_cap_flags: u32,
        pub max_msg_sz: u32,
        pub bad_pkey_cntr: u32,
        pub qkey_viol_cntr: u32,
        pub pkey_tbl_len: u16,
        pub lid: u16,
        pub sm_lid: u16,
        pub lmc: u8,
        pub max_vl_num: u8,
        pub sm_sl: u8,
        pub subnet_timeout: u8,
        pub init_type_reply: u8,
        pub active_width: u8,
        pub active_speed: u8,
        pub phys_state: u8,
        pub link_layer: u8,
        pub flags: u8,
        pub port_cap_flags2: u16,
    }

    pub struct Wc {
        pub wr_id: u64,
        pub status: u32,
        pub opcode: u32,
        pub vendor_err: u32,
        pub byte_len: u32,
        pub imm_data: u32,
        pub qp_num: u32,
        pub src_qp: u32,
        pub wc_flags: u32,
        pub pkey_index: u16,
        pub slid: u16,
        pub sl: u8,
        pub dlid_path_bits: u8,
    }

    #[repr(align(8))]
    pub struct GlobalRoute {
        pub dgid: [u8; 16],
        pub flow_label: u32,
        pub sgid_index: u8,
        pub hop_limit: u8,
        pub traffic_class: u8,
    }

    pub struct AhAttr {
        pub grh: GlobalRoute,
        pub dlid: u16,
        pub sl: u8,
        pub src_path_bits: u8,
        pub static_rate: u8,
        pub is_global: u8,
        pub port_num: u8,
    }

    pub struct RdmaUdParam {
        pub private_data: *mut c_void,
        pub private_data_len: u8,
        pub ah_attr: AhAttr,
        pub qp_num: u32,
        pub qkey: u32,
    }

    pub struct RdmaCmEvent {
        pub id: *mut RdmaCmId,
        pub listen_id: *mut RdmaCmId,
        pub event: c_int,
        pub status: c_int,
        pub param: RdmaUdParam,
    }

    pub struct SrqAttr {
        pub max_wr: u32,
        pub max_sge: u32,
        pub srq_limit: u32,
    }

    pub struct SrqInitAttr {
        pub srq_context: *mut c_void,
        pub attr: SrqAttr,
    }

    pub struct QpCap {
        pub max_send_wr: u32,
        pub max_recv_wr: u32,
        pub max_send_sge: u32,
        pub max_recv_sge: u32,
        pub max_inline_data: u32,
    }

    pub struct QpInitAttr {
        pub qp_context: *mut c_void,
        pub send_cq: *mut Cq,
        pub recv_cq: *mut Cq,
        pub srq: *mut Srq,
        pub cap: QpCap,
        pub qp_type: u32,
        pub sq_sig_all: c_int,
    }

    pub struct QpAttr {
        pub qp_state: u32,
        pub cur_qp_state: u32,
        pub path_mtu: u32,
        pub path_mig_state: u32,
        pub qkey: u32,
        pub rq_psn: u32,
        pub sq_psn: u32,
        pub dest_qp_num: u32,
        pub qp_access_flags: u32,
        pub cap: QpCap,
        pub ah_attr: AhAttr,
        pub alt_ah_attr: AhAttr,
        pub pkey_index: u16,
        pub alt_pkey_index: u16,
        pub en_sqd_async_notify: u8,
        pub sq_draining: u8,
        pub max_rd_atomic: u8,
        pub max_dest_rd_atomic: u8,
        pub min_rnr_timer: u8,
        pub port_num: u8,
        pub timeout: u8,
        pub retry_cnt: u8,
        pub rnr_retry: u8,
        pub alt_port_num: u8,
        pub alt_timeout: u8,
        pub rate_limit: u32,
    }

    pub struct Sge {
        pub addr: u64,
        pub length: u32,
        pub lkey: u32,
    }

    pub struct Rdma {
        pub remote_addr: u64,
        pub rkey: u32,
    }

    pub struct Atomic {
        pub remote_addr: u64,
        pub compare_add: u64,
        pub swap: u64,
        pub rkey: u32,
    }

    pub struct Ud {
        pub ah: *mut Ah,
        pub remote_qpn: u32,
        pub remote_qkey: u32,
    }

    pub union Target {
        pub rdma: Rdma,
        pub atomic: Atomic,
        pub ud: Ud,
    }

    pub struct SendWr {
        pub wr_id: u64,
        pub next: *mut SendWr,
        pub sg_list: *mut Sge,
        pub num_sge: c_int,
        pub opcode: u32,
        pub send_flags: u32,
        pub imm_data: u32,
        pub wr: Target,
        pub qp_type: u32,
        pub bind_mw: [u64; 6],
    }

    pub struct RecvWr {
        pub wr_id: u64,
        pub next: *mut RecvWr,
        pub sg_list: *mut Sge,
        pub num_sge: c_int,
    }
}
