use serde_json::{Value, json};
use unisono::settings::TABLE;

use crate::support::{Ended, Finish, on_nodes, squeezed, unisono};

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
    for transport in ["shm", "tcp", "rc", "ud"] {
        assert!(mechanisms.iter().any(|found| found["transport"] == transport), "{transport}");
    }
    assert!(report["registration_cache"]["usable"].is_boolean() && report["ports"].is_array());
    assert!(report["job"].is_null());
}

#[test]
fn the_table_tells_settings_that_are_set_from_defaults() {
    let lines = squeezed(&unisono("probe").env("UNISONO_LOG", "error").succeed().stdout);
    for line in ["UNISONO_LOG error set", "UNISONO_ROUTE auto default"] {
        assert!(lines.contains(&line.to_owned()), "{lines:#?}");
    }
}

#[test]
fn a_device_that_is_not_there_is_the_reason_for_rc_and_ud() {
    let lines = squeezed(&unisono("probe").env("UNISONO_DEVICES", "no_such_0").succeed().stdout);
    for start in ["rc:eager unusable ", "ud:datagrams unusable "] {
        assert!(lines.iter().any(|line| line.starts_with(start)), "{lines:#?}");
    }
}

#[test]
fn a_job_names_the_node_that_differs_and_measures_every_link() {
    let nodes = ["UNISONO_NODE=a", "UNISONO_NODE=b UNISONO_RAILS=3", "UNISONO_NODE=a", "UNISONO_NODE=c"];
    let report = on_nodes(&nodes, "probe").json();
    let job = &report["job"];
    assert!(job["ranks"] == 4 && job["nodes"] == 3 && job["network"] == "tcp", "{job}");
    assert_eq!(job["groups"], json!([["a", "c"], ["b"]]));
    let usual = &report["settings"]["UNISONO_RAILS"];
    assert_eq!(
        job["differences"],
        json!([{"nodes": ["b"], "fact": "UNISONO_RAILS", "value": "3", "usual": usual}])
    );

    let links = job["links"].as_array().unwrap();
    let ends: Value = links.iter().map(|link| link["nodes"].clone()).collect();
    assert_eq!(ends, json!([["a", "b"], ["a", "c"], ["b", "c"]]));
    for link in links {
        assert!(link["error"].is_null() && link["latency_us"].is_f64() && link["bandwidth_gb_s"].is_f64());
        assert!(link["latency_mechanism"] == "tcp:stream" && link["bandwidth_mechanism"] == "tcp:stream");
    }
}

#[test]
fn a_job_on_one_node_has_no_links() {
    let job = &on_nodes(&[":"; 2], "probe").json()["job"];
    assert!(job["nodes"] == 1 && job["network"].is_null() && job["links"] == json!([]), "{job}");
}

#[test]
fn nodes_of_one_name_are_told_apart_by_rank() {
    let job = &on_nodes(&["UNISONO_NODE=a UNISONO_TRANSPORTS=tcp"; 2], "probe").json()["job"];
    assert_eq!(job["links"][0]["nodes"], json!(["a (rank 0)", "a (rank 1)"]));
}

#[test]
fn nodes_that_cannot_connect_are_still_compared() {
    let nodes = ["UNISONO_NODE=a", "UNISONO_NODE=b", "UNISONO_NODE=c UNISONO_REPRODUCIBLE=1"];
    let Ended { code, stdout, stderr } = on_nodes(&nodes, "probe").end();
    assert!(code == Some(1) && stderr.matches("could not connect").count() == 1, "{stderr}");
    let lines = squeezed(&stdout);
    assert!(lines.iter().any(|line| line.starts_with("c UNISONO_REPRODUCIBLE is 1; on most")), "{stdout}");
    assert!(stdout.contains("give all ranks the same") && stdout.matches("\nTransports\n").count() == 1);
}

#[test]
fn a_bad_setting_is_reported_once_with_its_node() {
    let ended = on_nodes(&["UNISONO_NODE=a", "UNISONO_NODE=b UNISONO_RAILS=many"], "probe").end();
    assert!(ended.code == Some(1) && ended.stderr.contains("rank 1 on b: UNISONO_RAILS"), "{ended:?}");
}

#[test]
fn text_from_another_node_stays_text() {
    let name = "b\x1b[2J\n\"x";
    let nodes = ["UNISONO_NODE=a", "UNISONO_NODE=$ODD_NAME"];
    let table = on_nodes(&nodes, "probe").env("ODD_NAME", name).succeed().stdout;
    assert!(table.contains(r#"a - b\u{1b}[2J\n"x"#) && !table.contains('\x1b'), "{table}");
    assert_eq!(on_nodes(&nodes, "probe").env("ODD_NAME", name).json()["job"]["links"][0]["nodes"][1], name);
}

#[test]
fn a_rank_that_never_comes_is_given_up() {
    let ended = on_nodes(&[":", "exec sleep 600"], "probe --timeout 200ms").end();
    assert!(ended.code == Some(1) && ended.stderr.contains("gave up after 1.2s of "), "{ended:?}");
}

#[test]
fn a_machine_says_what_each_offload_lacks() {
    let lines = squeezed(&unisono("probe").env("UNISONO_OFFLOADS", "multicast,aggregate").succeed().stdout);
    for start in [
        "offload:multicast usable ",
        "offload:aggregate unusable UNISONO_AGGREGATOR names no aggregator",
        "offload:atomics unusable UNISONO_OFFLOADS leaves out atomics",
    ] {
        assert!(lines.iter().any(|line| line.starts_with(start)), "{lines:#?}");
    }
}

#[test]
fn a_job_tests_each_offload_and_gives_the_reasons() {
    let nodes = ["UNISONO_NODE=a", "UNISONO_NODE=b", "UNISONO_NODE=c"];
    let offloads = &on_nodes(&nodes, "probe").env("UNISONO_TRANSPORTS", "shm,tcp").json()["job"]["offloads"];
    assert_eq!(offloads["multicast"], json!({"usable": true, "detail": "it passed its test"}));
    for (offload, reason) in
        [("aggregate", "UNISONO_AGGREGATOR"), ("atomics", "RC connections"), ("sharp", "")]
    {
        let found = &offloads[offload];
        assert!(found["usable"] == false && found["detail"].as_str().unwrap().contains(reason), "{found}");
    }

    let table =
        on_nodes(&["UNISONO_NODE=a", "UNISONO_NODE=b UNISONO_OFFLOADS=none"], "probe").succeed().stdout;
    let reason = "multicast unusable rank 1 of the job cannot use it; `unisono probe` there says why";
    assert!(squeezed(&table).contains(&reason.to_owned()), "{table}");
}
