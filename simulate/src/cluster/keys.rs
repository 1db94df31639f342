//! The keys of a description, which files and flags share.

use std::fmt::Display;

use strum::{EnumMessage, VariantArray};
use unisono::Network;
use unisono_core::{Error, MAX_TEAM_SIZE, Offload, Result, text};

use super::Cluster;

/// Between these, in bytes for each nanosecond, no time overflows or vanishes.
const RATES: std::ops::RangeInclusive<f64> = 1e-6..=1e6;

/// One fact about a cluster. Its comment is its help.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::Display, EnumMessage, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Key {
    /// The ranks that one node holds
    RanksPerNode,
    /// The cores of one node [default: one for each rank]
    Cores,
    /// How fast one rank copies or combines memory, such as 15GB/s
    MemoryRate,
    /// The GPUs of one node [default: one for each rank]
    Gpus,
    /// The link between a GPU and its host
    GpuRate,
    /// tcp or rdma, which sets the length of fragments and the defaults of rate, latency and overhead
    Network,
    /// The ports of one node
    Rails,
    /// 1/G: what one port sends, and receives, such as 100Gbit
    Rate,
    /// L: from a send to its arrival through one switch, such as 1.5us
    Latency,
    /// o: the CPU time to send, or to receive, one message
    Overhead,
    /// g: the least time for which a message holds a port
    Gap,
    /// The ports of one switch
    Radix,
    /// What each further switch adds to the latency
    HopLatency,
    /// A leaf switch's ports to nodes for each of its uplinks
    Oversubscription,
    /// Any of multicast, aggregate, atomics and sharp, with commas; or all, or none
    Offloads,
    /// The most children of one aggregator
    AggregatorFanIn,
    /// What one aggregator takes from all its children together [default: it is never the limit]
    AggregatorRate,
}

impl Key {
    /// Every key.
    pub const ALL: &[Key] = Self::VARIANTS;

    /// What it means.
    pub fn help(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }
}

impl Cluster {
    /// Sets a key to a value, as people type it.
    pub fn set(&mut self, key: Key, typed: &str) -> Result<()> {
        let count = |least| text::integer(typed, least..=MAX_TEAM_SIZE);
        match key {
            Key::RanksPerNode => self.ranks_per_node = count(1)?,
            Key::Cores => self.cores = Some(count(1)?),
            Key::MemoryRate => self.memory_rate = rate(typed)?,
            Key::Gpus => self.gpus = Some(count(1)?),
            Key::GpuRate => self.gpu_rate = rate(typed)?,
            Key::Network => self.network = typed.parse()?,
            Key::Rails => self.rails = text::integer(typed, 1..=4)?,
            Key::Rate => self.rate = Some(rate(typed)?),
            Key::Latency => self.latency = Some(time(typed)?),
            Key::Overhead => self.overhead = Some(time(typed)?),
            Key::Gap => self.gap = time(typed)?,
            Key::Radix => self.radix = count(4)?,
            Key::HopLatency => self.hop_latency = time(typed)?,
            Key::Oversubscription => self.oversubscription = ratio(typed)?,
            Key::Offloads => self.offloads = offloads(typed)?,
            Key::AggregatorFanIn => self.aggregator_fan_in = Some(count(2)?),
            Key::AggregatorRate => self.aggregator_rate = Some(rate(typed)?),
        }
        Ok(())
    }

    /// The keys that have values, each as it can be [set](Self::set).
    pub fn values(&self) -> impl Iterator<Item = (Key, String)> {
        Key::ALL.iter().filter_map(|&key| Some((key, self.value(key)?)))
    }

    fn value(&self, key: Key) -> Option<String> {
        let rail = self.rail();
        let names: Vec<&str> = self.offloads.iter().map(Into::into).collect();
        Some(match key {
            Key::RanksPerNode => self.ranks_per_node.to_string(),
            Key::Cores => self.cores?.to_string(),
            Key::MemoryRate => format!("{}GB/s", rounded(self.memory_rate)),
            Key::Gpus => self.gpus?.to_string(),
            Key::GpuRate => format!("{}GB/s", rounded(self.gpu_rate)),
            Key::Network => if self.network == Network::Tcp { "tcp" } else { "rdma" }.to_owned(),
            Key::Rails => self.rails.to_string(),
            Key::Rate => show_rate(rail.bytes_per_ns),
            Key::Latency => show_time(rail.latency_ns),
            Key::Overhead => show_time(rail.overhead_ns),
            Key::Gap => show_time(self.gap),
            Key::Radix => self.radix.to_string(),
            Key::HopLatency => show_time(self.hop_latency),
            Key::Oversubscription => self.oversubscription.to_string(),
            Key::Offloads if names.is_empty() => "none".to_owned(),
            Key::Offloads => names.join(","),
            Key::AggregatorFanIn => self.aggregator_fan_in?.to_string(),
            Key::AggregatorRate => show_rate(self.aggregator_rate?),
        })
    }
}

fn rate(typed: &str) -> Result<f64> {
    let is_sane = |rate: &f64| RATES.contains(rate);
    Some(text::rate(typed)?).filter(is_sane).ok_or_else(|| refusal(typed, "a rate from 8kbit to 1000TB/s"))
}

/// A bare number would be seconds, which nobody means here.
fn time(typed: &str) -> Result<f64> {
    let has_unit = typed.trim().parse::<f64>().ok().is_none_or(|number| number == 0.0);
    let time = text::duration(typed).ok().filter(|time| has_unit && time.as_secs() < 10);
    time.map(|time| time.as_nanos() as f64)
        .ok_or_else(|| refusal(typed, "a time below 10s with a unit, in whole nanoseconds, such as 1.5us"))
}

fn ratio(typed: &str) -> Result<f64> {
    let number = typed.trim().trim_end_matches(":1").parse().ok();
    number
        .filter(|ratio| (1.0..=1000.0).contains(ratio))
        .ok_or_else(|| refusal(typed, "a ratio such as 1, 1.5 or 3:1"))
}

fn offloads(typed: &str) -> Result<Vec<Offload>> {
    let each = Offload::ALL.iter().map(|offload| (offload.into(), std::slice::from_ref(offload)));
    let known = each.chain([("all", Offload::ALL), ("none", &[])]);
    let words = typed.split([',', ' ']).filter(|word| !word.is_empty());
    let named = words.map(|word| text::choose("offload", word, known.clone())).collect::<Result<Vec<_>>>()?;
    Ok(Offload::ALL.iter().copied().filter(|offload| named.concat().contains(offload)).collect())
}

fn refusal(typed: &str, wanted: &str) -> Error {
    Error::invalid(format_args!("{typed:?} is not {wanted}"))
}

fn show_rate(bytes_per_ns: f64) -> String {
    match 8.0 * bytes_per_ns {
        gigabits @ 1.0.. => format!("{}Gbit", rounded(gigabits)),
        gigabits => format!("{}Mbit", rounded(1e3 * gigabits)),
    }
}

fn show_time(nanoseconds: f64) -> String {
    match nanoseconds.round() {
        long @ 1e3.. => format!("{}us", long / 1e3),
        short => format!("{short}ns"),
    }
}

fn rounded(number: f64) -> impl Display {
    (number * 1e6).round() / 1e6
}
