//! The lists of a sweep.

use std::collections::BTreeSet;

use serde_json::Value;
use unisono::Kind;

use crate::support::{Finish, on_nodes, perf, squeezed, unisono};

/// These fields of each row, with spaces between them.
fn listed(rows: &[Value], fields: &str) -> Vec<String> {
    let words = |row: &Value| Vec::from_iter(fields.split(' ').map(|field| row[field].to_string())).join(" ");
    rows.iter().map(|row| words(row).replace('"', "")).collect()
}

#[test]
fn lists_combine_where_they_bear_on_a_collective() {
    let document =
        perf("barrier,bcast,reduce --sizes 64 --type f32,i8,F32 --op sum,bxor --memory host,shared").json();
    let [results, skipped] = ["results", "skipped"].map(|name| document[name].as_array().unwrap());
    assert_eq!(
        listed(results, "collective type op memory").join(", "),
        "barrier null null host, broadcast f32 null host, broadcast f32 null shared, broadcast i8 null host, \
         broadcast i8 null shared, reduce f32 sum host, reduce f32 sum shared, reduce i8 sum host, \
         reduce i8 bxor host, reduce i8 sum shared, reduce i8 bxor shared"
    );
    assert_eq!(listed(skipped, "case reason")[0], "reduce, f32, bxor --op bxor is not defined on --type f32");
    assert!(document["complete"] == true && document["planned"] == results.len(), "{document}");
}

#[test]
fn all_routes_are_those_that_serve_and_each_is_the_one_that_ran() {
    let rows = perf("allreduce -n 3 --sizes 4k --type f32,bf16 --route all").rows();
    let routes = |scalar: &str| {
        let forced = rows.iter().filter(|row| row["type"] == scalar && !row["forced_route"].is_null());
        let ran = forced.inspect(|row| assert_eq!(row["route"], row["forced_route"]));
        BTreeSet::from_iter(ran.map(|row| row["route"].as_str().unwrap()))
    };
    assert!(routes("f32").is_superset(&["direct", "split", "ring", "halving", "double-tree"].into()));
    assert!(routes("bf16").contains("direct") && !routes("bf16").contains("ring"), "a ring rounds twice");
    assert_eq!(rows.iter().filter(|row| row["forced_route"].is_null()).count(), 2, "the selector's choice");
}

#[test]
fn a_route_that_only_the_job_finds_missing_is_skipped() {
    let mut job =
        on_nodes(&["UNISONO_NODE=a", "UNISONO_NODE=b"], "perf --time 0 --sizes 8,16 --route sharp,ring");
    let document = job.json();
    assert_eq!(listed(document["results"].as_array().unwrap(), "route bytes"), ["ring 8", "ring 16"]);
    let [skipped] = &document["skipped"].as_array().unwrap()[..] else { panic!("{document}") };
    assert!(
        skipped["reason"].as_str().unwrap().contains("sharp cannot serve") && document["complete"] == true
    );
}

#[test]
fn teams_of_every_shape_run_at_once_and_are_checked() {
    let nodes = ["a", "a", "b", "b", "b"].map(|name| format!("UNISONO_NODE={name}"));
    let words = "perf gatherv --time 0 --sizes 1k --team reversed,first:3,blocks:2,stride:2,nodes,leaders,rails,first:6";
    let document = on_nodes(&nodes.each_ref().map(String::as_str), words).json();
    let [results, skipped] = ["results", "skipped"].map(|name| document[name].as_array().unwrap());
    assert_eq!(
        listed(results, "team teams team_ranks mechanism checked"),
        [
            "reversed 1 5 tcp:stream true",
            "first:3 1 3 tcp:stream true",
            "blocks:2 2 2 shm:ring true",
            "stride:2 2 2 tcp:stream true",
            "nodes 2 2 shm:ring true",
            "leaders 1 2 tcp:stream true",
            "rails 2 2 tcp:stream true"
        ]
    );
    assert_eq!(skipped[0]["reason"], "--team first:6 needs more ranks than the job's 5");
}

#[test]
fn every_collective_is_checked_in_every_manner() {
    let words =
        "all -n 3 --sizes 12k --mode non-blocking,persistent --in-place=no,yes --data fresh --offset 1";
    let rows = perf(words).rows();
    let with_data: Vec<_> = rows.iter().filter(|row| row["bytes"] != 0).cloned().collect();
    let manners = ["non-blocking false", "non-blocking true", "persistent false", "persistent true"];
    let kinds = Kind::ALL.iter().filter(|kind| kind.moves_data());
    let expected = kinds.flat_map(|kind| manners.map(|manner| format!("{kind} {manner} fresh 1 1 true")));
    let found = listed(&with_data, "collective mode in_place data offset calls_per_sample checked");
    assert_eq!(found, Vec::from_iter(expected));
    assert_eq!(rows.len() - with_data.len(), 3 * 2, "barrier, fanin and fanout have only modes");
}

#[test]
fn overlap_is_measured_with_and_without_the_progress_thread() {
    let rows = perf("--sizes 256k --overlap").rows();
    assert_eq!(
        listed(&rows, "mode progress_thread checked"),
        ["non-blocking false true", "non-blocking true true"]
    );
    for row in rows {
        let [alone, work, both, percent] = ["median_us", "compute_us", "overlapped_us", "overlap_percent"]
            .map(|it| row[it].as_f64().unwrap());
        let hidden = ((alone + work - both) / alone.min(work)).clamp(0.0, 1.0);
        assert!(work > 0.0 && (percent - 100.0 * hidden).abs() < 1e-6, "{row}");
    }
}

#[test]
fn the_table_has_a_heading_for_each_case_and_pass() {
    let lines =
        squeezed(&perf("--sizes 8,16 --route ring --team world,blocks:1 --repeat 2").succeed().stdout);
    let case = "allreduce, f32, sum, route ring";
    let expected = [1, 2].map(|pass| {
        ["", ", team blocks:1 (2 teams of 1 rank)"].map(|team| format!("{case}{team}, pass {pass} of 2"))
    });
    assert_eq!(Vec::from_iter(lines.into_iter().filter(|line| line.starts_with(case))), expected.concat());
}

#[test]
fn a_dry_run_lists_the_plan() {
    let lines =
        squeezed(&unisono("perf allreduce alltoall --route ring --time 1s --dry-run").succeed().stdout);
    assert_eq!(lines[0], "allreduce, f32, sum, route ring 22 sizes from 8 B to 16 MiB");
    assert!(lines[1].starts_with("alltoall, f32, route ring skipped: "), "{lines:#?}");
    assert_eq!(lines[3], "22 results, which are timed for about 22 seconds.");
}
