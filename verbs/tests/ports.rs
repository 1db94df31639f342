//! This machine's real ports, and the owners of what is made on them.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::{Duration, Instant};

use unisono_core::{ErrorKind, Settings};
use unisono_verbs::*;

#[test]
#[ignore = "needs an RDMA device"]
fn the_survey_agrees_with_the_choice_and_moves_data_on_each_rail() {
    let settings = Settings::default();
    let (reports, rails) = (survey(&settings).unwrap(), ports(&settings, 0).unwrap());
    for (place, port) in rails.iter().enumerate() {
        let report = reports.iter().find(|report| report.rail == Some(place)).unwrap();
        assert_eq!(report.facts.name(), port.name);
        assert_eq!(report.selection.as_ref().unwrap().gid.index, port.gid_index);
        assert_eq!(
            report.loopback.iter().filter(|finding| finding.outcome.is_ok()).count(),
            2,
            "{report:#?}"
        );
        assert!(report.limits.as_ref().is_some_and(|limits| limits.inline_bytes.is_some()));
        assert!(Arc::ptr_eq(&port.device, &Device::open(&report.facts.device).unwrap()));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_bad_setting_fails_the_choice_but_not_the_survey() {
    let mut settings = Settings::default();
    settings.set("UNISONO_GID_INDEX", "255").unwrap();
    let error = ports(&settings, 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(survey(&settings).unwrap().iter().any(|report| report.selection.as_ref() == Err(&error)));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forked_child_drops_its_parents_objects_without_destroying_them() {
    let port = ports(&Settings::default(), 0).unwrap().remove(0);
    let buffers = Buffers::new(&port.device, 2, 8, sys::ACCESS_LOCAL_WRITE).unwrap();
    let queue = &CompletionQueue::new(&port.device, 4).unwrap();
    let shared = SharedReceiveQueue::new(&port.device, 1).unwrap();
    let queues = Queues { sent: queue, received: queue, send_depth: 1, send_entries: 1, receive_depth: 0 };
    let pair = QueuePair::reliable(&port, queues, Some(&shared), 0).unwrap();
    // SAFETY: the child only frees memory, which glibc allows, and exits.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            drop((pair, shared, buffers));
            libc::_exit(0);
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    pair.connect(9, &pair.half(9)).unwrap();
    let mut entry = buffers.entry(0, 8);
    let mut request = sys::SendWr {
        sg_list: &mut entry,
        num_sge: 1,
        opcode: sys::WR_SEND_WITH_IMM,
        imm_data: 5,
        ..<_>::default()
    };
    // SAFETY: both slots hold a word, and the device has the second only until the completion.
    unsafe {
        buffers.slot(0).cast::<u64>().write(42);
        shared.post_slots(&buffers, &[1], 100).unwrap();
        pair.post(&mut request).unwrap();
        let (start, room) = (Instant::now(), &mut [MaybeUninit::uninit()]);
        while queue.poll(room).is_empty() {
            assert!(start.elapsed() < Duration::from_secs(30), "nothing came");
        }
        let sys::Wc { status, wr_id, imm_data, .. } = room[0].assume_init();
        assert_eq!((status, wr_id, imm_data), (sys::WC_SUCCESS, 101, 5));
        assert_eq!(buffers.slot(1).cast::<u64>().read(), 42);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_service_level_and_traffic_class_reach_each_path() {
    let mut settings = Settings::default();
    (settings.service_level, settings.traffic_class) = (5, 106);
    let port = unisono_verbs::ports(&settings, 0).unwrap().remove(0);
    let path = port.address_vector(&port.address);
    assert_eq!((path.sl, path.grh.traffic_class), (5, 106));
    unisono_verbs::AddressHandle::new(&port, &port.address).unwrap();
}
