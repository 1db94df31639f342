//! One RDMA port, as it is reported.

use std::collections::BTreeMap;

use serde::Serialize;
use unisono::PortReport;
use unisono::text::show_bytes;

use super::node::Outcome;

#[derive(Serialize)]
pub struct Gid {
    pub index: u8,
    pub address: String,
    pub kind: String,
    pub interface: Option<String>,
    pub chosen: bool,
}

#[derive(Serialize)]
pub struct Limits {
    pub queue_pairs: u32,
    pub queue_depth: u32,
    pub inline_bytes: Option<usize>,
    pub message_bytes: u32,
    pub reads_in_flight: u8,
}

#[derive(Serialize)]
pub struct Port {
    pub name: String,
    /// Its part in a job, or what is wrong and how to mend it.
    #[serde(flatten)]
    pub outcome: Outcome,
    rail: Option<usize>,
    pub link: String,
    pub state: String,
    pub gigabits: f64,
    pub mtu: u16,
    pub lid: Option<u16>,
    pub pkey: Option<u16>,
    pub pci_address: Option<String>,
    pub numa_node: Option<u32>,
    pub gids: Vec<Gid>,
    pub limits: Option<Limits>,
    pub features: Vec<&'static str>,
    pub loopback: BTreeMap<&'static str, Outcome>,
    pub advice: Vec<String>,
}

impl From<PortReport> for Port {
    fn from(report: PortReport) -> Self {
        let PortReport { facts, selection, rail, passed_over, limits, features, loopback, advice, .. } =
            report;
        let chosen = selection.as_ref().ok();
        let gid = |gid: &unisono::Gid| Gid {
            index: gid.index,
            address: gid.address.to_canonical().to_string(),
            kind: gid.kind.to_string(),
            interface: gid.interface.clone(),
            chosen: chosen.is_some_and(|chosen| chosen.gid == *gid),
        };
        let limits = limits.map(|limits| Limits {
            queue_pairs: limits.queue_pairs,
            queue_depth: limits.queue_depth,
            inline_bytes: limits.inline_bytes,
            message_bytes: limits.message_bytes,
            reads_in_flight: limits.reads_in_flight,
        });
        let part = match (rail, passed_over) {
            (Some(rail), _) => format!("rail {rail} of this node's first rank"),
            (None, Some(reason)) => format!("passed over: {reason}"),
            (None, None) => "left to other ranks of this node, or to a higher UNISONO_RAILS".to_owned(),
        };
        let trouble = loopback.iter().find_map(|trial| trial.outcome.clone().err());
        Self {
            name: facts.name(),
            outcome: selection.clone().and(trouble.map_or(Ok(part), Err)).into(),
            rail,
            link: facts.link_layer.to_string(),
            state: facts.state.to_string(),
            gigabits: facts.gigabits,
            mtu: chosen.map_or(facts.mtu, |chosen| chosen.mtu),
            lid: Some(facts.lid).filter(|&lid| lid != 0),
            pkey: chosen.map(|chosen| chosen.partition.key),
            gids: facts.gids.iter().map(gid).collect(),
            pci_address: facts.pci_address,
            numa_node: facts.numa_node,
            limits,
            features,
            loopback: loopback.into_iter().map(|trial| (trial.mechanism, trial.outcome.into())).collect(),
            advice,
        }
    }
}

impl Port {
    pub fn rate(&self) -> String {
        format!("{} Gb/s", self.gigabits)
    }

    /// What should be the same on every node. Of a port that is not up, the rest follows from its state.
    pub fn facts(&self) -> impl Iterator<Item = (String, String)> {
        let gid = self.gids.iter().find(|gid| gid.chosen);
        let facts = [
            ("link", Some(self.link.clone())),
            ("state", Some(self.state.clone())),
            ("health", Some(self.outcome.fact())),
            ("rate", gid.map(|_| self.rate())),
            ("MTU", gid.map(|_| show_bytes(self.mtu.into()))),
            ("GID kind", gid.map(|gid| gid.kind.clone())),
            ("P_Key", self.pkey.map(|key| format!("{key:#x}"))),
            ("features", gid.map(|_| self.features.join(", "))),
        ];
        facts.into_iter().filter_map(|(fact, value)| Some((format!("{} {fact}", self.name), value?)))
    }
}
