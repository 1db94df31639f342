//! How a connection begins: the caller proves that it is of the job, and the callee that it is the one called.

use std::io;
use std::os::fd::OwnedFd;

use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use unisono_core::ContextRank;

/// A proof for each [`Word`], so that whoever is called by mistake cannot answer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Secret([[u8; 16]; 4]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    Hello,
    Welcome,
    /// The callee is calling too. The call of the lower rank stands.
    Crossed,
    /// The callee has taken the caller for lost.
    GivenUp,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Greeting {
    proof: [u8; 16],
    from: u32,
    to: u32,
}

/// A connection on which a greeting is awaited.
pub struct Threshold {
    pub socket: OwnedFd,
    heard: Greeting,
    filled: usize,
}

pub enum Heard {
    NotYet,
    Word(Word, ContextRank),
    /// It hung up, or is not of this job.
    Nonsense,
}

impl Secret {
    pub fn random() -> io::Result<Self> {
        let mut secret = Self::zeroed();
        rustix::rand::getrandom(bytemuck::bytes_of_mut(&mut secret), rustix::rand::GetRandomFlags::empty())?;
        Ok(secret)
    }

    /// It takes as long wherever a proof goes wrong.
    fn word_of(&self, proof: &[u8; 16]) -> Option<Word> {
        let is_proof =
            |word: &Word| u128::from_ne_bytes(self.0[*word as usize]) ^ u128::from_ne_bytes(*proof) == 0;
        [Word::Hello, Word::Welcome, Word::Crossed, Word::GivenUp].into_iter().find(is_proof)
    }
}

impl Threshold {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, heard: Greeting::zeroed(), filled: 0 }
    }

    /// A new socket has room for a greeting, so it goes whole or not at all.
    pub fn say(&self, secret: &Secret, word: Word, from: ContextRank, to: ContextRank) -> Result<(), Errno> {
        let greeting = Greeting { proof: secret.0[word as usize], from: from.0, to: to.0 };
        net::send(&self.socket, bytemuck::bytes_of(&greeting), SendFlags::NOSIGNAL).map(drop)
    }

    /// Answers with no proof, so that another job's caller learns that its peer no longer has this port.
    pub fn turn_away(self) {
        net::send(&self.socket, bytemuck::bytes_of(&Greeting::zeroed()), SendFlags::NOSIGNAL).ok();
    }

    pub fn has_spoken(&self) -> bool {
        self.filled > 0
    }

    /// Reads no further than the greeting.
    pub fn listen(&mut self, secret: &Secret, me: ContextRank, ranks: usize) -> Heard {
        match net::recv(
            &self.socket,
            &mut bytemuck::bytes_of_mut(&mut self.heard)[self.filled..],
            RecvFlags::empty(),
        ) {
            Ok((0, _)) => return Heard::Nonsense,
            Ok((len, _)) => self.filled += len,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => return Heard::Nonsense,
        }
        let Greeting { proof, from, to } = self.heard;
        match secret.word_of(&proof) {
            _ if self.filled < size_of::<Greeting>() => Heard::NotYet,
            Some(word) if to == me.0 && from != to && (from as usize) < ranks => {
                Heard::Word(word, ContextRank(from))
            }
            _ => Heard::Nonsense,
        }
    }
}
