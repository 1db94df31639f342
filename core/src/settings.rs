//! The `UNISONO_*` settings. One table parses them and documents them.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, Kind, Offload, Result, text};

/// How much is written to standard error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum LogLevel {
    /// Nothing.
    Off,
    /// Failures that the caller cannot be told about in words.
    Error,
    /// Also stalls and unknown settings.
    Warn,
    /// Also what was found at start-up, and each choice of route.
    Info,
}

/// How a large message may skip the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum SingleCopy {
    /// XPMEM, else CMA, where they work and are expected to win.
    Auto,
    /// CMA wherever it works.
    Cma,
    /// XPMEM wherever it works.
    Xpmem,
    /// Neither.
    Off,
}

impl FromStr for SingleCopy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [Self::Auto, Self::Cma, Self::Xpmem, Self::Off].map(|it| (<&str>::from(it), it));
        text::choose("mechanism", name, known)
    }
}

/// Which contexts use a registration again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// All those of the process that have this setting.
    Shared,
    /// Only the one that made it.
    Separate,
    /// None, unless the buffer was registered ahead.
    Off,
}

/// What is printed when a job ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistics {
    /// Nothing.
    Off,
    /// The sums over all ranks.
    Summary,
    /// Those, and each rank's own counters.
    All,
}

/// Where the tuning profile is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProfileSource {
    /// Where `unisono tune` writes by default, if there is one.
    Auto,
    /// None is used.
    None,
    /// In this file, which must exist.
    File(PathBuf),
}

/// Everything that a user can set. [`TABLE`] describes the fields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Settings {
    pub transports: Option<Vec<String>>,
    /// Forced routes, each for one collective or for all. A later entry wins.
    pub routes: Vec<(Option<Kind>, String)>,
    pub timeout: Option<Duration>,
    pub reproducible: bool,
    pub stats: Statistics,
    pub trace: Option<PathBuf>,
    pub profile: ProfileSource,
    pub log: LogLevel,
    pub stall_warning: Duration,
    pub progress_thread: bool,
    pub single_copy: SingleCopy,
    pub single_copy_min: Option<u64>,
    pub node: Option<String>,
    pub interface: Option<String>,
    pub tcp_ports: Option<RangeInclusive<u16>>,
    pub devices: Option<Vec<String>>,
    pub rails: u8,
    pub gid_index: Option<u8>,
    pub mtu: Option<u64>,
    pub pkey: Option<u16>,
    pub service_level: u8,
    pub traffic_class: u8,
    pub rc_peers: u32,
    pub rendezvous_min: u64,
    pub caching: Caching,
    pub gpu_scratch: u64,
    /// In the order of [`Offload::ALL`].
    pub offloads: Vec<Offload>,
    /// Bytes in a nanosecond.
    pub link_rate: Option<f64>,
    pub multicast_groups: u32,
    pub aggregator: Option<String>,
    pub aggregator_key: Option<PathBuf>,
}

/// One row of [`TABLE`].
pub struct Setting {
    /// The environment variable.
    pub name: &'static str,
    /// The value when it is unset or empty.
    pub default: &'static str,
    /// What it does.
    pub meaning: &'static str,
    apply: fn(&mut Settings, &str) -> Result<()>,
}

macro_rules! table {
    ($($name:literal => $field:ident, $default:literal, $parse:expr, $meaning:literal;)*) => {
        /// Every setting.
        pub const TABLE: &[Setting] = &[$(Setting {
            name: $name,
            default: $default,
            meaning: $meaning,
            apply: |settings, value| $parse(value).map(|parsed| settings.$field = parsed),
        }),*];

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $parse($default).expect("a default is valid")),* }
            }
        }
    };
}

table! {
    "UNISONO_TRANSPORTS" => transports, "all", |value| unless("all", value, list),
        "The transports that may be used, with commas between them: `shm`, `rc`, `ud`, `tcp` and `cuda`. \
         Without `shm`, the ranks of one node use the network. Without `cuda`, GPU buffers take the host's routes.";
    "UNISONO_ROUTE" => routes, "auto", routes,
        "Forces a route on every collective (`direct`) or on some (`allreduce=ring,broadcast=knomial:4`). \
         A call that it cannot serve is an error. A GPU route binds only calls on GPU memory. \
         `unisono explain` lists the routes.";
    "UNISONO_TIMEOUT" => timeout, "none", timeout,
        "Fails a call, or start-up under a launcher, that has not finished in this time, such as `30`, `500ms` or `2min`.";
    "UNISONO_REPRODUCIBLE" => reproducible, "off", text::switch,
        "Combines ranks from the left in rank order, so that the bits depend on neither count nor route.";
    "UNISONO_STATS" => stats, "off", statistics,
        "Prints calls, routes, bytes and declined calls to standard error when the job ends: `summary` for the \
         whole job, and `on` for each rank too.";
    "UNISONO_TRACE" => trace, "none", trace,
        "A file to which the job writes a trace of its calls when it ends, or `none` or `off`. Perfetto opens it.";
    "UNISONO_PROFILE" => profile, "auto", profile,
        "The profile from `unisono tune`, or `none` or `off`. By default it is the one in the user's configuration folder, \
         if there is one.";
    "UNISONO_LOG" => log, "warn", log_level,
        "What goes to standard error: `off`, `error`, `warn` or `info`.";
    "UNISONO_STALL_WARNING" => stall_warning, "1min", text::duration,
        "How long a call or start-up waits before one warning names the missing ranks.";
    "UNISONO_PROGRESS_THREAD" => progress_thread, "off", text::switch,
        "Starts a thread that advances collectives while the program computes.";
    "UNISONO_SINGLE_COPY" => single_copy, "auto", SingleCopy::from_str,
        "How a large message may skip the ring: `auto`, `cma`, `xpmem` or `off`. \
         Where the system refuses it, the ring is used.";
    "UNISONO_SINGLE_COPY_MIN" => single_copy_min, "auto", |value| unless("auto", value, text::bytes),
        "The smallest block that skips the ring, such as `256k`. The default depends on the processor.";
    "UNISONO_NODE" => node, "auto", |value| unless("auto", value, word),
        "A name for this rank's node. Ranks with different names use the network, even on one machine.";
    "UNISONO_INTERFACE" => interface, "auto", |value| unless("auto", value, word),
        "The interface for TCP, by name (`ib0`) or by subnet (`10.1.0.0/16`).";
    "UNISONO_TCP_PORTS" => tcp_ports, "any", |value| unless("any", value, ports),
        "The ports on which ranks may listen, such as `40000-40999`, for the sake of a firewall.";
    "UNISONO_DEVICES" => devices, "auto", |value| unless("auto", value, list),
        "The RDMA devices or ports that may be used, best first, such as `mlx5_0,mlx5_2:1`.";
    "UNISONO_RAILS" => rails, "2", |value| text::integer(value, 1..=MAX_RAILS as u8),
        "The most ports that one rank uses, from 1 to 4.";
    "UNISONO_GID_INDEX" => gid_index, "auto", |value| unless("auto", value, any_byte),
        "The GID that RDMA packets come from. On InfiniBand, setting it turns LID addressing into GID addressing.";
    "UNISONO_MTU" => mtu, "auto", |value| unless("auto", value, mtu),
        "The largest RDMA packet: `256`, `512`, `1k`, `2k` or `4k`. The default is the least of the job's ports.";
    "UNISONO_PKEY" => pkey, "auto", |value| unless("auto", value, |key| text::integer(key, 1..=u16::MAX)),
        "The InfiniBand partition, such as `0x8001`.";
    "UNISONO_SERVICE_LEVEL" => service_level, "0", |value| text::integer(value, 0..=15),
        "The service level of RDMA packets, from 0 to 15.";
    "UNISONO_TRAFFIC_CLASS" => traffic_class, "0", any_byte,
        "The traffic class of RoCE and routed InfiniBand packets, from 0 to 255. It is four times the DSCP.";
    "UNISONO_RC_PEERS" => rc_peers, "32", |value| text::integer(value, 0..=1024),
        "The most peers to which a rank keeps RC connections, if UD may serve the rest.";
    "UNISONO_RENDEZVOUS_MIN" => rendezvous_min, "128k", text::bytes,
        "The smallest block that a peer reads from the sender's buffer by RDMA. Up to 32 KiB, it may be sent instead.";
    "UNISONO_REGISTRATION_CACHE" => caching, "shared", caching,
        "Whether registrations are kept for all contexts of the process (`shared`), for each (`separate`), \
         or not at all (`off`).";
    "UNISONO_GPU_SCRATCH" => gpu_scratch, "32M", gpu_scratch,
        "How much of a GPU buffer goes at a time where peers cannot map it, or it crosses the network: from `64k` \
         to `1G`. A call that needs scratch memory takes twice this on its GPU, and up to eight times across nodes.";
    "UNISONO_OFFLOADS" => offloads, "all", offloads,
        "The offloads that may be used, with commas between them: `multicast`, `aggregate`, `atomics` and `sharp`; \
         or `none`.";
    "UNISONO_LINK_RATE" => link_rate, "auto", |value| unless("auto", value, text::rate),
        "What a node's link to the network carries, such as `25Gbit`, for the choice of routes. \
         The default is the speed of its ports or its interface, or the rate to which that is shaped.";
    "UNISONO_MULTICAST_GROUPS" => multicast_groups, "8", |value| text::integer(value, 1..=1024),
        "The most multicast groups that a rank joins. Beyond that, teams share them.";
    "UNISONO_AGGREGATOR" => aggregator, "none", |value| unless("none", value, word),
        "Where this rank's `unisono aggregate` listens, such as `dpu7` or `10.1.0.9:7477`. \
         In a tree of them, it names the nearest.";
    "UNISONO_AGGREGATOR_KEY" => aggregator_key, "none", |value| unless("none", value, path),
        "The file that holds a key which the aggregator accepts.";
}

/// The most ports that one rank uses.
pub const MAX_RAILS: usize = 4;

/// How `unisono run` tells a rank about its job. It is not for users to set.
pub const JOB_VARIABLE: &str = "UNISONO_JOB";

impl Settings {
    /// Reads the `UNISONO_*` entries among the variables. Also returns a warning for each unknown name.
    pub fn parse(variables: impl IntoIterator<Item = (String, String)>) -> Result<(Self, Vec<String>)> {
        let (mut settings, mut warnings) = (Self::default(), Vec::new());
        for (name, value) in variables {
            if !name.to_ascii_uppercase().starts_with("UNISONO_") || name == JOB_VARIABLE {
                continue;
            }
            match find(&name) {
                Ok(setting) => setting.set(&mut settings, &value)?,
                Err(unknown) => warnings.push(unknown.to_string()),
            }
        }
        Ok((settings, warnings))
    }

    /// Sets one setting, by the name of its environment variable.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        find(name)?.set(self, value)
    }

    /// Whether either setting for single copies is given. It then overrules all that a profile says of them.
    pub fn decides_single_copy(&self) -> bool {
        self.single_copy != SingleCopy::Auto || self.single_copy_min.is_some()
    }

    /// The route that is forced on a collective, if one is.
    pub fn route_for(&self, kind: Kind) -> Option<&str> {
        let entry = self.routes.iter().rfind(|(only, _)| only.is_none_or(|only| only == kind));
        entry.map(|(_, route)| route.as_str()).filter(|&route| route != "auto")
    }
}

impl Setting {
    fn set(&self, settings: &mut Settings, value: &str) -> Result<()> {
        let value = if value.trim().is_empty() { self.default } else { value };
        (self.apply)(settings, value).map_err(|error| error.within(self.name))
    }
}

fn find(name: &str) -> Result<&'static Setting> {
    TABLE.iter().find(|setting| setting.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let guess = text::nearest(name, TABLE.iter().map(|setting| setting.name)).unwrap_or_default();
        Error::invalid(format_args!("{name} is not a setting; did you mean {guess}?"))
    })
}

fn unless<T>(word: &str, value: &str, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
    if value.trim().eq_ignore_ascii_case(word) { Ok(None) } else { parse(value).map(Some) }
}

fn list(value: &str) -> Result<Vec<String>> {
    let items = value.split(',').map(str::trim).filter(|item| !item.is_empty());
    let items: Vec<_> = items.map(str::to_ascii_lowercase).collect();
    if items.is_empty() { Err(Error::invalid(format_args!("{value:?} names nothing"))) } else { Ok(items) }
}

fn word(value: &str) -> Result<String> {
    Ok(value.trim().to_ascii_lowercase())
}

fn path(value: &str) -> Result<PathBuf> {
    Ok(value.trim().into())
}

fn statistics(value: &str) -> Result<Statistics> {
    let is_on = unless("summary", value, text::switch)
        .map_err(|error| Error::invalid(format_args!("{error}, or summary")));
    Ok(is_on?.map_or(Statistics::Summary, |is_on| if is_on { Statistics::All } else { Statistics::Off }))
}

fn trace(value: &str) -> Result<Option<PathBuf>> {
    match text::switch(value) {
        Ok(true) => {
            Err(Error::invalid(format_args!("name a file, such as trace.json, in place of {value:?}")))
        }
        Ok(false) => Ok(None),
        Err(_) => unless("none", value, path),
    }
}

fn profile(value: &str) -> Result<ProfileSource> {
    if let Ok(is_on) = text::switch(value) {
        return Ok(if is_on { ProfileSource::Auto } else { ProfileSource::None });
    }
    let file = unless("none", value, |value| unless("auto", value, path))?;
    Ok(file.map_or(ProfileSource::None, |file| file.map_or(ProfileSource::Auto, ProfileSource::File)))
}

fn any_byte(value: &str) -> Result<u8> {
    text::integer(value, 0..=u8::MAX)
}

fn ports(value: &str) -> Result<RangeInclusive<u16>> {
    let (first, last) = value.split_once(['-', ':']).unwrap_or((value, value));
    let first = text::integer(first, 1..=u16::MAX)?;
    Ok(first..=text::integer(last, first..=u16::MAX)?)
}

fn mtu(value: &str) -> Result<u64> {
    let bytes =
        Some(text::bytes(value)?).filter(|bytes| bytes.is_power_of_two() && (256..=4096).contains(bytes));
    bytes.ok_or_else(|| Error::invalid(format_args!("{value:?} is not 256, 512, 1k, 2k or 4k")))
}

fn gpu_scratch(value: &str) -> Result<u64> {
    let bytes = Some(text::bytes(value)?).filter(|bytes| (64 << 10..=1 << 30).contains(bytes));
    let bytes = bytes.ok_or_else(|| Error::invalid(format_args!("{value:?} is not between 64k and 1G")));
    bytes.map(|bytes| bytes.next_multiple_of(4096))
}

fn offloads(value: &str) -> Result<Vec<Offload>> {
    let each = Offload::ALL.iter().map(|offload| (offload.into(), std::slice::from_ref(offload)));
    let known = || each.clone().chain([("all", Offload::ALL), ("none", &[])]);
    let named =
        list(value)?.iter().map(|name| text::choose("offload", name, known())).collect::<Result<Vec<_>>>()?;
    Ok(Offload::ALL.iter().copied().filter(|offload| named.concat().contains(offload)).collect())
}

fn caching(value: &str) -> Result<Caching> {
    use Caching::*;
    text::choose("scope", value, [("shared", Shared), ("separate", Separate), ("off", Off)])
}

fn routes(value: &str) -> Result<Vec<(Option<Kind>, String)>> {
    let entry = |item: &String| match item.split_once('=') {
        Some((kind, route)) => Ok((Some(kind.parse()?), route.trim().to_owned())),
        None => Ok((None, item.clone())),
    };
    list(value)?.iter().map(entry).collect()
}

fn timeout(value: &str) -> Result<Option<Duration>> {
    Ok(unless("none", value, text::duration)?.filter(|time| !time.is_zero()))
}

fn log_level(value: &str) -> Result<LogLevel> {
    use LogLevel::*;
    text::choose("level", value, [("off", Off), ("error", Error), ("warn", Warn), ("info", Info)])
}
