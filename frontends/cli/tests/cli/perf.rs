pub mod saving;
mod sweeps;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use unisono::{Kind, Op, Scalar};

use crate::support::{BINARY, Finish, on_nodes, perf, squeezed, unisono};

fn kind_of(row: &Value) -> Kind {
    row["collective"].as_str().unwrap().parse().unwrap()
}

#[test]
fn every_collective_is_checked_at_three_ranks() {
    for options in ["", "--in-place", "--memory shared"] {
        let rows = perf(&format!("all -n 3 --sizes 0,12,1k,300k {options}")).rows();
        assert!(rows.iter().map(kind_of).collect::<BTreeSet<_>>().iter().eq(Kind::ALL));
        assert!(rows.iter().all(|row| row["checked"] == kind_of(row).moves_data()), "{options}");
    }
}

#[test]
fn every_operation_is_checked_on_every_type_that_has_it() {
    // The ranks of a scan reduce one, two and three operands.
    let rows = perf("scan -n 3 --sizes 2k --type all --op all").rows();
    let checked = rows.iter().filter(|row| row["checked"] == true);
    let pairs = Scalar::ALL.iter().flat_map(|&scalar| Op::ALL.iter().map(move |op| (scalar, op)));
    let defined = pairs.filter(|(scalar, op)| op.applies_to(*scalar));
    assert_eq!(
        Vec::from_iter(checked.map(|row| format!("{} {}", row["type"], row["op"]))),
        Vec::from_iter(defined.map(|(scalar, op)| format!("\"{scalar}\" \"{op}\"")))
    );
}

#[test]
fn one_rank_uses_no_mechanism() {
    let rows = perf("all -n 1 --sizes 1k").rows();
    assert!(rows.len() == Kind::ALL.len() && rows.iter().all(|row| row["mechanism"].is_null()));
}

#[test]
fn bandwidths_are_those_of_nccl_tests() {
    for row in perf("all -n 4 --sizes 4k").rows() {
        let number = |name: &str| row[name].as_f64().unwrap();
        let (bytes, factor) = match row["collective"].as_str().unwrap().trim_end_matches('v') {
            "barrier" | "fanin" | "fanout" => (0.0, 0.0),
            "allreduce" => (4096.0, 1.5),
            "broadcast" | "reduce" | "scan" | "exscan" => (4096.0, 1.0),
            _ => (4096.0, 0.75),
        };
        let algorithm = bytes / number("median_us") / 1e3;
        assert_eq!(number("bytes"), bytes);
        assert!((number("algbw_gb_s") - algorithm).abs() <= 1e-9 * algorithm, "{row}");
        assert!((number("busbw_gb_s") - algorithm * factor).abs() <= 1e-9 * algorithm, "{row}");
        assert!([0.0, number("min_us"), number("median_us"), number("p99_us")].is_sorted(), "{row}");
    }
}

#[test]
fn csv_rows_have_the_fields_of_json() {
    let document = perf("--sizes 8").json();
    let text = perf("--sizes 8:32 --format csv").env("UNISONO_TIMEOUT", "5min").succeed().stdout;
    let rows: Vec<BTreeMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!(rows.iter().map(|row| &row["bytes"]).collect::<Vec<_>>(), ["8", "16", "32"]);
    assert_eq!(
        [&rows[2]["format_version"], &rows[2]["settings"]],
        ["2", "UNISONO_TIMEOUT=5min UNISONO_PROFILE=none"]
    );
    assert_eq!(rows.iter().map(|row| &row["complete"]).collect::<Vec<_>>(), ["false", "false", "true"]);

    let fields = [&document, &document["results"][0]].map(|part| part.as_object().unwrap().keys());
    let fields = fields.into_iter().flatten().filter(|name| !["results", "skipped"].contains(&name.as_str()));
    assert_eq!(fields.collect::<BTreeSet<_>>(), rows[0].keys().collect());
}

#[test]
fn the_table_shows_the_forced_route_and_the_mechanism() {
    let ended = perf("--sizes 8,16k --route ring").env("UNISONO_SINGLE_COPY", "off").succeed();
    let [.., small, large] = &squeezed(&ended.stdout)[..] else { panic!("{ended:?}") };
    assert!(small.starts_with("8 B ") && small.ends_with(" ring shm:slots yes"), "{small}");
    assert!(large.starts_with("16 KiB ") && large.ends_with(" ring shm:ring yes"), "{large}");
    assert_eq!(ended.stderr, "", "progress is only for a terminal");
}

#[test]
fn shared_buffers_are_read_in_place() {
    assert_eq!(perf("bcast --sizes 4M --memory shared").rows()[0]["mechanism"], "shm:mapped");
}

#[test]
fn unchecked_rows_say_so() {
    assert_eq!(perf("--sizes 8 --no-check").rows()[0]["checked"], false);
}

#[test]
fn a_route_that_cannot_serve_is_an_error_with_its_reason() {
    perf("allreduce --route bruck").fail_with("not an algorithm for this collective");
    perf("allreduce --type bf16").env("UNISONO_ROUTE", "ring").fail_with("in one pass");
}

#[test]
fn all_skips_the_collectives_that_a_route_cannot_serve() {
    let document = perf("all --sizes 64 --route pairwise").json();
    let [results, skipped] = ["results", "skipped"].map(|name| document[name].as_array().unwrap());
    assert_eq!(results.iter().map(kind_of).collect::<Vec<_>>(), [Kind::Alltoall, Kind::Alltoallv]);
    assert_eq!(skipped.len(), Kind::ALL.len() - 2);
    assert!(skipped[0]["reason"].as_str().unwrap().contains("pairwise cannot serve"));
}

#[test]
fn each_rank_prints_its_statistics() {
    let stderr = perf("alltoall --sizes 8 --route bruck").env("UNISONO_STATS", "1").succeed().stderr;
    for rank in 0..2 {
        for fields in ["collective=alltoall route=bruck calls=", "transport=shm mechanism=slots"] {
            assert!(stderr.contains(&format!("unisono: stats: rank={rank} {fields}")), "{stderr}");
        }
    }
}

#[test]
fn it_joins_the_job_of_unisono_run() {
    let document = unisono("run -n 3 --").args([BINARY, "perf", "--sizes=8", "--time=0"]).json();
    assert_eq!(document["ranks"], 3);
}

const TWO_NODES: [&str; 4] = ["UNISONO_NODE=a", "UNISONO_NODE=a", "UNISONO_NODE=b", "UNISONO_NODE=b"];

#[test]
fn a_route_across_nodes_serves_a_job_that_has_some() {
    let document = on_nodes(&TWO_NODES, "perf --time 0 --sizes 8,64k --route leaders").json();
    assert!(document["nodes"] == 2 && document["network"] == "tcp" && document["hosts"] == 1, "{document}");
    for row in document["results"].as_array().unwrap() {
        assert!(row["route"].as_str().unwrap().starts_with("leaders"), "{row}");
        assert!(row["mechanism"] == "tcp:stream" && row["checked"] == true, "{row}");
    }

    let alone = unisono("run -n 4 --bind none --").args([BINARY, "perf", "--sizes=8", "--time=0"]).json();
    assert!(alone["nodes"] == 1 && alone["network"].is_null(), "{alone}");
    assert_eq!(document["cores"], alone["cores"], "nodes of one host share its cores");
    perf("-n 4 --route leaders").fail_with("leaders cannot serve");
}

#[test]
fn the_table_names_the_network_and_its_mechanism() {
    let lines = squeezed(&perf("--sizes 8,1M").env("UNISONO_TRANSPORTS", "tcp").succeed().stdout);
    assert!(lines[0].contains(", 2 nodes over tcp, "), "{lines:#?}");
    assert!(lines.iter().rev().take(2).all(|row| row.ends_with(" tcp:stream yes")), "{lines:#?}");
}

#[test]
fn each_rank_counts_its_registrations() {
    let stats = |options| perf(options).env("UNISONO_STATS", "1").succeed().stderr;
    assert!(stats("bcast --sizes 4M --memory shared").contains("rank=1 cache registrations="));
    assert!(!stats("bcast --sizes 8").contains(" cache "));
}

#[test]
fn it_refuses_to_be_one_rank_of_another_launcher() {
    perf("").env("OMPI_COMM_WORLD_SIZE", "2").fail_with("another launcher");
}
