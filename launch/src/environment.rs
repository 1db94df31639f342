//! Reads what a launcher has left for its rank.

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::str::FromStr;

use rustix::fs::{FileType, fstat};
use rustix::io::{FdFlags, fcntl_setfd};
use unisono_core::{Error, Result};

/// An empty value counts as none, because scripts clear variables that way.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn required<T: FromStr>(name: &str) -> Result<T> {
    let value =
        variable(name).ok_or_else(|| Error::invalid(format_args!("the launcher has not set {name}")))?;
    value.trim().parse().map_err(|_| Error::invalid(format_args!("{name}={value:?} is not a valid number")))
}

/// A rank and the size of its job, from the variables of these names.
pub fn place(rank_name: &str, size_name: &str) -> Result<(u32, u32)> {
    let (rank, size) = (required(rank_name)?, required(size_name)?);
    match rank < size {
        true => Ok((rank, size)),
        false => Err(Error::invalid(format_args!("{rank_name}={rank} is not below {size_name}={size}"))),
    }
}

/// A copy of an inherited socket, if it is still open and its inode is the expected one.
pub fn inherited_socket(descriptor: u64, inode: Option<u64>) -> io::Result<Option<UnixStream>> {
    let Ok(descriptor) = RawFd::try_from(descriptor) else { return Ok(None) };
    // SAFETY: the descriptor is not negative, and is only looked at until it has proved to be a socket.
    let inherited = unsafe { BorrowedFd::borrow_raw(descriptor) };
    let is_expected = fstat(inherited).is_ok_and(|stat| {
        FileType::from_raw_mode(stat.st_mode).is_socket() && inode.is_none_or(|inode| inode == stat.st_ino)
    });
    if !is_expected {
        return Ok(None);
    }
    // A program that this rank starts is not this rank.
    fcntl_setfd(inherited, FdFlags::CLOEXEC)?;
    Ok(Some(inherited.try_clone_to_owned()?.into()))
}
