//! Reading and revising the text of a profile.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unisono::profile::{Entry, Parameter, Profile, Revision, Sizes, TeamShape};
use unisono::{Kind, Network, Question, Settings};

const PAIR: TeamShape = TeamShape { ranks: 2, nodes: 1, network: None, is_crowded: false };

fn parse(text: &str) -> Profile {
    Profile::parse("p", text).unwrap()
}

/// The route of an allreduce on two ranks, if a rule names one.
fn rule_for(profile: &Profile, bytes: u64) -> Option<String> {
    let (kind, network) = (Kind::Allreduce, Network::Tcp);
    let question =
        Question { kind, ranks: 2, nodes: 1, network, cores: 2, bytes, ordered: false, rounds_once: false };
    profile.explain(&Settings::default(), &question, None).rule.map(|rule| rule.route.to_string())
}

fn measured(shape: TeamShape, sizes: Sizes, route: &str) -> Revision {
    let entry = Entry::Route { kind: Kind::Allreduce, sizes, route: route.parse().unwrap() };
    Revision {
        calls: vec![(Kind::Allreduce, Sizes::default())],
        entries: vec![(entry, 1.25)],
        ..Revision::empty(shape)
    }
}

#[test]
fn it_is_read_as_people_save_and_type_it() {
    for text in [
        "format = 1\n[ranks 2]\nfragment = 8KiB\nallreduce 4KiB..1MiB double-tree\n",
        "\u{feff}Format=1\r\n\r\n[ RANKS = 1-4 ] # few\r\n\tFragment = \"8 KB\"\r\n AllReduce\t4 k .. 1048576 Double_Tree",
    ] {
        let profile = parse(text);
        assert_eq!(profile.parameters(PAIR).collect::<Vec<_>>(), [Parameter::Fragment(8192)]);
        let is_covered =
            [4095, 4096, (1 << 20) - 1, 1 << 20].map(|bytes| rule_for(&profile, bytes).is_some());
        assert_eq!(is_covered, [false, true, true, false]);
    }
}

#[test]
fn each_kind_of_damage_names_its_line_and_cause() {
    for (damage, cause) in [
        ("alreduce ring", "did you mean \"allreduce\""),
        ("allreduce", "neither a rule"),
        ("allreduce 4k..", "ends without a route"),
        ("allreduce 4k ring", "not a range"),
        ("allreduce 100k.. ring", "write 64 KiB"),
        ("allreduce 4k..4k ring", "is empty"),
        ("allreduce bruck", "not a route for allreduce"),
        ("barrier 4k.. direct", "has no buffers"),
        ("alltoallv 4k.. direct", "no rank knows"),
        ("fragment = 1M", "one of 4KiB"),
        ("fragmnet = 8k", "did you mean \"fragment\""),
        ("[ranks 2", "ends with ]"),
        ("[ranks 8-4]", "from 8 to"),
        ("[ranks 2, tcp]", "needs nodes"),
        ("format = 1", "twice"),
    ] {
        let error =
            Profile::parse("p", &format!("format = 1\n# a comment\n{damage}")).unwrap_err().to_string();
        assert!(error.starts_with("profile p, line 3: ") && error.contains(cause), "{error}");
    }
    for (text, cause) in [("", "starts with `format = 1`"), ("format = 2\nnew = 1", "a later Unisono")] {
        assert!(Profile::parse("p", text).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_revision_replaces_only_what_was_measured_for_its_teams() {
    let old = "format = 1\n\n# Mine.\n[ranks 2]\nallreduce ..1k ring # measured 1.10x\nbarrier direct # measured 1.05x\n\
               allreduce 1M.. halving\n[ranks 4]\nallreduce ring # measured 1.30x\n";
    let revised =
        parse(old).revised(&measured(PAIR, Sizes { from: Some(1024), below: None }, "split")).unwrap();
    let routes = [8, 1024, 1 << 20].map(|bytes| rule_for(&revised, bytes));
    assert_eq!(routes, [None, Some("split".into()), Some("halving".into())]);
    let lost: Vec<_> = old.lines().filter(|line| !revised.text().lines().any(|kept| kept == *line)).collect();
    assert_eq!(lost, ["allreduce ..1k ring # measured 1.10x"]);

    let added = revised.revised(&measured(TeamShape { ranks: 3, ..PAIR }, Sizes::default(), "ring")).unwrap();
    assert!(added.text().starts_with("format = 1\n\n[ranks 3]\nallreduce"), "{}", added.text());
    assert!(added.text().ends_with(&revised.text()["format = 1\n".len()..]), "{}", added.text());
}

#[test]
fn a_revision_of_some_sizes_and_parameters_spares_the_others() {
    let old = "format = 1\n[ranks 2]\nfragment = 8k # measured 1.1x\nuncached_min = 2M # measured 1.2x\n\
               allreduce ..32M ring # measured 1.3x\nallreduce 64M.. halving # measured 1.4x\n";
    let calls = ["1k..2k", "2k..4k", "16M.."].map(|sizes| (Kind::Allreduce, sizes.parse::<Sizes>().unwrap()));
    let revision = Revision {
        calls: calls.into(),
        parameters: vec![Parameter::Fragment(4096)],
        ..measured(PAIR, "2k..4k".parse().unwrap(), "split")
    };
    let revised = parse(old).revised(&revision).unwrap();
    let routes = [512, 1024, 2048, 4096, 16 << 20, 64 << 20]
        .map(|bytes| rule_for(&revised, bytes).unwrap_or_default());
    assert_eq!(routes, ["ring", "", "split", "ring", "", "halving"]);
    assert_eq!(revised.text().matches("# measured 1.3x").count(), 2);
    assert_eq!(revised.parameters(PAIR).collect::<Vec<_>>(), [Parameter::UncachedMin(2 << 20)]);
}

#[test]
fn a_persons_line_overrules_a_measured_one_wherever_it_stands() {
    let old =
        "format = 1\nfragment = 8k\nallreduce 64M.. halving\n[ranks 2]\nfragment = 4k # measured 1.1x\n";
    let revised = parse(old).revised(&measured(PAIR, "8M..".parse().unwrap(), "ring")).unwrap();
    assert_eq!([8 << 20, 64 << 20].map(|bytes| rule_for(&revised, bytes).unwrap()), ["ring", "halving"]);
    assert_eq!(revised.parameters(PAIR).last(), Some(Parameter::Fragment(8192)));

    // So the mark is part of what ranks agree on, and no other comment is.
    let [marked, remarked, bare] = ["# measured 1.1x", "# measured anew\n\n# measured", "# mine"]
        .map(|comment| parse(&format!("format = 1\nallreduce ring {comment}\nbarrier direct")).digest());
    assert!(marked == remarked && marked != bare);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn what_is_written_reads_back(from in 0..40_u32, width in 1..20_u32, bytes in 0..1_u64 << 44) {
        let (from, below) = (1 << from, 1 << (from + width));
        let revision = measured(PAIR, Sizes { from: Some(from), below: Some(below) }, "knomial:8");
        let profile = Profile::for_this_machine("p".into()).revised(&revision).unwrap();
        prop_assert!(profile.check_hardware().is_ok());
        prop_assert_eq!(rule_for(&profile, bytes).is_some(), (from..below).contains(&bytes));
        prop_assert_eq!(profile.revised(&revision).unwrap(), profile);
    }

    #[test]
    fn a_scrambled_file_is_read_or_names_a_line(at in 0..600_usize, len in 0..20_usize, noise in "[ -~\n]{0,6}") {
        let mut text = include_str!("format-1").to_owned();
        text.replace_range(at..at + len, &noise);
        if let Err(error) = Profile::parse("p", &text) {
            prop_assert!(error.to_string().starts_with("profile p, line "));
        }
    }
}
