//! Ranks that meet through `MASTER_ADDR` and `MASTER_PORT`, on loopback.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::time::Duration;
use std::{fs, thread};

use super::{PERF, assert_perf_is_one_job, launcher, rank};
use crate::support::{Ended, Finish};

fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn free_port() -> u16 {
    listen().1
}

/// It takes a program next.
fn member(port: u16, rank: u32, size: u32) -> Command {
    launcher("env", &format!("MASTER_ADDR=127.0.0.1 MASTER_PORT={port} RANK={rank} WORLD_SIZE={size}"))
}

fn end(child: Child) -> Ended {
    child.wait_with_output().unwrap().into()
}

fn assert_succeeds(child: Child) -> String {
    let ended = end(child);
    assert_eq!(ended.code, Some(0), "{ended:?}");
    ended.stdout
}

fn connect_soon(port: u16) -> TcpStream {
    let attempts = (0..6000).inspect(|_| thread::sleep(Duration::from_millis(10)));
    attempts.filter_map(|_| TcpStream::connect(("127.0.0.1", port)).ok()).next().unwrap()
}

/// Answers one client as PyTorch's TCPStore does.
fn serve_as_store(mut client: &TcpStream, values: &mut HashMap<Vec<u8>, Vec<u8>>) -> io::Result<()> {
    let bytes = |len| {
        let mut bytes = Vec::new();
        client.take(len).read_to_end(&mut bytes).map(|_| bytes)
    };
    let string = || bytes(u64::from_ne_bytes(bytes(8)?.try_into().unwrap()));
    assert_eq!(bytes(5)?, [&[0][..], &0x3C85_F7CE_u32.to_ne_bytes()].concat());
    let value = loop {
        match bytes(1)?[..] {
            [1] => _ = values.insert(string()?, string()?),
            [2] => {
                let [key, expected, _] = [string()?, string()?, string()?];
                break values.get(&key).cloned().unwrap_or(expected);
            }
            ref other => panic!("request {other:?}"),
        }
    };
    client.write_all(&[&(value.len() as u64).to_ne_bytes()[..], &value].concat())
}

#[test]
fn ranks_meet_where_nothing_listens() {
    let port = free_port();
    let other = member(port, 1, 2).args(PERF).spawn().unwrap();
    assert_perf_is_one_job(member(port, 0, 2), "torch", 2);
    assert_eq!(assert_succeeds(other), "");
}

#[test]
fn restarts_share_the_agents_store_and_do_not_mix() {
    let (store, port) = listen();
    thread::spawn(move || {
        let mut values = HashMap::new();
        store.incoming().for_each(|client| serve_as_store(&client.unwrap(), &mut values).unwrap());
    });
    let agent = [("TORCHELASTIC_RUN_ID", "none"), ("TORCHELASTIC_USE_AGENT_STORE", "True")];
    for _ in 0..2 {
        // Rank 0 comes last, so that the others find what its predecessor left.
        let ranks = [2, 1, 0].map(|rank| {
            thread::sleep(Duration::from_millis(100));
            rank::program(member(port, rank, 3).envs(agent), "torch", 3).spawn().unwrap()
        });
        assert!(ranks.map(assert_succeeds).iter().all(|stdout| stdout.contains(rank::FINISHED)));
    }
}

#[test]
fn strangers_are_dropped_and_the_job_starts() {
    let port = free_port();
    let first = member(port, 0, 2).args(PERF).spawn().unwrap();
    let _silent = connect_soon(port);
    let listening_on_loopback = format!("0100007F:{port:04X} 00000000:0000 0A");
    assert!(fs::read_to_string("/proc/net/tcp").unwrap().contains(&listening_on_loopback));
    let wrong_secret = [&b"unisono1"[..], &[7; 16], &1_u32.to_le_bytes()].concat();
    for bytes in [&wrong_secret[..], &[0xff; 100]] {
        let mut stranger = connect_soon(port);
        stranger.write_all(bytes).unwrap();
        assert_eq!(stranger.read(&mut [0]).unwrap_or(0), 0);
    }
    let mut of_another_job = member(port, 1, 2);
    of_another_job.envs([("TORCHELASTIC_RUN_ID", "other"), ("UNISONO_TIMEOUT", "100ms")]);
    of_another_job.args(PERF).fail_with("nor this job's rank 0");

    member(port, 1, 2).args(PERF).succeed();
    assert!(assert_succeeds(first).contains("2 ranks"));
}

#[test]
fn a_rank_that_never_comes_is_named() {
    for (rank, missing) in [(0, "on rank 1 and 1 more"), (1, "on rank 0 at 127.0.0.1")] {
        member(free_port(), rank, 3).env("UNISONO_TIMEOUT", "100ms").args(PERF).fail_with(missing);
    }
}

#[test]
fn a_rank_that_ends_is_named() {
    for deserter in [0, 1] {
        let port = free_port();
        let start = |rank| {
            let mut command = member(port, rank, 2);
            rank::program(&mut command, "torch", 2).env(rank::DESERTER, deserter.to_string()).spawn().unwrap()
        };
        let survivor = &[0, 1].map(start).map(end)[1 - deserter];
        assert!(survivor.stderr.contains(&format!("rank {deserter} ended")), "{survivor:?}");
    }
}

#[test]
fn bad_variables_are_named() {
    member(1, 2, 2).args(PERF).fail_with("RANK=2 is not below WORLD_SIZE=2");
    member(0, 1, 2).args(PERF).fail_with("MASTER_PORT=0");
    member(1, 1, 2).arg("MASTER_PORT=http").args(PERF).fail_with("MASTER_PORT=\"http\"");
}
