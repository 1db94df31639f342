//! The results of `unisono perf`: their stored form, and what reads, writes and shows it.

pub mod file;
pub mod html;
pub mod noise;
mod read;
pub mod series;

use std::iter;

use serde::{Deserialize, Serialize};

use crate::memory::Memory;
use crate::output::counted;
use crate::perf::manner::{Data, Mode};
pub use read::read;

/// A new field does not change it; a changed meaning does. In version 1, `memory` and `forced_route` belonged to
/// the run, and every result was that of blocking calls by all ranks.
pub const VERSION: u32 = 2;

/// One run of `perf`.
#[derive(Serialize)]
pub struct Document {
    #[serde(flatten)]
    pub run: Run,
    pub results: Vec<Row>,
    pub skipped: Vec<Skipped>,
}

/// What all results of a run share. It is flat, as [`Row`] is, so that the two make a line of CSV.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub format_version: u32,
    pub started_unix: Option<u64>,
    /// Whether the sweep came to its end. Version 1 does not say.
    pub complete: Option<bool>,
    /// How many results it has then.
    pub planned: Option<usize>,
    pub ranks: u32,
    pub hosts: Option<u32>,
    pub nodes: u32,
    pub network: Option<String>,
    pub launcher: Option<String>,
    pub debug_build: Option<bool>,
    /// Those that the environment sets, as `NAME=VALUE` with spaces between them.
    #[serde(default)]
    pub settings: String,
    /// The tuning profile's file and digest, or `none`.
    pub profile: Option<String>,
    /// How many the ranks use between them.
    pub gpus: Option<u32>,
    /// Their models.
    pub gpu: Option<String>,
    pub version: Option<String>,
    pub host: Option<String>,
    pub cpu: Option<String>,
    pub cores: Option<u32>,
    pub isa: Option<String>,
    pub host_memory_bytes: Option<u64>,
    pub kernel: Option<String>,
    /// The RDMA ports that rank 0 uses.
    pub ports: Option<String>,
    pub command: Option<String>,
}

/// A case at one size, as one pass of the sweep measured it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Row {
    pub collective: String,
    pub r#type: Option<String>,
    pub op: Option<String>,
    #[serde(default)]
    pub in_place: bool,
    #[serde(default)]
    pub memory: Memory,
    pub forced_route: Option<String>,
    /// The shape of the teams, how many ran at once, and the size of each. Version 1 has none of them.
    pub team: Option<String>,
    pub teams: Option<u32>,
    pub team_ranks: Option<u32>,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub data: Data,
    #[serde(default)]
    pub offset: u64,
    #[serde(default)]
    pub progress_thread: bool,
    pub pass: Option<u32>,
    pub bytes: u64,
    pub samples: Option<usize>,
    pub calls_per_sample: Option<u32>,
    pub min_us: Option<f64>,
    pub median_us: f64,
    pub p99_us: Option<f64>,
    pub mean_us: Option<f64>,
    pub noise_percent: Option<f64>,
    /// The time of a barrier just afterwards.
    pub reference_us: Option<f64>,
    pub algbw_gb_s: Option<f64>,
    pub busbw_gb_s: Option<f64>,
    pub compute_us: Option<f64>,
    pub overlapped_us: Option<f64>,
    pub overlap_percent: Option<f64>,
    pub route: Option<String>,
    pub mechanism: Option<String>,
    #[serde(default)]
    pub checked: bool,
}

/// A case that could not be measured, at some sizes or at all.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub collective: String,
    /// Its [`Row::label`]. Version 1 has none.
    pub case: Option<String>,
    pub reason: String,
}

/// One respect in which cases differ, in words.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Trait {
    pub words: String,
    /// It goes without saying, unless another case differs.
    pub is_usual: bool,
}

impl Trait {
    pub fn new(words: impl Into<String>, is_usual: bool) -> Self {
        Self { words: words.into(), is_usual }
    }
}

/// The collective and its unusual traits, such as `allreduce, f32, sum, route ring`.
fn label(collective: &str, traits: &[Trait]) -> String {
    let unusual = traits.iter().filter(|it| !it.is_usual).map(|it| it.words.as_str());
    iter::once(collective).chain(unusual).collect::<Vec<_>>().join(", ")
}

impl Row {
    /// All that makes its case, but for the collective. Every row has the same traits in the same order.
    pub fn traits(&self) -> [Trait; 10] {
        let named = |name: &Option<String>| Trait::new(name.clone().unwrap_or_default(), name.is_none());
        let switch = |is_on, on, off| Trait::new(if is_on { on } else { off }, !is_on);
        let route = self.forced_route.as_deref().unwrap_or("auto");
        let team = self.team.as_deref().unwrap_or("world");
        [
            named(&self.r#type),
            named(&self.op),
            switch(self.in_place, "in place", "out of place"),
            Trait::new(format!("{} memory", self.memory), self.memory == Memory::Host),
            Trait::new(format!("route {route}"), self.forced_route.is_none()),
            Trait::new(format!("team {team}"), team == "world"),
            Trait::new(self.mode.to_string(), self.mode == Mode::Blocking),
            switch(self.data == Data::Fresh, "fresh data", "reused data"),
            Trait::new(format!("offset {}", self.offset), self.offset == 0),
            switch(self.progress_thread, "progress thread", "no progress thread"),
        ]
    }

    pub fn label(&self) -> String {
        label(&self.collective, &self.traits())
    }

    /// Whether all ranks made blocking calls back to back, on host memory that starts on a page.
    pub fn is_plain(&self) -> bool {
        self.team.as_deref().is_none_or(|team| team == "world")
            && (self.mode, self.data, self.offset) == (Mode::Blocking, Data::Reused, 0)
            && self.memory != Memory::Cuda
    }

    /// Such as `direct shm:ring`.
    pub fn way(&self) -> String {
        [&self.route, &self.mechanism].map(|name| name.as_deref().unwrap_or_default()).join(" ")
    }
}

impl Skipped {
    pub fn new(case: &Row, reason: String) -> Self {
        Self { collective: case.collective.clone(), case: Some(case.label()), reason }
    }

    pub fn label(&self) -> &str {
        self.case.as_deref().unwrap_or(&self.collective)
    }
}

impl Run {
    /// Such as `8 ranks on 2 nodes`.
    pub fn job(&self) -> String {
        let nodes = if self.nodes > 1 { format!(" on {} nodes", self.nodes) } else { String::new() };
        counted(self.ranks, "rank") + &nodes
    }

    /// What bears on its times, by name. A fact that the file does not have is left out.
    pub fn circumstances(&self) -> Vec<(&'static str, String)> {
        let or_none =
            |text: Option<&str>| Some(text.filter(|it| !it.is_empty()).unwrap_or("none").to_owned());
        let gpus = self.gpus.zip(self.gpu.as_ref()).map(|(count, models)| format!("{count} x {models}"));
        let memory =
            self.host_memory_bytes.map(|bytes| format!("{:.0} GiB", bytes as f64 / f64::from(1 << 30)));
        let build = if self.debug_build == Some(true) { " (debug build, which is slow)" } else { "" };
        let facts = [
            ("processor", self.cpu.clone()),
            ("cores", self.cores.map(|cores| cores.to_string())),
            ("instructions", self.isa.clone()),
            ("memory", memory),
            ("GPUs", gpus),
            ("hosts", self.hosts.map(|hosts| hosts.to_string())),
            ("network", or_none(self.network.as_deref())),
            ("ports", self.ports.clone()),
            ("kernel", self.kernel.clone()),
            ("version", self.version.as_ref().map(|version| format!("{version}{build}"))),
            ("settings", or_none(Some(&self.settings))),
            ("profile", self.profile.clone()),
        ];
        facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

impl Document {
    /// Says how far the sweep came, if it did not come to its end.
    pub fn shortfall(&self) -> Option<String> {
        let planned = self.run.planned.map(|planned| format!(" of {planned}")).unwrap_or_default();
        let words = format!("incomplete, with {}{planned} results", self.results.len());
        (self.run.complete == Some(false)).then_some(words)
    }
}
