//! Which ports a rank uses.

use unisono_core::{Error, Result, Settings};

use crate::port::mtu_bytes;
use crate::{Device, LinkLayer, Port, PortAddress, device, sys};

/// This rank's rails, best first. `local_rank` is its place among the ranks of its node.
pub fn ports(settings: &Settings, local_rank: u32) -> Result<Vec<Port>> {
    let mut ports = Vec::new();
    for listing in device::listings()?.iter().filter(|listing| listing.transport == sys::TRANSPORT_IB) {
        let device = Device::open(&listing.name)?;
        for number in 1..=device.attributes().phys_port_cnt {
            let (attributes, name) = (device.port(number)?, format!("{}:{number}", listing.name));
            let is_named = |names: &Vec<String>| names.contains(&name) || names.contains(&listing.name);
            let global = attributes.link_layer == sys::LINK_LAYER_ETHERNET;
            let is_routable = |index: &u8| {
                let kind = listing.sysfs.join(format!("ports/{number}/gid_attrs/types/{index}"));
                device.gid(number, *index).is_some_and(|gid| !gid.is_unicast_link_local())
                    && std::fs::read_to_string(kind).is_ok_and(|kind| kind.contains("v2"))
            };
            let gid_index = settings.gid_index.or_else(|| (0..16).find(is_routable)).unwrap_or(0);
            let Some(gid) = device.gid(number, gid_index) else { continue };
            if attributes.state == sys::PORT_ACTIVE && settings.devices.as_ref().is_none_or(is_named) {
                ports.push(Port {
                    name,
                    device: device.clone(),
                    number,
                    link_layer: if global { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
                    address: PortAddress { gid: gid.octets(), lid: attributes.lid },
                    gid_index,
                    global,
                    mtu: mtu_bytes(attributes.active_mtu).min(settings.mtu.unwrap_or(4096) as u16),
                    pkey_index: (0..attributes.pkey_tbl_len)
                        .find(|&index| device.pkey(number, index) > Some(0x8000))
                        .unwrap_or(0),
                    service_level: settings.service_level,
                    traffic_class: settings.traffic_class,
                    bytes_per_ns: 12.5,
                    max_message_bytes: attributes.max_msg_sz,
                });
            }
        }
    }
    if ports.is_empty() {
        return Err(Error::unsupported("no RDMA port is active; `ibv_devinfo` lists them"));
    }
    let first = local_rank as usize % ports.len();
    ports.rotate_left(first);
    ports.truncate(settings.rails.into());
    Ok(ports)
}
