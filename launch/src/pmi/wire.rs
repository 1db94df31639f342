//! The PMI-1 protocol: one line of `name=value` words for each request, and one for its reply.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::str::FromStr;

use unisono_core::{Error, ErrorKind, Result};

use crate::patience::{OTHER_RANKS, Patience};

/// Slurm reads no longer line, although it announces values of this length.
const LONGEST_REQUEST: usize = 1024;
const LONGEST_REPLY: u64 = 4 * LONGEST_REQUEST as u64;
/// A value that is too long is stored in pieces, and each starts with one of these.
const MORE: char = '+';
const LAST: char = '.';

pub struct Wire {
    server: BufReader<UnixStream>,
    patience: Patience,
}

pub struct Reply(String);

impl Reply {
    pub fn field<T: FromStr>(&self, name: &str) -> Result<T> {
        let value = self.0.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        value.and_then(|value| value.parse().ok()).ok_or_else(|| self.unexpected())
    }

    fn unexpected(&self) -> Error {
        Error::system("use PMI", format_args!("the launcher answered {:?}", self.0.trim_end()))
    }
}

impl Wire {
    pub fn new(server: UnixStream, patience: Patience) -> Self {
        Self { server: BufReader::new(server), patience }
    }

    /// Sends `cmd=REQUEST`, and reads a successful `cmd=EXPECTED`.
    pub fn ask(&mut self, request: &str, expected: &str) -> Result<Reply> {
        // A failure shows as the end of the replies.
        self.server.get_ref().write_all(format!("cmd={request}\n").as_bytes()).ok();
        self.read(expected)
    }

    pub fn read(&mut self, expected: &str) -> Result<Reply> {
        if self.server.buffer().is_empty() {
            let missing = if expected == "barrier_out" { OTHER_RANKS } else { "the launcher's PMI server" };
            self.patience.wait_for_answer(self.server.get_ref(), missing)?;
        }
        let mut reply = Reply(String::new());
        if (&mut self.server).take(LONGEST_REPLY).read_line(&mut reply.0).unwrap_or(0) == 0 {
            let message = "the launcher has closed its PMI connection: the job is ending, or MPI or an earlier \
                           program of this rank has finalized it";
            return Err(Error::new(ErrorKind::PeerLost, message));
        }
        let is_success = reply.0.ends_with('\n') && reply.field::<i32>("rc").unwrap_or(0) == 0;
        if is_success && reply.field::<String>("cmd")? == expected {
            Ok(reply)
        } else {
            Err(reply.unexpected())
        }
    }
}

/// The job's keys and values. What is put can be got after the next barrier.
pub struct Store {
    wire: Wire,
    name: String,
    longest_value: usize,
}

impl Store {
    pub fn open(mut wire: Wire) -> Result<Self> {
        wire.ask("init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let longest_value = wire.ask("get_maxes", "maxes")?.field("vallen_max")?;
        let name = wire.ask("get_my_kvsname", "my_kvsname")?.field("kvsname")?;
        Ok(Self { wire, name, longest_value })
    }

    pub fn put(&mut self, key: &str, mut text: &str) -> Result<()> {
        for index in 0.. {
            let request = format!("put kvsname={} key={key}.{index} value=", self.name);
            let in_line = LONGEST_REQUEST.saturating_sub("cmd=\n".len() + request.len());
            // Both limits count our mark and a terminating zero.
            let room = self.longest_value.min(in_line).saturating_sub(2).max(1);
            let piece;
            (piece, text) = text.split_at(room.min(text.len()));
            let mark = if text.is_empty() { LAST } else { MORE };
            self.wire.ask(&format!("{request}{mark}{piece}"), "put_result")?;
            if text.is_empty() {
                break;
            }
        }
        Ok(())
    }

    pub fn barrier(&mut self) -> Result<()> {
        self.wire.ask("barrier_in", "barrier_out").map(drop)
    }

    pub fn get(&mut self, key: &str) -> Result<String> {
        let mut text = String::new();
        for index in 0.. {
            let reply =
                self.wire.ask(&format!("get kvsname={} key={key}.{index}", self.name), "get_result")?;
            let value: String = reply.field("value")?;
            text += value.strip_prefix([MORE, LAST]).ok_or_else(|| reply.unexpected())?;
            if value.starts_with(LAST) {
                break;
            }
        }
        Ok(text)
    }

    pub fn finalize(&mut self) {
        // MPI may have done it already.
        self.wire.ask("finalize", "finalize_ack").ok();
    }
}
