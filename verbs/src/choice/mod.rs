//! Which ports a rank uses, and how.

mod facts;
mod gather;
mod pci;
pub(crate) mod rules;
mod seat;
#[cfg(test)]
mod tests;

use unisono_core::{Result, Settings};

pub use facts::{Family, Gid, GidKind, Partition, PortFacts, PortState};
pub(crate) use gather::gather;
pub use pci::PciPlace;
pub use rules::Selection;

use crate::{Device, Port, PortAddress};

/// This rank's rails, best first. `local_rank` is its place among the ranks of its node.
///
/// The error is `InvalidArgument` if a setting is at fault. Any other means that RDMA cannot be used here.
pub fn ports(settings: &Settings, local_rank: u32) -> Result<Vec<Port>> {
    let machine = gather()?;
    let rails = rules::choose(&machine.ports, settings, local_rank)?;
    rails.iter().map(|(facts, selection)| open(facts, selection, settings)).collect()
}

pub(crate) fn open(facts: &PortFacts, selection: &Selection, settings: &Settings) -> Result<Port> {
    Ok(Port {
        name: facts.name(),
        device: Device::open(&facts.device)?,
        number: facts.number,
        link_layer: facts.link_layer,
        address: PortAddress { gid: selection.gid.address.octets(), lid: facts.lid },
        gid_index: selection.gid.index,
        gid_kind: selection.gid.kind,
        interface: selection.gid.interface.clone(),
        global: selection.global,
        mtu: selection.mtu,
        pkey_index: selection.partition.index,
        service_level: settings.service_level,
        traffic_class: settings.traffic_class,
        bytes_per_ns: facts.gigabits / 8.,
        max_message_bytes: facts.max_message_bytes,
    })
}
