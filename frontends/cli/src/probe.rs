//! `unisono probe`: what this machine offers, and why not the rest.

use std::collections::BTreeMap;
use std::env;

use anyhow::Result;
use serde::Serialize;
use sysinfo::{CpuRefreshKind, RefreshKind, System};
use unisono::settings::{Setting, TABLE};
use unisono_reduce::Isa;

use crate::output::{self, FORMAT_VERSION, print, table};
use crate::run::usable_cores;

#[derive(clap::Args)]
pub struct Arguments {
    /// How to print the findings
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

/// The build and the hardware.
#[derive(Serialize)]
pub struct Machine {
    pub version: &'static str,
    host: String,
    pub cpu: String,
    pub cores: u32,
    isa: String,
}

impl Machine {
    pub fn with_cores(cores: u32) -> Self {
        let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
        let brand = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());
        Self {
            version: env!("CARGO_PKG_VERSION"),
            host: System::host_name().unwrap_or_default(),
            cpu: brand.unwrap_or(env::consts::ARCH).to_owned(),
            cores,
            isa: Isa::best().to_string(),
        }
    }
}

#[derive(Serialize)]
struct Mechanism {
    transport: &'static str,
    mechanism: &'static str,
    usable: bool,
    /// What it is used for, or why it cannot be.
    detail: String,
}

#[derive(Serialize)]
struct Report {
    format_version: u32,
    #[serde(flatten)]
    machine: Machine,
    mechanisms: Vec<Mechanism>,
    settings: BTreeMap<&'static str, String>,
}

/// The value that the environment gives a setting. As in the library, a name may be in any letter case.
pub fn value_given(setting: &Setting) -> Option<String> {
    let (_, value) = env::vars_os().filter(|(name, _)| name.eq_ignore_ascii_case(setting.name)).last()?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let mut mechanisms = Vec::new();
    for (transport, findings) in unisono::probe(&unisono::settings_from_environment()?)? {
        mechanisms.extend(findings.into_iter().map(|finding| Mechanism {
            transport,
            mechanism: finding.mechanism,
            usable: finding.outcome.is_ok(),
            detail: finding.outcome.unwrap_or_else(|reason| reason.to_string()),
        }));
    }
    let in_force = |setting: &Setting| value_given(setting).unwrap_or_else(|| setting.default.to_owned());
    let settings = TABLE.iter().map(|setting| (setting.name, in_force(setting))).collect();
    let report = Report {
        format_version: FORMAT_VERSION,
        machine: Machine::with_cores(usable_cores()),
        mechanisms,
        settings,
    };
    match arguments.format {
        Format::Table => print_tables(&report),
        Format::Json => Ok(output::print_json(&report)?),
    }
}

fn print_tables(Report { machine, mechanisms, settings, .. }: &Report) -> Result<()> {
    let cores = machine.cores.to_string();
    let hardware =
        [["processor", &machine.cpu], ["usable cores", &cores], ["reduction kernels", &machine.isa]];
    print(format_args!("Unisono {} on {}\n{}", machine.version, machine.host, table(hardware).trim_fmt()))?;

    let mechanisms = mechanisms.iter().map(|Mechanism { transport, mechanism, usable, detail }| {
        let state = if *usable { "usable" } else { "unusable" };
        [format!("{transport}:{mechanism}"), state.to_owned(), detail.clone()]
    });
    print(format_args!("\nTransports\n{}", table(mechanisms).trim_fmt()))?;

    let settings = TABLE.iter().map(|setting| {
        let origin = if value_given(setting).is_some() { "set" } else { "default" };
        [setting.name, &settings[setting.name], origin]
    });
    Ok(print(format_args!("\nSettings\n{}", table(settings).trim_fmt()))?)
}
