//! Unreliable packets, to one rank or to a multicast group: what the offloads' protocols run on.

use bytemuck::{Pod, Zeroable};

use crate::{Alarm, Link, Result};

/// An endpoint or a group. Only its own kind of [`Datagrams`] knows what the bytes mean, and checks them
/// as input. It has the same meaning on every host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Address(pub [u8; 32]);

/// Packets may be lost, repeated and reordered, and may come from anyone. No method waits.
pub trait Datagrams: Send {
    /// `udp` or `ud`.
    fn name(&self) -> &'static str;

    /// Where others reach it.
    fn address(&self) -> Address;

    /// The longest packet that it sends or receives.
    fn longest(&self) -> usize;

    /// How many of the longest packets may wait to be received before more are dropped.
    fn depth(&self) -> usize;

    /// Its speed.
    fn link(&self) -> Link;

    /// Sends packets in order, and returns how many there was room for. Their memory may be reused at once.
    /// A run of equal length, with a shorter one at its end, is cheapest. What cannot be routed counts as sent.
    fn send(&mut self, to: &Address, packets: &[&[u8]]) -> usize;

    /// Shows `each` a batch of what has come, with its sender if that can be answered, and returns how many
    /// packets those were. What it sent to a group that it has joined may be among them.
    fn receive(&mut self, each: &mut dyn FnMut(Option<Address>, &mut [u8])) -> usize;

    /// Receives what is sent to that group from now on, and returns the address to send it to. Members that
    /// pass the same number join the same group, also on one host. Other numbers and jobs may share it.
    fn join(&mut self, group: u32) -> Result<Address>;

    /// Undoes one [`Datagrams::join`].
    fn leave(&mut self, group: u32);

    /// Fails if it has broken for good, and so loses every packet.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Says what to sleep on. The caller receives once more before it sleeps.
    fn arm(&mut self, alarm: &mut Alarm);

    /// Quiets the descriptors of [`Datagrams::arm`] after a sleep.
    fn disarm(&mut self) {}
}
