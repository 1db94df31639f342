//! Connections that do not belong to the job. Each rank makes them to its own listening sockets.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::mem::ManuallyDrop;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{FromRawFd, RawFd};
use std::thread;
use std::time::Duration;

use unisono::{Context, Op};

use crate::harness::{Job, Traffic, assert_sums};
use crate::model::hash;

/// It only ends hangs.
const PATIENCE: Duration = Duration::from_secs(60);

fn listening_address(descriptor: RawFd) -> Option<SocketAddr> {
    let (mut listens, mut len) = (0_i32, size_of::<i32>() as libc::socklen_t);
    // SAFETY: the pointers are valid. A descriptor that listens is the context's, and is not closed here.
    unsafe {
        libc::getsockopt(
            descriptor,
            libc::SOL_SOCKET,
            libc::SO_ACCEPTCONN,
            (&raw mut listens).cast(),
            &mut len,
        );
        (listens != 0).then(|| ManuallyDrop::new(TcpListener::from_raw_fd(descriptor)))?.local_addr().ok()
    }
}

fn own_listener() -> SocketAddr {
    let names = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().file_name());
    let found: Vec<_> = names.filter_map(|name| listening_address(name.to_str()?.parse().ok()?)).collect();
    let [address] = found[..] else { panic!("the rank listens on {found:?}") };
    assert!(address.ip().is_loopback(), "a job on one machine listens on {address}");
    address
}

/// Runs collectives until every rank's visit has ended, and one more while its result lives.
fn amid_collectives<T: Send + 'static>(visit: fn(SocketAddr) -> T) {
    Job::new(3).env("UNISONO_TRANSPORTS", "tcp").run(|context: &Context| {
        let (world, address) = (context.world(), own_listener());
        let visitor = thread::spawn(move || visit(address));
        let mut visiting = [1_u32];
        while visiting != [0] {
            [2, 50_000].into_iter().for_each(|count| assert_sums(&world, count));
            world.allreduce(&[u32::from(!visitor.is_finished())], &mut visiting, Op::Sum).unwrap();
        }
        let _kept = visitor.join().unwrap();
        assert_sums(&world, 50_000);
        Traffic::of(context).assert_only("tcp");
    });
}

#[test]
fn a_connection_without_the_secret_is_dropped() {
    amid_collectives(|address| {
        let noise = |seed| (0..1 << 17).flat_map(|index| hash(&[seed, index]).to_le_bytes()).collect();
        let request = b"GET / HTTP/1.1\r\n".repeat(64);
        for bytes in [vec![0; 4096], vec![0xff; 4096], request, noise(1), noise(2)] {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            // The rank may hang up first.
            stream.write_all(&bytes).ok();
            let end = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
            assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
        }
    });
}

#[test]
fn connections_that_stay_silent_or_break_off_harm_no_collective() {
    amid_collectives(|address| {
        let open = |len| {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(&vec![1; len]).ok();
            stream
        };
        (0..80).for_each(|len| drop(open(len)));
        (0..200).map(|index| open(index % 4)).collect::<Vec<_>>()
    });
}
