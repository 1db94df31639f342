//! The choice of ports, as a function of facts and settings. No I/O.

use std::cmp::Reverse;

use unisono_core::text::show_bytes;
use unisono_core::{Error, Result, Settings};

use super::{Family, Gid, GidKind, Partition, PortFacts, PortState};
use crate::LinkLayer;

/// How a port is to be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    /// The GID that its packets come from.
    pub gid: Gid,
    /// Whether they are addressed by GID. If not, by LID.
    pub global: bool,
    /// The bytes of the largest.
    pub mtu: u16,
    /// The partition that they travel in.
    pub partition: Partition,
}

fn listed(items: impl IntoIterator<Item = String>, between: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(between)
}

fn best_gid(port: &PortFacts) -> Option<&Gid> {
    // The first entry belongs to the port's own interface or its bond. VLANs and the like come later.
    let own_interface = &port.gids.first()?.interface;
    port.gids.iter().max_by_key(|gid| {
        let is_ipv4 = gid.address.to_ipv4_mapped().is_some();
        (gid.kind, gid.is_configured(), gid.interface == *own_interface, is_ipv4, Reverse(gid.index))
    })
}

fn full_partitions(port: &PortFacts) -> impl Iterator<Item = Partition> {
    port.partitions.iter().copied().filter(|partition| partition.key & Partition::FULL_MEMBER != 0)
}

/// How the port would be used without settings, or what is wrong with it.
fn defaults(port: &PortFacts) -> Result<Selection> {
    let fault = |reason| Error::unsupported(format_args!("{} is not usable: {reason}", port.name()));
    let is_ethernet = port.link_layer == LinkLayer::Ethernet;
    let global = is_ethernet || port.needs_route_header;
    let reason = match (port.family, &port.failure, port.state) {
        (Family::IWarp, ..) => "it speaks iWARP, not InfiniBand or RoCE; use its interface for TCP",
        (Family::Other, ..) => "it has neither the RC nor the UD of InfiniBand; use its interface for TCP",
        (_, Some(failure), _) => return Err(failure.clone()),
        (.., PortState::Down) if is_ethernet => {
            "its link is down; check the cable, and `ip link set NAME up`"
        }
        (.., PortState::Down) => "its link is down; check the cable and the switch",
        (.., PortState::Active) if global || port.lid != 0 => {
            let no_gid =
                || fault("it has no GID here; give its interface an address in this network namespace");
            let limited =
                || fault("it is a full member of no partition; have the subnet manager make it one");
            let gid = best_gid(port).ok_or_else(no_gid)?.clone();
            let partition = full_partitions(port).next().ok_or_else(limited)?;
            return Ok(Selection { gid, global, mtu: port.mtu, partition });
        }
        _ => "no subnet manager has set it up; start one, such as opensm",
    };
    Err(fault(reason))
}

/// How the port is to be used, or what is wrong with it or with a setting.
pub fn select(port: &PortFacts, settings: &Settings) -> Result<Selection> {
    let mut selection = defaults(port)?;
    let bad = |setting: &str, value: String, choices: Vec<String>| {
        let (name, choices) = (port.name(), choices.join(", "));
        Error::invalid(format_args!(
            "UNISONO_{setting}: {name} does not have {value}. The choices are {choices}"
        ))
    };
    if let Some(index) = settings.gid_index {
        let describe = |gid: &Gid| format!("{} ({}, {})", gid.index, gid.address.to_canonical(), gid.kind);
        let refusal =
            || bad("GID_INDEX", format!("a GID at {index}"), port.gids.iter().map(describe).collect());
        selection.gid = port.gids.iter().find(|gid| gid.index == index).ok_or_else(refusal)?.clone();
        selection.global = true;
    }
    if let Some(mtu) = settings.mtu {
        let choices = || (8..=port.mtu.ilog2()).map(|power| show_bytes(1 << power)).collect();
        let refusal = || bad("MTU", format!("an MTU of {}", show_bytes(mtu)), choices());
        selection.mtu = u16::try_from(mtu).ok().filter(|&mtu| mtu <= port.mtu).ok_or_else(refusal)?;
    }
    if let Some(key) = settings.pkey {
        let choices = || full_partitions(port).map(|partition| format!("{:#x}", partition.key)).collect();
        let refusal = || bad("PKEY", format!("full membership of {key:#x}"), choices());
        let is_named = |partition: &Partition| partition.key == key | Partition::FULL_MEMBER;
        selection.partition = full_partitions(port).find(is_named).ok_or_else(refusal)?;
    }
    Ok(selection)
}

fn is_called(port: &PortFacts, name: &str) -> bool {
    name.eq_ignore_ascii_case(&port.device) || name.eq_ignore_ascii_case(&port.name())
}

/// The port's place in `UNISONO_DEVICES`.
fn preference(port: &PortFacts, names: &[String]) -> Option<usize> {
    names.iter().position(|name| is_called(port, name))
}

fn has_address(port: &PortFacts) -> bool {
    port.gids.iter().any(Gid::is_configured)
}

/// The port that decides which others may serve beside it. It is the same for all ranks of a node.
fn leader<'a>(ports: &'a [PortFacts], settings: &Settings) -> Option<&'a PortFacts> {
    let sound = ports.iter().filter(|port| defaults(port).is_ok());
    match &settings.devices {
        Some(names) => {
            sound.filter(|port| preference(port, names).is_some()).min_by_key(|port| preference(port, names))
        }
        None => sound.min_by_key(|port| (!has_address(port), Reverse(port.gigabits as u32), port.link_layer)),
    }
}

/// Why no rank of this node would use the port, even if it works.
pub fn passed_over(port: &PortFacts, ports: &[PortFacts], settings: &Settings) -> Option<String> {
    if settings.devices.as_ref().is_some_and(|names| preference(port, names).is_none()) {
        return Some("UNISONO_DEVICES does not name it".into());
    }
    let leader = leader(ports, settings)?;
    let reason = if port.link_layer != leader.link_layer {
        "is on another kind of network"
    } else if settings.devices.is_some() {
        return None;
    } else if has_address(leader) && !has_address(port) {
        "has an IP address"
    } else if 2. * port.gigabits <= leader.gigabits {
        "is at least twice as fast"
    } else {
        return None;
    };
    Some(format!("{} is preferred, and {reason}", leader.name()))
}

/// A rank's rails, best first.
pub fn choose<'a>(
    ports: &'a [PortFacts],
    settings: &Settings,
    local_rank: u32,
) -> Result<Vec<(&'a PortFacts, Selection)>> {
    let mut names = settings.devices.iter().flatten();
    if let Some(name) = names.find(|name| !ports.iter().any(|port| is_called(port, name))) {
        let choices = listed(ports.iter().map(PortFacts::name), ", ");
        return Err(Error::invalid(format_args!(
            "UNISONO_DEVICES: there is no {name}. The choices are {choices}"
        )));
    }
    let (mut rails, mut faults) = (Vec::new(), Vec::new());
    for port in ports.iter().filter(|port| passed_over(port, ports, settings).is_none()) {
        match select(port, settings) {
            Ok(selection) => rails.push((port, selection)),
            Err(fault) => faults.push(fault),
        }
    }
    if rails.is_empty() {
        let bad_setting =
            faults.iter().find(|fault| fault.kind() == unisono_core::ErrorKind::InvalidArgument);
        let all = || Error::unsupported(listed(faults.iter().map(Error::to_string), ". "));
        return Err(bad_setting.cloned().unwrap_or_else(all));
    }
    match &settings.devices {
        Some(names) => rails.sort_by_key(|(port, _)| preference(port, names)),
        None => spread(&mut rails, local_rank as usize),
    }
    rails.truncate(settings.rails.into());
    Ok(rails)
}

/// Puts the nearest first, and has the ranks of a node start on different ones of those that are equally near.
fn spread(rails: &mut [(&PortFacts, Selection)], local_rank: usize) {
    let ports: Vec<_> = rails.iter().map(|(port, _)| *port).collect();
    // Every card's first port comes before any card's second.
    let place_on_card = |port| {
        ports.iter().filter(|other| other.card() == PortFacts::card(port)).position(|other| *other == port)
    };
    rails.sort_by_key(|(port, _)| (port.distance, place_on_card(port)));
    for equals in rails.chunk_by_mut(|(a, _), (b, _)| a.distance == b.distance) {
        // The second term spreads ranks that were dealt to the sockets in turn, too.
        equals.rotate_left((local_rank + local_rank / equals.len()) % equals.len());
    }
}

/// What is worth mending on a port that works.
pub fn advice(port: &PortFacts, selection: &Selection) -> Vec<String> {
    let is_ethernet = port.link_layer == LinkLayer::Ethernet;
    let interface = selection.gid.interface.as_deref().unwrap_or("its interface");
    let mut advice = Vec::new();
    if !selection.gid.is_configured() {
        advice.push(format!("its GID is link-local, so no router passes it; give {interface} an IP address"));
    }
    if selection.gid.kind == GidKind::RoceV1 {
        advice.push("it uses RoCE v1, which no router passes; every node must use the same version".into());
    }
    if is_ethernet && port.mtu < 4096 {
        let mtu = show_bytes(port.mtu.into());
        advice.push(format!(
            "its packets hold only {mtu}; an MTU of 4200 or more on {interface} and the switches allows 4 KiB"
        ));
    }
    advice
}
