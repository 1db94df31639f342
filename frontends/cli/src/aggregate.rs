//! `unisono aggregate`: combines for jobs until it is told to stop.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use unisono::{Aggregator, AggregatorOptions, text};

use crate::output;

#[derive(clap::Args)]
#[command(after_help = "\
Make a key, and serve the cluster:
  (umask 077; head -c 32 /dev/urandom | base64 > team.key)
  unisono aggregate --listen 0.0.0.0 --key team.key
Give the job UNISONO_AGGREGATOR=HOST and UNISONO_AGGREGATOR_KEY=team.key.")]
pub struct Arguments {
    /// Where to listen for UDP; 0.0.0.0 is every interface, and port 0 any free one [default: 127.0.0.1:7477]
    #[arg(long, value_name = "HOST[:PORT]")]
    listen: Option<String>,
    /// A file with a key that jobs may use; give one for each tenant
    #[arg(long = "key", value_name = "FILE", required = true, num_args = 1..)]
    keys: Vec<PathBuf>,
    /// The next aggregator up in a tree, which needs the same keys
    #[arg(long, value_name = "HOST[:PORT]")]
    parent: Option<String>,
    /// The most memory for all sessions [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = text::bytes)]
    memory: Option<u64>,
    /// The most for the jobs with one key [default: an equal share]
    #[arg(long, value_name = "SIZE", value_parser = text::bytes)]
    memory_per_key: Option<u64>,
    /// The most for one job [default: a quarter of --memory]
    #[arg(long, value_name = "SIZE", value_parser = text::bytes)]
    memory_per_job: Option<u64>,
    /// The most sessions; a team has one for each route and rail [default: 1024]
    #[arg(long, value_name = "COUNT", value_parser = |count: &str| text::integer(count, 1..=1_usize << 20))]
    sessions: Option<usize>,
    /// What it tells jobs that it can take, such as 25Gbit [default: its link's rate, at most 3.2Gbit]
    #[arg(long, value_parser = text::rate)]
    rate: Option<f64>,
    /// How long to keep the session of a job that is silent, but not known to have ended [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = text::duration)]
    patience: Option<Duration>,
}

impl From<Arguments> for AggregatorOptions {
    fn from(given: Arguments) -> Self {
        let mut options = Self::default();
        (options.keys, options.parent, options.rate) = (given.keys, given.parent, given.rate);
        (options.memory_per_key, options.memory_per_job) = (given.memory_per_key, given.memory_per_job);
        options.listen = given.listen.unwrap_or(options.listen);
        options.memory = given.memory.unwrap_or(options.memory);
        options.sessions = given.sessions.unwrap_or(options.sessions);
        options.patience = given.patience.unwrap_or(options.patience);
        options
    }
}

pub fn main(arguments: Arguments) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let is_listening_by_default = arguments.listen.is_none();
    let settings = unisono::settings_from_environment()?;
    let aggregator = Aggregator::open(&arguments.into(), &settings, |line| output::note(line))?;
    let rdma = aggregator.rdma_port().map(|port| format!(" and {port}")).unwrap_or_default();
    output::print(format_args!("listening on {}{rdma}", aggregator.address()))?;
    if is_listening_by_default {
        output::note("only this host reaches that address; add `--listen 0.0.0.0` to serve others");
    }
    let stop = aggregator.stopper();
    std::thread::spawn(move || signals.forever().for_each(|_| stop()));
    aggregator.serve();
    Ok(())
}
