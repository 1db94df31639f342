//! The tiers that cross nodes: verbs on real NICs or in a virtual machine, and TCP and UDP in network namespaces.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::summary::skip;
use crate::{binaries, conda, debian};

const VM: &str = "hwtests/softroce-vm";
/// Marks the C libraries' tests that belong to the `rdma` tier.
pub const OVER_VERBS: &str = "over_verbs";

/// Runs each binary after the first two, and then those with a filter, even if one fails. Tests take turns,
/// since some break the network or count its packets.
const RUN_ALL: &str = r#"filter=$1 drop_in=$2 shmem=$3; shift 3
for binary; do "$binary" --ignored --test-threads=1 || failed=1; done
for binary in "$drop_in" "$shmem"; do "$binary" --ignored --test-threads=1 "$filter" || failed=1; done
[ -z "$failed" ]"#;

pub fn install_verbs(shell: &Shell) -> Result<()> {
    debian::ensure(shell, &["libibverbs-dev", "librdmacm-dev", "ibverbs-providers"])?;
    if !has_active_port(shell) {
        let packages = cmd!(shell, "{VM} --packages").read()?;
        debian::ensure(shell, &packages.split(' ').collect::<Vec<_>>())?;
        // It renews apt's lists.
        let _turn = debian::take_turn();
        cmd!(shell, "{VM} --prepare").run()?;
    }
    Ok(())
}

pub fn rdma(shell: &Shell) -> Result<()> {
    install_verbs(shell)?;
    let _prefix = shell.push_env("MPI_PREFIX", conda::MPI.ensure(shell)?);
    let names = [
        ["ucc", "shmem"].map(String::from).to_vec(),
        test_targets(shell, "unisono-verbs")?,
        vec!["rdma".into()],
    ];
    let binaries = binaries::build(shell, "test", &names.concat())?;
    let (drop_in, shmem) = (&binaries[0], &binaries[1]);
    let mut runner = Vec::new();
    if !has_active_port(shell) {
        // This builds the libraries, the C programs and the stand-ins, which would take minutes in the guest.
        let rehearsals = ["every_collective_runs_over_tcp", "a_mapped_handle_may", "gpus_over_tcp"];
        cmd!(shell, "{drop_in} --ignored {rehearsals...}").run()?;
        cmd!(shell, "{shmem} every_thread_level").run()?;
        // In the guest a backtrace takes ten seconds, and a round of remapping some milliseconds.
        runner = vec!["RUST_BACKTRACE=0", "STALE_PAGES_ROUNDS=1000", VM];
        // The offloads' tests give each rank a device, and the aggregator one more.
        let (devices, seconds) =
            if shell.var_os("TEST_THOROUGHLY").is_some() { ("9", "5400") } else { ("4", "1200") };
        runner.extend(["--devices", devices, "--timeout", seconds, "--"]);
    }
    Ok(cmd!(shell, "env {runner...} sh -c {RUN_ALL} sh {OVER_VERBS} {binaries...}").quiet().run()?)
}

pub fn install_tools(shell: &Shell) -> Result<()> {
    debian::ensure(shell, &["iproute2", "nftables"])
}

pub fn namespaces(shell: &Shell) -> Result<()> {
    install_tools(shell)?;
    let is_allowed = |user: &[&str]| cmd!(shell, "unshare --net {user...} true").quiet().output().is_ok();
    if !is_allowed(&[]) && !is_allowed(&["--map-root-user"]) {
        return Err(skip("network namespaces are refused; run it as root, or allow user namespaces".into()));
    }
    Ok(cmd!(shell, "cargo test --workspace --test namespaces -- --ignored").run()?)
}

fn has_active_port(shell: &Shell) -> bool {
    let search = "grep -qs 'ACTIVE$' /sys/class/infiniband/*/ports/*/state";
    cmd!(shell, "sh -c {search}").quiet().run().is_ok()
}

/// The names of a package's integration tests.
fn test_targets(shell: &Shell, package: &str) -> Result<Vec<String>> {
    let metadata = binaries::metadata(shell)?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let targets =
        packages.filter(|found| found["name"] == package).filter_map(|found| found["targets"].as_array());
    let tests = targets.flatten().filter(|target| target["kind"][0] == "test");
    Ok(tests.filter_map(|target| Some(target["name"].as_str()?.to_owned())).collect())
}
