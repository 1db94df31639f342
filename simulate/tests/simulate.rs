//! The simulator against sums done by hand, its short cuts against itself, and its descriptions.

use std::ops::RangeInclusive;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use unisono_algorithms::Algorithm;
use unisono_core::{Kind, Link, Op, Query, Scalar, Settings};
use unisono_simulate::{
    Call, Cluster, Effort, Key, Measurement, Method, PRESETS, Simulation, Survey, Timing,
};
use unisono_simulate::{calibrate, predict};

const MIB: u64 = 1 << 20;
/// A byte takes a nanosecond on the wire, and next to nothing in memory.
const PLAIN: &str = "rate = '1GB/s'\nlatency = '1us'\noverhead = '100ns'\nmemory_rate = '1000TB/s'\n";

fn cluster(keys: &str) -> Cluster {
    Cluster::parse(&format!("version = 1\n{keys}")).unwrap()
}

fn call(kind: Kind, ranks: u32, nodes: u32) -> Call {
    Call { kind, scalar: Scalar::I32, placement: Cluster::place(ranks, nodes).unwrap() }
}

fn time(cluster: &Cluster, call: &Call, route: Algorithm, bytes: u64, effort: Effort) -> Timing {
    Simulation::new(call, route, effort).times(cluster, &[bytes])[0]
}

#[test]
fn times_are_those_worked_out_by_hand() {
    use Kind::*;
    let (hop, long) = (1200.0, 16 * MIB);
    let wire = long as f64;
    let sums = [
        ("", Barrier, "direct", (2, 2), 0, hop),
        ("", Broadcast, "ring", (5, 5), 1000, 4.0 * (hop + 1000.0)),
        ("", Allreduce, "recursive:2", (8, 8), 1000, 3.0 * (hop + 1000.0)),
        ("gap = '1us'", Fanout, "direct", (5, 5), 0, hop + 4000.0),
        // Four nodes on each leaf, so only the last exchange passes three switches.
        ("radix = 8\nhop_latency = '500ns'", Barrier, "recursive:2", (16, 16), 0, 4.0 * hop + 2.0 * 1000.0),
        ("", Allreduce, "ring", (8, 8), long, 1.75 * wire),
        ("rails = 2", Allreduce, "ring", (8, 8), long, 1.75 * wire / 2.0),
        ("", Broadcast, "direct", (8, 8), long, 7.0 * wire),
        ("", Gather, "direct", (8, 8), long, 7.0 * wire),
        // Each of a node's two ranks sends to two far ones, through one port.
        ("", Alltoall, "direct", (4, 2), long, 4.0 * wire),
        ("", Allreduce, "rails/sharp", (16, 8), long, wire),
        ("aggregator_rate = '2GB/s'", Allreduce, "aggregate", (8, 8), long, 4.0 * wire),
        (
            "aggregator_rate = '2GB/s'\naggregator_fan_in = 4",
            Allreduce,
            "aggregate",
            (8, 8),
            long,
            2.0 * wire,
        ),
    ];
    for (keys, kind, route, (ranks, nodes), bytes, expected) in sums {
        let (cluster, call) = (cluster(&format!("{PLAIN}{keys}")), call(kind, ranks, nodes));
        let found = time(&cluster, &call, route.parse().unwrap(), bytes, Effort::EXACT).nanoseconds;
        assert!((found / expected - 1.0).abs() < 0.005, "{kind} on {route}, {keys}: {found}, not {expected}");
    }
}

/// The time with a short cut, over the exact one. None if the short cut does not apply.
fn ratio(preset: &str, call: &Call, route: Index, bytes: u64, effort: Effort) -> Option<f64> {
    let link = Link { latency_ns: 1.0, overhead_ns: 1.0, bytes_per_ns: 1.0, multicast: false, crowding: 1.0 };
    let (ranks, spread) = (call.placement.size(), call.placement.spread(link));
    let query = Query { kind: call.kind, ranks, bytes, ordered: false, single_pass: false, link, spread };
    let routes = Algorithm::candidates(&query).chain(Algorithm::offloaded(&query));
    let routes: Vec<_> = routes.filter(|route| route.serves(&query).is_ok()).collect();
    let cluster = Cluster::preset(preset).unwrap();
    let quick = time(&cluster, call, *route.get(&routes), bytes, effort);
    let exact = || time(&cluster, call, *route.get(&routes), bytes, Effort::EXACT).nanoseconds;
    (quick.method != Method::Exact).then(|| quick.nanoseconds / exact())
}

/// Nine in ten of the ratios are within `usual` of 1, and all within `bounds`.
fn assert_agreement(
    effort: Effort,
    sizes: RangeInclusive<u32>,
    cases: u32,
    usual: f64,
    bounds: RangeInclusive<f64>,
) {
    let kinds = prop_oneof![Just(Kind::Allreduce), select(Kind::ALL)];
    let shapes = (4..=16_u32, 1..=3_u32, select(&[0, 0, 0, 2][..]));
    let inputs = (select(PRESETS.map(|(name, _)| name).to_vec()), kinds, shapes, any::<Index>(), sizes);
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(cases)
    };
    let errors = std::cell::RefCell::new(Vec::new());
    proptest!(config, |((preset, kind, (nodes, each, more), route, power) in inputs)| {
        let call = call(kind, nodes * each + more, nodes);
        if let Some(ratio) = ratio(preset, &call, route, 1 << power, effort) {
            prop_assert!(bounds.contains(&ratio), "{ratio}");
            errors.borrow_mut().push((ratio - 1.0).abs());
        }
    });
    let mut errors = errors.into_inner();
    errors.sort_by(f64::total_cmp);
    assert!(errors.len() > cases as usize / 4 && errors[errors.len() * 9 / 10] <= usual, "{errors:?}");
}

#[test]
fn three_nodes_stand_for_all() {
    assert_agreement(Effort { ranks: 0, ..Effort::EXACT }, 2..=18, 1200, 0.2, 0.6..=1.4);
}

#[test]
fn two_fragments_stand_for_all() {
    assert_agreement(Effort { fragments: 0, ..Effort::EXACT }, 19..=22, 300, 0.2, 0.6..=1.4);
}

#[test]
fn the_selector_takes_the_offload_that_is_fastest_on_slow_links() {
    let slow = "network = 'tcp'\nrate = '200Mbit'\noffloads = 'all'\n";
    let choices = [
        ("", Kind::Broadcast, "multicast"),
        ("", Kind::Allreduce, "aggregate"),
        ("aggregator_rate = '400Mbit'", Kind::Allreduce, "ring"),
    ];
    for (keys, kind, route) in choices {
        let (cluster, call) = (&cluster(&format!("{slow}{keys}")), &call(kind, 8, 8));
        let survey = Survey { settings: &Settings::default(), cluster, call, op: Op::Sum, on_gpus: false };
        let point = survey.run(&[4 * MIB]).unwrap().remove(0);
        let (chosen, fastest) = (point.chosen(), point.fastest());
        assert_eq!(chosen.route, route);
        assert!(chosen.timing.nanoseconds < 1.1 * fastest.timing.nanoseconds, "{chosen:?}, {fastest:?}");
    }
}

#[test]
fn the_selector_takes_a_route_near_the_fastest_in_a_large_team() {
    let cluster = cluster("ranks_per_node = 8");
    for kind in [Kind::Allreduce, Kind::Reduce] {
        let (settings, call) = (&Settings::default(), &call(kind, 256, 32));
        let survey = Survey { settings, cluster: &cluster, call, op: Op::Sum, on_gpus: false };
        let point = survey.run(&[8 * MIB]).unwrap().remove(0);
        let (chosen, fastest) = (point.chosen(), point.fastest());
        assert!(chosen.timing.nanoseconds <= 1.15 * fastest.timing.nanoseconds, "{chosen:?} {fastest:?}");
    }
}

#[test]
fn a_fit_to_two_ranks_predicts_eight() {
    let truth = cluster("network = 'tcp'\nrate = '300Mbit'\nlatency = '40us'\noverhead = '9us'");
    let measure = |ranks, route: &str, bytes| {
        let nanoseconds =
            time(&truth, &call(Kind::Allreduce, ranks, ranks), route.parse().unwrap(), bytes, Effort::EXACT)
                .nanoseconds;
        (
            Measurement::new((Kind::Allreduce, Scalar::I32, route), (ranks, ranks), bytes, nanoseconds)
                .unwrap(),
            nanoseconds,
        )
    };
    let pairs = [8, 4096, MIB].map(|bytes| measure(2, "direct", bytes).0);
    let fitted = calibrate(&cluster("network = 'tcp'"), &pairs).unwrap();
    for (run, nanoseconds) in [measure(8, "ring", 4 * MIB), measure(8, "recursive:2", 8)] {
        let predicted = predict(&fitted, [&run])[0];
        assert!((predicted / nanoseconds - 1.0).abs() < 0.02, "{predicted}, not {nanoseconds}: {fitted:?}");
    }
    assert!(calibrate(&truth, &pairs[..1]).unwrap_err().to_string().contains("larger sizes"));
}

#[test]
fn a_description_reads_as_it_is_written() {
    for (name, _) in PRESETS {
        let written = Cluster::preset(name).unwrap().to_toml();
        assert_eq!(Cluster::parse(&written).unwrap().to_toml(), written);
    }
    let typed = "\u{feff}Version = 1\r\nRanks-Per-Node = '4'\r\nRATE = '12.5 GB/s'\r\noffloads = ['SHARP', 'Multicast']\r\n";
    let mut expected = cluster("ranks_per_node = 4\nrate = '100Gbit'");
    expected.set(Key::Offloads, "multicast,sharp").unwrap();
    assert_eq!(Cluster::parse(typed), Ok(expected));
}

#[test]
fn a_bad_description_is_refused_with_its_line() {
    let refusals = [
        ("version = 1\n\nlatancy = '1us'", "line 3: unknown key \"latancy\"; did you mean \"latency\""),
        ("version = 1\nlatency = 1500", "line 2: latency: \"1500\" is not a time"),
        ("version = 1\nrate = 100", "line 2: rate: \"100\" is not a rate"),
        ("version = 1\nrate = 100Gbit", "line 2: "),
        ("version = 1\nrails = 2\nRails = 1", "line 3: \"Rails\" is given twice"),
        ("version = 1\n[network]", "line 2: a description has no sections"),
        ("future = 1\nversion = 2", "line 2: this Unisono reads version 1"),
        ("", "no version"),
    ];
    for (source, words) in refusals {
        let error = Cluster::parse(source).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
