//! Starts programs with `unisono run`. No traffic leaves the machine.

use std::path::Path;
use std::process::Command;

use testkit::launchers::launcher;
use testkit::ports;
use testkit::transcript::Transcript;
use unisono::settings::JOB_VARIABLE;

use crate::toolchain::{LAUNCHER, PREFIX, program};

/// Where a job's PEs are, and what joins them.
#[derive(Clone, Copy, Debug)]
pub struct Network {
    /// As `UNISONO_TRANSPORTS` takes them.
    pub transports: &'static str,
    /// A digit for each of nine PEs, which is its node.
    nodes: &'static str,
}

const ONE_NODE: &str = "000000000";
const A_NODE_EACH: &str = "012345678";
/// Uneven, not in order, and with near and far neighbours on a ring.
const MIXED_NODES: &str = "001120210";

impl Network {
    pub const SHM: Self = Self { transports: "shm", nodes: ONE_NODE };
    pub const TCP: Self = Self { transports: "tcp", nodes: A_NODE_EACH };
    pub const SHM_AND_TCP: Self = Self { transports: "shm,tcp", nodes: MIXED_NODES };
    /// Every PE is alone on its node, so the atomics are the NICs'.
    pub const RC: Self = Self { transports: "rc", nodes: A_NODE_EACH };
    pub const UD: Self = Self { transports: "ud", nodes: A_NODE_EACH };
    pub const SHM_AND_VERBS: Self = Self { transports: "shm,rc,ud", nodes: MIXED_NODES };

    /// The launcher, ready for settings of the caller's and a program.
    pub fn launcher(self, pes: usize) -> Command {
        let has_ports = self.transports.split(',').any(|name| matches!(name, "rc" | "ud"));
        let place = |(pe, node): (usize, char)| {
            let devices =
                if has_ports { ports::of_node(node.to_digit(10).unwrap(), 1) } else { String::new() };
            format!("{pe},*) UNISONO_NODE={node} UNISONO_DEVICES={devices};; ")
        };
        let places: String = self.nodes[..pes].chars().enumerate().map(place).collect();
        let script = format!(r#"set -a; case ${JOB_VARIABLE} in {places} esac; exec "$0" "$@""#);
        let mut command =
            launcher(PREFIX.join(LAUNCHER).to_str().unwrap(), &format!("run -n {pes} --bind none"));
        command.args(["--", "sh", "-c", &script]);
        command.env("UNISONO_TRANSPORTS", self.transports).env("TEST_NODES", self.nodes);
        // Their packets and additions would blur what the statistics prove.
        command.env("UNISONO_OFFLOADS", "none");
        with_settings(command)
    }

    pub fn run(self, pes: usize, binary: &Path) -> Transcript {
        Transcript::of(self.launcher(pes).arg(binary))
    }

    /// Runs one named test of `programs/suite`.
    pub fn scenario(self, pes: usize, name: &str) -> Transcript {
        scenario(&mut self.launcher(pes), name)
    }
}

/// Gives any launcher the settings that the programs count on.
pub fn with_settings(mut launcher: Command) -> Command {
    launcher.env("UNISONO_STATS", "1").env("SHMEM_SYMMETRIC_SIZE", "64M").env_remove("LD_LIBRARY_PATH");
    launcher
}

pub fn scenario(launcher: &mut Command, name: &str) -> Transcript {
    Transcript::of(launcher.arg(program("suite")).arg(name))
}
