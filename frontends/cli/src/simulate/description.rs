//! The arguments that describe a cluster.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgMatches, Command};
use unisono_simulate::{Cluster, Key, PRESETS, calibrate};

use super::measured::{self, Measured};

#[derive(clap::Args)]
#[command(next_help_heading = "The cluster")]
#[group(skip)]
pub struct Arguments {
    /// A description to start from: infiniband, roce, ethernet or gpu-pod
    #[arg(long, default_value = PRESETS[0].0, value_parser = Cluster::preset)]
    preset: Cluster,
    /// A description in TOML, whose keys are the flags below
    #[arg(long, value_name = "FILE", conflicts_with = "preset")]
    cluster: Option<PathBuf>,
    /// Fit latency, overhead and rate to the results of `unisono perf`; alone, print the description
    #[arg(long, value_name = "FILE")]
    calibrate: Vec<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

impl Arguments {
    /// The preset or the file, then what measurements say, and flags above all.
    pub fn cluster(&self, compared: &[Measured]) -> Result<Cluster> {
        let mut cluster = match &self.cluster {
            Some(path) => {
                let read = || anyhow::Ok(Cluster::parse(&fs::read_to_string(path)?)?);
                read().with_context(|| format!("{path:?}"))?
            }
            None => self.preset.clone(),
        };
        let fitted = measured::read(&self.calibrate)?;
        let networks: Vec<_> =
            fitted.iter().chain(compared).filter_map(|it| it.run.network.as_ref()).collect();
        if let Some(network) = networks.first() {
            ensure!(
                networks.iter().all(|other| other == network),
                "the results are of several kinds of network; give those of one"
            );
            cluster.set(Key::Network, network)?;
        }
        self.flags.apply(&mut cluster)?;
        if !fitted.is_empty() {
            cluster = calibrate(&cluster, fitted.iter().map(|it| &it.measurement))?;
            self.flags.apply(&mut cluster)?;
        }
        Ok(cluster)
    }
}

/// A flag for each key.
struct Flags(Vec<(Key, String)>);

impl Flags {
    fn apply(&self, cluster: &mut Cluster) -> unisono::Result<()> {
        self.0.iter().try_for_each(|(key, value)| cluster.set(*key, value))
    }
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        command.args(Key::ALL.iter().map(|&key| {
            let name: &str = key.into();
            let check = move |typed: &str| Cluster::default().set(key, typed).map(|()| typed.to_owned());
            let flag = Arg::new(name).long(name.replace('_', "-")).value_name("VALUE").help(key.help());
            flag.allow_negative_numbers(true).value_parser(check)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |&key: &Key| Some((key, matches.get_one::<String>(key.into())?.clone()));
        Ok(Self(Key::ALL.iter().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|Self(later)| self.0.extend(later))
    }
}
