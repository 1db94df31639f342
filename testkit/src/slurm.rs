//! A Slurm cluster of one node, in a temporary directory and a network of its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{self, Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::launchers::{launcher, leave_the_network};
use crate::transcript::Transcript;
use crate::{command, die_with_this_thread, output_of};

/// `@` stands for the directory, and `^` for the host's name.
const CONFIGURATION: &str = "\
ClusterName=test
SlurmctldHost=^(127.0.0.1)
SlurmUser=root
AuthInfo=socket=@/munge.socket
StateSaveLocation=@/state
SlurmdSpoolDir=@/spool
SlurmctldPidFile=@/slurmctld.pid
SlurmdPidFile=@/slurmd.pid
TmpFS=@
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
NodeName=^ NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES OverSubscribe=FORCE
";

pub struct Cluster {
    directory: PathBuf,
    daemons: Vec<Child>,
}

impl Cluster {
    pub fn start() -> Self {
        assert!(leave_the_network(), "Slurm is started only in a network namespace, which needs root");
        // Slurm resolves no address unless the node has one besides 127.0.0.1.
        output_of(&mut command("ip address add 127.0.0.2/8 dev lo"));
        let directory = env::temp_dir().join(format!("unisono-{}-slurm", process::id()));
        fs::create_dir_all(directory.join("spool")).unwrap();
        let mut cluster = Self { directory, daemons: Vec::new() };
        fs::write(cluster.directory.join("slurm.conf"), cluster.fill_in(CONFIGURATION)).unwrap();

        output_of(&mut cluster.command("/usr/sbin/mungekey --create --keyfile=@/munge.key"));
        cluster.start_daemon(
            "/usr/sbin/munged --foreground --force --key-file=@/munge.key --socket=@/munge.socket \
             --pid-file=@/munge.pid --seed-file=@/munge.seed",
        );
        cluster.wait_for("munge --no-input --socket=@/munge.socket", "MUNGE:");
        cluster.start_daemon("/usr/sbin/slurmctld -D");
        cluster.start_daemon("/usr/sbin/slurmd -D");
        cluster.wait_for("sinfo --noheader --format=%T", "idle\n");
        cluster
    }

    pub fn srun(&self, options: &str) -> Command {
        let mut command = launcher("srun", options);
        command.env("SLURM_CONF", self.directory.join("slurm.conf"));
        command
    }

    fn fill_in(&self, text: &str) -> String {
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        text.replace('^', host.split(['.', '\n']).next().unwrap())
            .replace('@', self.directory.to_str().unwrap())
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ').map(|word| self.fill_in(word));
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env("SLURM_CONF", self.directory.join("slurm.conf"));
        command
    }

    fn start_daemon(&mut self, line: &str) {
        let log = || File::options().create(true).append(true).open(self.directory.join("log")).unwrap();
        let daemon =
            die_with_this_thread(&mut self.command(line)).stdout(log()).stderr(log()).spawn().unwrap();
        self.daemons.push(daemon);
    }

    fn wait_for(&self, line: &str, answer: &str) {
        let start = Instant::now();
        while !Transcript::of(&mut self.command(line)).stdout.starts_with(answer) {
            assert!(start.elapsed() < Duration::from_secs(60), "`{line}` never answered {answer:?}");
            thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for daemon in self.daemons.iter_mut().rev() {
            // SAFETY: it takes no pointer, and the daemon has not been waited for, so the id is still its own.
            unsafe { libc::kill(daemon.id() as libc::pid_t, libc::SIGTERM) };
            daemon.wait().ok();
        }
        if thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.directory.join("log")).unwrap_or_default());
        }
        fs::remove_dir_all(&self.directory).ok();
    }
}
