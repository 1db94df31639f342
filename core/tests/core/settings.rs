use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use proptest::prelude::*;
use proptest::sample::select;
use unisono_core::settings::{JOB_VARIABLE, LogLevel, ProfileSource, SingleCopy, Statistics, TABLE};
use unisono_core::{Kind, Result, Settings};

use crate::{assert_refused, seeded};

/// A value other than the default for each setting.
const EXAMPLES: [(&str, &str); 31] = [
    ("UNISONO_TRANSPORTS", "shm,tcp"),
    ("UNISONO_ROUTE", "allreduce=ring,broadcast=knomial:4"),
    ("UNISONO_TIMEOUT", "500ms"),
    ("UNISONO_REPRODUCIBLE", "1"),
    ("UNISONO_STATS", "yes"),
    ("UNISONO_LOG", "info"),
    ("UNISONO_STALL_WARNING", "2min"),
    ("UNISONO_PROGRESS_THREAD", "on"),
    ("UNISONO_SINGLE_COPY", "cma"),
    ("UNISONO_SINGLE_COPY_MIN", "4k"),
    ("UNISONO_NODE", "left"),
    ("UNISONO_INTERFACE", "ib0"),
    ("UNISONO_TCP_PORTS", "40000-40999"),
    ("UNISONO_DEVICES", "mlx5_0,mlx5_2:1"),
    ("UNISONO_RAILS", "4"),
    ("UNISONO_GID_INDEX", "3"),
    ("UNISONO_MTU", "2k"),
    ("UNISONO_PKEY", "0x800a"),
    ("UNISONO_SERVICE_LEVEL", "5"),
    ("UNISONO_TRAFFIC_CLASS", "106"),
    ("UNISONO_RC_PEERS", "0"),
    ("UNISONO_RENDEZVOUS_MIN", "1m"),
    ("UNISONO_REGISTRATION_CACHE", "separate"),
    ("UNISONO_GPU_SCRATCH", "64k"),
    ("UNISONO_OFFLOADS", "atomics,multicast"),
    ("UNISONO_LINK_RATE", "2.5Gbit"),
    ("UNISONO_MULTICAST_GROUPS", "2"),
    ("UNISONO_AGGREGATOR", "dpu7:7477"),
    // Letter case matters in a path, so this has no letters.
    ("UNISONO_AGGREGATOR_KEY", "/1/2"),
    ("UNISONO_TRACE", "/3"),
    ("UNISONO_PROFILE", "/4"),
];

fn parse(variables: &[(&str, &str)]) -> Result<(Settings, Vec<String>)> {
    Settings::parse(variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())))
}

fn with(name: &str, value: &str) -> Settings {
    let (settings, warnings) = parse(&[(name, value)]).unwrap();
    assert_eq!(warnings, [""; 0]);
    settings
}

#[test]
fn each_variable_sets_its_field() {
    let (settings, _) = parse(&EXAMPLES).unwrap();
    assert_eq!(settings.transports.as_ref().unwrap(), &["shm", "tcp"]);
    assert_eq!(settings.route_for(Kind::Broadcast), Some("knomial:4"));
    assert_eq!(settings.timeout, Some(Duration::from_millis(500)));
    assert_eq!((settings.log, settings.stall_warning), (LogLevel::Info, Duration::from_secs(120)));
    assert_eq!((settings.single_copy, settings.single_copy_min), (SingleCopy::Cma, Some(4096)));
    assert_eq!(
        (&settings.tcp_ports, settings.mtu, settings.pkey),
        (&Some(40000..=40999), Some(2048), Some(0x800a))
    );
    let switches = |set: Settings| [set.reproducible, set.stats == Statistics::All, set.progress_thread];
    assert_eq!(switches(with("UNISONO_REPRODUCIBLE", "1")), [true, false, false]);
    assert_eq!(switches(with("UNISONO_STATS", "1")), [false, true, false]);
    assert_eq!(switches(with("UNISONO_PROGRESS_THREAD", "1")), [false, false, true]);
}

#[test]
fn letter_case_spaces_and_line_ends_change_nothing() {
    for (name, value) in EXAMPLES {
        let spaced = format!(" {}\t", value.replace(',', " , ").replace('=', " = "));
        for typed in [value.to_uppercase(), format!("{value}\r"), spaced] {
            assert_eq!(with(name, &typed), with(name, value), "{name}={typed:?}");
        }
        assert_eq!(with(&name.to_lowercase(), value), with(name, value));
        assert_ne!(with(name, value), Settings::default());
    }
}

#[test]
fn an_empty_value_restores_the_default() {
    for (name, value) in EXAMPLES {
        let mut settings = with(name, value);
        settings.set(name, " \r").unwrap();
        assert_eq!(settings, Settings::default(), "{name}");
    }
}

#[test]
fn a_timeout_of_zero_is_none() {
    assert_eq!(["0", "0s", "None"].map(|typed| with("UNISONO_TIMEOUT", typed).timeout), [None; 3]);
}

#[test]
fn a_switch_is_not_taken_for_the_name_of_a_file() {
    for off in ["off", "0", " No\r", "FALSE", "none"] {
        assert_eq!(with("UNISONO_TRACE", off).trace, None);
        assert_eq!(with("UNISONO_PROFILE", off).profile, ProfileSource::None);
    }
    for on in ["on", "1", "True"] {
        assert_refused(parse(&[("UNISONO_TRACE", on)]), "UNISONO_TRACE: name a file");
        assert_eq!(with("UNISONO_PROFILE", on).profile, ProfileSource::Auto);
    }
    assert_eq!(with("UNISONO_TRACE", "./off").trace, Some("./off".into()));
}

#[test]
fn a_later_route_wins_and_auto_lifts_an_earlier_one() {
    let settings = with("UNISONO_ROUTE", "scan=recursive,direct,bcast=ring,barrier=auto,");
    let routes = [Kind::Scan, Kind::Broadcast, Kind::Barrier].map(|kind| settings.route_for(kind));
    assert_eq!(routes, [Some("direct"), Some("ring"), None]);
}

#[test]
fn a_bad_value_names_its_variable_and_the_nearest_good_one() {
    assert_refused(
        parse(&[("UNISONO_LOG", "warning")]),
        r#"UNISONO_LOG: unknown level "warning"; did you mean "warn"?"#,
    );
    assert_refused(parse(&[("UNISONO_SINGLE_COPY", "xpemm")]), r#"did you mean "xpmem"?"#);
    assert_refused(parse(&[("UNISONO_ROUTE", "alreduce=ring")]), r#"did you mean "allreduce"?"#);
}

#[test]
fn a_list_of_only_commas_is_refused() {
    assert_refused(parse(&[("UNISONO_TRANSPORTS", ",")]), r#"UNISONO_TRANSPORTS: "," names nothing"#);
}

#[test]
fn other_variables_are_passed_over_in_silence() {
    let others = [("PATH", "/bin"), ("UNISON", "1"), (JOB_VARIABLE, "3")];
    assert_eq!(parse(&others), Ok((Settings::default(), vec![])));
}

#[test]
fn the_manual_shows_the_table() {
    const HEAD: &str = "| variable | default | meaning |\n|---|---|---|\n";
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/settings.md");
    let page = fs::read_to_string(&path).unwrap();
    let (before, rest) = page.split_once(HEAD).expect("the page has lost its table");
    let after: String = rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    let rows = TABLE.iter().map(|row| format!("| `{}` | `{}` | {} |\n", row.name, row.default, row.meaning));
    let current = format!("{before}{HEAD}{}{after}", rows.collect::<String>());
    match env::var_os("UPDATE_DOCS") {
        Some(_) => fs::write(path, current).unwrap(),
        None => assert!(
            page == current,
            "docs/settings.md is stale; run `UPDATE_DOCS=1 cargo test -p unisono-core`"
        ),
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_name_with_a_stray_letter_is_a_warning_that_gives_the_right_one(
        row in 0..TABLE.len(), place: prop::sample::Index, letter in prop::char::range('A', 'Z'),
    ) {
        let (name, prefix) = (TABLE[row].name, "UNISONO_".len());
        let mut typed = name.to_owned();
        typed.insert(prefix + place.index(name.len() - prefix), letter);
        let warning = format!("{typed} is not a setting; did you mean {name}?");
        prop_assert_eq!(parse(&[(&typed, "1")]), Ok((Settings::default(), vec![warning])));
    }

    #[test]
    fn a_value_that_is_refused_names_its_variable_and_changes_nothing(
        (name, good) in select(&EXAMPLES[..]), garbage in prop_oneof![".{0,12}", "[-0-9.,:=ekms ]{0,24}"],
    ) {
        let mut settings = with(name, good);
        if let Err(error) = settings.set(name, &garbage) {
            prop_assert!(error.to_string().starts_with(name));
            prop_assert_eq!(settings, with(name, good));
        }
    }
}
