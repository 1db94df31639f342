use unisono::text::show_bytes;

use crate::support::{Finish, perf, squeezed, unisono};

/// The rows under "Routes taken".
pub fn routes_taken(text: &str) -> Vec<String> {
    let rows = squeezed(text).into_iter().skip_while(|line| line != "Routes taken").skip(2);
    rows.take_while(|line| !line.is_empty()).collect()
}

#[test]
fn it_names_the_route_that_perf_takes() {
    for row in perf("all -n 5 --sizes 40,80k,640k").rows() {
        let (collective, bytes) = (row["collective"].as_str().unwrap(), row["bytes"].as_u64().unwrap());
        let text = unisono(&format!("explain {collective} -n 5 --sizes {bytes}")).succeed().stdout;
        let taken = format!("{} {} ", show_bytes(bytes), row["route"].as_str().unwrap());
        assert!(format!("{} ", routes_taken(&text)[0]).starts_with(&taken), "{row}\n{text}");
    }
}

#[test]
fn the_cheapest_modelled_route_is_marked() {
    let text = unisono("explain allreduce -n 64 --cores 64 --sizes 1M").succeed().stdout;
    let costs = text.lines().skip_while(|line| !line.starts_with("Modelled")).skip(2);
    let costs = costs.map_while(|line| line.split_whitespace().nth(1));
    let cost = |cell: &&str| cell.trim_start_matches('*').parse::<f64>().unwrap();
    assert!(costs.min_by(|one, other| cost(one).total_cmp(&cost(other))).unwrap().starts_with('*'), "{text}");
}

#[test]
fn routes_that_decline_give_their_reason() {
    let text = unisono("explain allreduce -n 4 --non-commutative").succeed().stdout;
    assert!(text.contains("the operation does not commute\n  ring\n"), "{text}");
}

#[test]
fn the_effect_of_each_setting_is_shown_beside_the_route() {
    let words = "explain allreduce -n 2 --sizes 8:32";
    let text = unisono(words).env("UNISONO_ROUTE", "ring").succeed().stdout;
    assert!(text.contains("without UNISONO_ROUTE") && text.contains("with UNISONO_REPRODUCIBLE=1"), "{text}");
    assert_eq!(routes_taken(&text), ["8 B to 32 B ring direct none"]);
}

#[test]
fn a_forced_route_that_cannot_serve_is_a_failure() {
    let ended = unisono("explain allreduce -n 2").env("UNISONO_ROUTE", "bruck").end();
    assert!(ended.code == Some(1) && ended.stderr.contains("bruck cannot serve"), "{ended:?}");
}

#[test]
fn nodes_bring_hierarchies_on_a_network_that_is_said_to_be_modelled() {
    let text = unisono("explain allreduce -n 512 --nodes 16 --network tcp --sizes 8,16M").succeed().stdout;
    assert!(text.starts_with("allreduce of f32 on 512 ranks and 16 nodes of 32 cores\n"), "{text}");
    let routes = routes_taken(&text);
    assert!(routes[0].starts_with("8 B leaders/") && routes[1].starts_with("16 MiB rails/"), "{text}");
    assert!(text.contains("The network is modelled, not measured: 8 us latency"), "{text}");
}

#[test]
fn half_floats_need_a_single_pass_only_on_one_node_or_if_reproducible() {
    let route = |nodes| {
        let words = format!("explain allreduce -n 512 --nodes {nodes} --cores 512 --type bf16 --sizes 8");
        routes_taken(&unisono(&words).succeed().stdout).remove(0)
    };
    assert_eq!(route(1), "8 B direct direct");
    assert_eq!(route(16), "8 B leaders/direct direct");
}

#[test]
fn a_cluster_that_cannot_be_is_refused() {
    let cases = [
        ("--nodes 5", "4 ranks cannot fill 5 nodes"),
        ("--nodes 2 --network rmda", "rdma"),
        ("--network tcp", "--nodes"),
    ];
    for (options, advice) in cases {
        let ended = unisono(&format!("explain barrier -n 4 {options}")).end();
        assert!(ended.code != Some(0) && ended.stderr.contains(advice), "{ended:?}");
    }
}

#[test]
fn offloads_compete_on_a_slow_link_and_say_why_they_decline() {
    let explain = |words: &str, aggregator: &str| {
        let mut command = unisono(&format!("explain {words} -n 8 --nodes 8 --network tcp --sizes 4M"));
        command.env("UNISONO_LINK_RATE", "200Mbit").env("UNISONO_AGGREGATOR", aggregator).succeed().stdout
    };
    for (words, aggregator, taken, reason) in [
        ("bcast", "none", "multicast", "it is not an algorithm for this collective"),
        ("allreduce", "dpu", "aggregate", "it needs RC connections, on NICs that have atomics\n  atomics"),
        ("allreduce", "none", "ring", "start one with `unisono aggregate`\n  aggregate"),
        ("allreduce --type long_double", "dpu", "ring", "it has no sum of long_double\n  aggregate"),
    ] {
        let text = explain(words, aggregator);
        assert!(
            routes_taken(&text)[0].starts_with(&format!("4 MiB {taken}")) && text.contains(reason),
            "{text}"
        );
    }
}
