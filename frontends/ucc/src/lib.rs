//! `libucc.so.1`: UCC 1.8's public interface, carried out by Unisono. It only translates.
//!
//! Every exported function is documented by UCC's `ucc.h`, whose rules are its safety conditions.
//! Callers leave the fields that a mask does not name uninitialised, so those are never read.

#![allow(clippy::unnecessary_lazy_evaluations, reason = "a field is read only if its mask bit is set")]

mod abi;
mod boundary;
mod context;
mod events;
mod generic;
mod library;
mod mem_map;
mod oob;
mod request;
mod shelf;
mod team;
mod translate;
