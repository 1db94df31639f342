//! Chooses the address on which each rank listens.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};
use unisono_core::{Error, Finding, Result, Settings};

use crate::device::Device;

const MOST_CANDIDATES: usize = 8;
/// The bits before an IPv4 address that is written as IPv6.
const MAPPED_BITS: u32 = 96;

/// An address of one interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Candidate {
    address: [u8; 16],
    /// Zero for no candidate.
    prefix: u16,
    /// A bridge mostly leads to this machine's containers.
    is_bridge: u16,
    /// Zero if unknown.
    megabits: u32,
}

/// What a rank tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Choices {
    /// Ranks with the same one reach each other by loopback.
    pub machine: u64,
    pub candidates: [Candidate; MOST_CANDIDATES],
}

impl Candidate {
    pub const LOOPBACK: Self = Self::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8);

    const fn new(address: IpAddr, prefix: u8) -> Self {
        let (address, prefix) = match address {
            IpAddr::V4(address) => (address.to_ipv6_mapped(), prefix.saturating_add(MAPPED_BITS as u8)),
            IpAddr::V6(address) => (address, prefix),
        };
        Self { address: address.octets(), prefix: prefix as u16, is_bridge: 0, megabits: 0 }
    }

    pub fn address(&self) -> Ipv6Addr {
        self.address.into()
    }

    fn contains(&self, other: &Self) -> bool {
        (self.address().to_bits() ^ other.address().to_bits()).leading_zeros() >= self.prefix.into()
    }

    /// Greater is better.
    fn merit(&self) -> impl Ord + use<> {
        (self.is_bridge == 0, self.megabits, self.address().to_canonical().is_ipv4())
    }
}

impl Choices {
    /// The best addresses of this machine that the settings allow.
    pub fn of_this_rank(machine: u64, settings: &Settings) -> Result<Self> {
        let mut choices = Self { machine, ..Self::zeroed() };
        choices
            .candidates
            .iter_mut()
            .zip(allowed(settings)?)
            .for_each(|(place, (_, candidate))| *place = candidate);
        Ok(choices)
    }

    fn iter(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.iter().filter(|candidate| candidate.prefix > 0)
    }
}

/// The best subnet that all machines are on; failing that, this rank's best address, for routers to reach.
/// An address that two machines both have, such as Docker's, leads to neither.
pub fn choose(all: &[Choices], me: usize) -> Result<Candidate> {
    let mut owners = HashMap::new();
    for (machine, candidate) in
        all.iter().flat_map(|rank| rank.iter().map(|candidate| (rank.machine, candidate)))
    {
        owners
            .entry(candidate.address)
            .and_modify(|owner: &mut Option<u64>| *owner = owner.filter(|&it| it == machine))
            .or_insert(Some(machine));
    }
    let unique = |rank: &'_ Choices| {
        rank.iter().filter(|candidate| owners[&candidate.address].is_some()).copied().collect::<Vec<_>>()
    };
    let within =
        |subnet: &Candidate, rank| unique(rank).into_iter().find(|candidate| subnet.contains(candidate));
    let worst = |subnet: &Candidate| {
        all.iter().map(|rank| within(subnet, rank).map(|candidate| candidate.merit())).min()?
    };
    let common = unique(&all[0])
        .into_iter()
        .rev()
        .filter_map(|subnet| Some((worst(&subnet)?, subnet)))
        .max_by(|a, b| a.0.cmp(&b.0));
    let chosen =
        common.map_or_else(|| unique(&all[me]).first().copied(), |(_, subnet)| within(&subnet, &all[me]));
    chosen.ok_or_else(|| {
        let remedy = "no interface is up with an address that only this node has; see `unisono probe`, and UNISONO_INTERFACE";
        Error::system("listen for other nodes", remedy)
    })
}

/// Says which interfaces a job of several nodes could use.
pub fn probe(settings: &Settings) -> Vec<Finding> {
    let describe = |(name, candidate): &(String, Candidate)| {
        let gigabits = f64::from(candidate.megabits) / 1000.0;
        let speed = if gigabits > 0.0 { format!(", {gigabits} Gb/s") } else { String::new() };
        format!("{name} ({}{speed})", candidate.address().to_canonical())
    };
    let outcome = allowed(settings).map(|all| match &all[..] {
        [] => "on loopback only, since no other interface is up".to_owned(),
        all => format!("between nodes, on {}", all.iter().map(describe).collect::<Vec<_>>().join(" or ")),
    });
    vec![Finding { mechanism: "stream", outcome }]
}

/// By name, best first.
fn allowed(settings: &Settings) -> Result<Vec<(String, Candidate)>> {
    let interfaces =
        if_addrs::get_if_addrs().map_err(|cause| Error::system("list the network interfaces", cause))?;
    // Tunnels and loopback do not say that they are up.
    let is_up = |interface: &if_addrs::Interface| {
        interface.is_oper_up() || interface.is_loopback() || interface.is_p2p()
    };
    let mut all: Vec<_> = interfaces.into_iter().filter(is_up).filter_map(survey).collect();
    all.sort_by_key(|(_, candidate)| std::cmp::Reverse(candidate.merit()));
    let Some(wanted) = &settings.interface else {
        all.retain(|(_, candidate)| !candidate.address().to_canonical().is_loopback());
        return Ok(all);
    };
    let (address, prefix) =
        wanted.split_once('/').map_or((&**wanted, None), |(address, prefix)| (address, Some(prefix)));
    let subnet =
        address.trim().parse().ok().zip(prefix.map_or(Some(128), |prefix| prefix.trim().parse().ok()));
    let subnet = subnet
        .map(|(address, prefix)| Candidate::new(address, prefix))
        .map(|it| Candidate { prefix: it.prefix.min(128), ..it });
    let known: Vec<_> =
        all.iter().map(|(name, it)| format!("{name} ({})", it.address().to_canonical())).collect();
    all.retain(|(name, candidate)| {
        name.eq_ignore_ascii_case(wanted) || subnet.is_some_and(|subnet| subnet.contains(candidate))
    });
    if all.is_empty() {
        let known = known.join(", ");
        return Err(Error::invalid(format_args!(
            "UNISONO_INTERFACE: {wanted:?} is none of the interfaces that are up: {known}"
        )));
    }
    Ok(all)
}

fn survey(interface: if_addrs::Interface) -> Option<(String, Candidate)> {
    let prefix = match &interface.addr {
        if_addrs::IfAddr::V4(address) => address.prefixlen,
        if_addrs::IfAddr::V6(address) if address.ip.is_unicast_link_local() => return None,
        if_addrs::IfAddr::V6(address) => address.prefixlen.max(1),
    };
    let device = Device::named(&interface.name).ok()?;
    let (is_bridge, megabits) =
        (device.is_bridge.into(), device.rate.map_or(0, |rate| (rate * 8000.0).round() as u32));
    let candidate = Candidate { is_bridge, megabits, ..Candidate::new(interface.ip(), prefix) };
    Some((interface.name, candidate))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each machine's addresses, as `address/prefix gigabits`, best first.
    fn chosen(machines: &[&[&str]]) -> Vec<String> {
        let candidate = |text: &&str| {
            let [address, prefix, gigabits] = text.split(['/', ' ']).collect::<Vec<_>>()[..] else {
                panic!("{text}")
            };
            Candidate {
                megabits: 1000 * gigabits.parse::<u32>().unwrap(),
                ..Candidate::new(address.parse().unwrap(), prefix.parse().unwrap())
            }
        };
        let choices = |(machine, addresses): (u64, &&[&str])| {
            let mut choices = Choices { machine, ..Choices::zeroed() };
            choices
                .candidates
                .iter_mut()
                .zip(addresses.iter().map(candidate))
                .for_each(|(place, it)| *place = it);
            choices
        };
        let all: Vec<_> = (0..).zip(machines).map(choices).collect();
        let show = |me| {
            choose(&all, me)
                .map_or_else(|error| error.to_string(), |it| it.address().to_canonical().to_string())
        };
        (0..all.len()).map(show).collect()
    }

    #[test]
    fn the_fastest_subnet_that_all_share_is_chosen() {
        let head = ["198.51.100.1/24 400", "10.1.0.1/16 100", "10.0.0.1/16 1"];
        assert_eq!(chosen(&[&head, &["10.1.0.2/16 100", "10.0.0.2/16 1"]]), ["10.1.0.1", "10.1.0.2"]);
        assert_eq!(chosen(&[&head, &["10.0.0.2/16 1"]]), ["10.0.0.1", "10.0.0.2"]);
        assert_eq!(
            chosen(&[&["fd00::1/64 25"], &["10.0.0.2/8 25", "fd00::2/64 25"]]),
            ["fd00::1", "fd00::2"]
        );
    }

    #[test]
    fn an_address_that_every_machine_has_is_passed_over_for_routed_ones() {
        let machines: [&[&str]; 2] =
            [&["172.17.0.1/16 10", "10.0.1.5/24 1"], &["172.17.0.1/16 10", "10.0.2.5/24 1"]];
        assert_eq!(chosen(&machines), ["10.0.1.5", "10.0.2.5"]);
    }

    #[test]
    fn a_machine_without_an_address_of_its_own_is_told_the_remedy() {
        assert!(chosen(&[&["172.17.0.1/16 10"], &["172.17.0.1/16 10"]])[1].contains("UNISONO_INTERFACE"));
    }
}
