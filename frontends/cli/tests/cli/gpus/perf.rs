use serde_json::Value;
use unisono::Kind;

use super::OnStandins;
use crate::support::{Ended, Finish, on_nodes, perf, squeezed};

fn route(row: &Value) -> &str {
    row["route"].as_str().unwrap()
}

#[test]
fn every_collective_is_checked_on_gpus() {
    for options in ["--sizes 0,12,5k", "--sizes 5k --in-place", "--sizes 5k --route staged"] {
        let document = perf(&format!("all -n 3 --memory cuda {options}")).on_standins("GPUS=2").json();
        assert!(document["gpus"] == 2 && document["gpu"] == "Stand-in GPU");
        let rows = document["results"].as_array().unwrap();
        for kind in Kind::ALL.iter().filter(|kind| kind.moves_data()) {
            let row = rows.iter().rfind(|row| row["collective"] == kind.to_string()).unwrap();
            let is_staged = route(row).starts_with("staged/");
            assert!(row["checked"] == true && is_staged == options.contains("staged"), "{row}");
            assert_eq!(row["memory"], "cuda");
        }
    }
}

#[test]
fn table_and_csv_name_the_gpus_and_the_route() {
    let run = |format| {
        let words = format!("--memory GPU --sizes 4k --route Two_Shot --format {format}");
        perf(&words).on_standins("").succeed().stdout
    };
    let lines = squeezed(&run("table"));
    assert!(lines[0].ends_with(", cuda memory on 2 GPUs (Stand-in GPU)"), "{lines:#?}");
    assert!(lines.last().unwrap().ends_with(" two-shot cuda:ipc yes"), "{lines:#?}");
    let csv = run("csv");
    assert!([",cuda,", ",2,Stand-in GPU,", ",two-shot,"].iter().all(|cells| csv.contains(cells)), "{csv}");
}

#[test]
fn nccl_and_the_switch_are_named_with_their_mechanisms() {
    let row = &perf("--memory cuda --sizes 4k --route multimem").on_standins("").rows()[0];
    assert!(route(row) == "multimem" && row["mechanism"] == "cuda:multicast", "{row}");
    let row = &perf("--memory cuda --sizes 4k --route nccl").on_standins("").rows()[0];
    assert!(route(row) == "nccl" && row["mechanism"] == "cuda:nccl", "{row}");
}

#[test]
fn a_host_route_is_staged_and_may_be_typed_as_it_is_shown() {
    for name in ["ring", "staged/ring"] {
        let rows = perf(&format!("--memory cuda --sizes 1k --route {name}")).on_standins("").rows();
        assert_eq!(route(&rows[0]), "staged/ring");
    }
}

#[test]
fn the_route_column_shows_a_fallback() {
    let words = "scan --memory cuda --sizes 1k";
    for knobs in ["DRIVER_VERSION=11080", "LACKS=ipc", "LACKS=peer", "LACKS=memops"] {
        let row = &perf(words).on_standins(knobs).rows()[0];
        assert!(route(row).starts_with("staged/") && row["checked"] == true, "{knobs}: {row}");
    }
}

#[test]
fn each_node_starts_at_its_first_gpu() {
    let nodes = ["UNISONO_NODE=a", "UNISONO_NODE=b", "UNISONO_NODE=a", "UNISONO_NODE=b"];
    let words = "perf --time 0 --memory cuda --sizes 16k --route gpu-rails";
    let document = on_nodes(&nodes, words).on_standins("GPUS=2").json();
    let row = &document["results"][0];
    assert!(
        document["gpus"] == 4 && route(row) == "gpu-rails" && row["mechanism"] == "tcp:stream",
        "{document}"
    );
}

#[test]
fn all_skips_what_a_gpu_route_cannot_serve() {
    let document = perf("all --memory cuda --sizes 64 --route two-shot").on_standins("").json();
    let rows = document["results"].as_array().unwrap();
    assert!(rows.len() == 3 && rows.iter().all(|row| route(row) == "two-shot"), "{document}");
    assert_eq!(document["skipped"].as_array().unwrap().len(), Kind::ALL.len() - 3);
}

#[test]
fn trouble_is_one_line_before_any_rank_starts() {
    for (options, knobs, complaint) in [
        ("", "GPUS=0", "cannot find a GPU"),
        ("", "DRIVER_VERSION=10020", "the driver is for CUDA 10.2"),
        ("--sizes 1M", "GPUS=1 GPU_BYTES=3000000", "needs 4.00 MiB for 2 ranks on GPU 0"),
        ("--route gpu-rails", "", "the team is on one node"),
        ("--route one-shot --type long_double", "", "a GPU has no sum of long_double"),
        ("barrier --route one-shot", "", "barrier has no buffers"),
    ] {
        perf(&format!("--memory cuda {options}")).on_standins(knobs).fail_with(complaint);
    }
}

#[test]
fn trouble_on_one_rank_is_reported_once() {
    for (knob, complaint) in [
        ("STANDIN_GPUS=0", "on rank 1: cannot find a GPU"),
        ("STANDIN_BREAKS=gpu1", "on rank 1: GPU 1: cannot call"),
        ("STANDIN_GPU_BYTES=1000", "on GPU 1 of rank 1, and 1000 B is available"),
        // The buffers alone would fit, but not with their padding.
        ("STANDIN_GPU_BYTES=8192", "allreduce of 4 KiB on rank 1: 12288 bytes on GPU 1"),
    ] {
        let words = "perf --time 0 --memory cuda --sizes 4k";
        let Ended { code, stderr, .. } = on_nodes(&[":", knob, ":"], words).on_standins("").end();
        let lines: Vec<_> = stderr.lines().filter(|line| !line.contains("exited with status 1")).collect();
        assert!(
            code == Some(1) && matches!(lines[..], [only] if only.contains(complaint)),
            "{knob}: {stderr}"
        );
    }
}

#[test]
fn a_forced_route_that_the_hardware_lacks_is_an_error() {
    let ended = perf("--memory cuda --sizes 1k --route one-shot").on_standins("LACKS=ipc").end();
    assert!(ended.code == Some(1) && ended.stderr.contains("one-shot cannot serve"), "{ended:?}");
}

#[test]
fn one_sweep_has_host_and_gpu_memory_and_skips_the_routes_that_the_hardware_lacks() {
    let words = "--memory host,cuda --sizes 1k --route all --mode persistent";
    let document = perf(words).on_standins("LACKS=ipc").json();
    let rows = document["results"].as_array().unwrap();
    let ran = |memory: &str, name: &str| rows.iter().any(|row| row["memory"] == memory && route(row) == name);
    assert!(ran("host", "ring") && ran("cuda", "nccl") && !ran("cuda", "one-shot"), "{document}");
    assert!(
        document["skipped"].to_string().contains("one-shot cannot serve") && document["complete"] == true
    );
}
