use unisono::settings::TABLE;

use crate::support::{Finish, squeezed, unisono};

#[test]
fn json_has_every_setting_and_a_verdict_on_each_mechanism() {
    let report = unisono("probe").env("UNISONO_TIMEOUT", "5s").json();
    assert_eq!(report["format_version"], 1);
    assert_eq!(report["isa"], unisono_reduce::Isa::best().to_string());
    assert_eq!(report["settings"].as_object().unwrap().len(), TABLE.len());
    assert_eq!(report["settings"]["UNISONO_TIMEOUT"], "5s");
    let mechanisms = report["mechanisms"].as_array().unwrap();
    assert!(mechanisms.iter().any(|found| found["mechanism"] == "ring" && found["usable"] == true));
    assert!(mechanisms.iter().all(|found| !found["detail"].as_str().unwrap().is_empty()));
}

#[test]
fn the_table_tells_settings_that_are_set_from_defaults() {
    let lines = squeezed(&unisono("probe").env("UNISONO_LOG", "error").succeed().stdout);
    for line in ["UNISONO_LOG error set", "UNISONO_ROUTE auto default"] {
        assert!(lines.contains(&line.to_owned()), "{lines:#?}");
    }
}
