//! Software aggregation on this machine's endpoints: the server, and a rank's way to one.

mod host;
mod locate;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use unisono_core::{Datagrams, Error, ErrorKind, Result, Settings};
use unisono_offload::aggregate::{Key, Options, Parent, Quotas, Server, Stop};
use unisono_reduce::HostCompute;
use unisono_tcp::Udp;
use unisono_verbs::{Rc, Ud, UdEndpoint};

pub(crate) use locate::locator;

use crate::backends;

/// What an [`Aggregator`] serves, and to whom.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AggregatorOptions {
    /// `HOST` or `HOST:PORT`, where port 0 is any free one. By default only this host reaches it.
    pub listen: String,
    /// A file for each tenant. It needs at least one.
    pub keys: Vec<PathBuf>,
    /// The next aggregator up in a tree, which must have the same keys.
    pub parent: Option<String>,
    /// Bytes for all sessions.
    pub memory: u64,
    /// Bytes for the sessions under one key. By default the keys get equal shares.
    pub memory_per_key: Option<u64>,
    /// Bytes for the sessions of one job. By default a quarter of all.
    pub memory_per_job: Option<u64>,
    /// The most sessions. Each team has one for each route that it has tried, and each rail of that.
    pub sessions: usize,
    /// Bytes in a nanosecond that it tells jobs it can take. By default its link's rate or one thread's,
    /// whichever is less.
    pub rate: Option<f64>,
    /// How long it keeps the session of a job that is silent, but not known to have ended.
    pub patience: Duration,
}

impl Default for AggregatorOptions {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1".to_owned(),
            keys: Vec::new(),
            parent: None,
            memory: 2 << 30,
            memory_per_key: None,
            memory_per_job: None,
            sessions: 1024,
            rate: None,
            patience: Duration::from_secs(3600),
        }
    }
}

/// Combines the allreduces, reduces and barriers of jobs that name it in `UNISONO_AGGREGATOR`.
pub struct Aggregator {
    server: Server,
    stop: Stop,
    address: SocketAddr,
    port: Option<String>,
}

impl Aggregator {
    /// Listens for UDP, and on the RDMA port that a rank with those settings would take, if there is one.
    /// `log` is given warnings, and later a line for each session and each refusal.
    pub fn open(
        options: &AggregatorOptions,
        settings: &Settings,
        mut log: impl FnMut(&str) + 'static,
    ) -> Result<Self> {
        backends::check_transports(settings)?;
        let keys = read_keys(&options.keys, &mut log)?;
        let udp = Udp::bind(locate::resolve(&options.listen, None)?)?;
        let address = Udp::socket_address(&udp.address());
        let parent = options.parent.as_ref().map(|name| {
            let parent =
                locate::resolve_peer(name, Some(address)).map_err(|error| error.within("the parent"))?;
            if address.ip().is_loopback() && !parent.ip().is_loopback() {
                log(&format!(
                    "warning: from {address} it reaches {name} only if that is this host; see --listen"
                ));
            }
            Ok(Parent { name: name.clone(), address: Udp::address_of(parent) })
        });
        let (port, ud) = match open_ud(settings) {
            Err(mistake) if mistake.kind() == ErrorKind::InvalidArgument => return Err(mistake),
            opened => opened.unwrap_or_else(|cause| {
                log(&format!("warning: it serves only by UDP: {cause}"));
                None
            }),
        }
        .unzip();
        let quotas = Quotas {
            memory: options.memory,
            memory_per_key: options.memory_per_key.unwrap_or(options.memory / keys.len().max(1) as u64),
            memory_per_job: options.memory_per_job.unwrap_or(options.memory / 4),
            sessions: options.sessions,
        };
        let options = Options {
            keys,
            parent: parent.transpose()?,
            quotas,
            rate: options.rate,
            patience: options.patience,
        };
        let (compute, host) = (Box::new(HostCompute::new()), Box::new(host::Machine::new(Box::new(log))));
        Ok(Self {
            server: Server::new(options, Box::new(udp), ud, compute, host, Instant::now())?,
            stop: Stop::new()?,
            address,
            port,
        })
    }

    /// Where it listens for UDP.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The RDMA port on which it also serves.
    pub fn rdma_port(&self) -> Option<&str> {
        self.port.as_deref()
    }

    /// A function that ends [`Aggregator::serve`], from any thread.
    pub fn stopper(&self) -> impl Fn() + Send + Sync + 'static {
        let stop = self.stop.clone();
        move || stop.stop()
    }

    /// Serves on this thread until it is stopped.
    pub fn serve(mut self) {
        self.server.serve(&self.stop);
    }

    /// Greets the aggregator that the settings name, and says in a line what it offers. That takes a few
    /// seconds if it does not answer.
    pub fn probe(settings: &Settings) -> Result<String> {
        locate::probe(settings)
    }
}

fn read_keys(paths: &[PathBuf], log: &mut impl FnMut(&str)) -> Result<Vec<Key>> {
    let mut keys: Vec<Key> = Vec::new();
    for path in paths {
        let key = Key::read(path, |warning| log(&format!("warning: {warning}")))?;
        if let Some(twin) = keys.iter().position(|other| other.id() == key.id()) {
            let (twin, path) = (paths[twin].display(), path.display());
            return Err(Error::invalid(format_args!(
                "{twin} and {path} hold the same key; give each tenant its own"
            )));
        }
        keys.push(key);
    }
    Ok(keys)
}

/// Absent on a machine without RDMA, and if the settings leave that out.
fn open_ud(settings: &Settings) -> Result<Option<(String, Box<dyn Datagrams>)>> {
    let is_allowed = backends::allowed(settings).iter().any(|name| [Rc::NAME, Ud::NAME].contains(name));
    if !is_allowed || !unisono_verbs::has_device() {
        return Ok(None);
    }
    let ports = unisono_verbs::ports(settings, 0)?;
    ports.first().map(|port| Ok((port.name.to_string(), Box::new(UdEndpoint::serve(port)?) as _))).transpose()
}
