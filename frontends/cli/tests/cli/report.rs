//! The HTML report. `cargo xtask test browser` runs the ignored test.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::compare::results;
use crate::support::{Finish, isolated, perf, unisono};

const MARKUP: &str = "</title></pre><img src=x onerror='top.ran=1'>\"&{style}";

/// Writes `page.html`, of a sweep and of a file with markup wherever a user's text can be.
fn make_page(folder: &Path) -> String {
    let words =
        "barrier,allreduce --sizes 8,1k,64k --overlap --route auto,direct,ring,split,halving -o sweep.csv";
    perf(words).current_dir(folder).succeed();
    let fields = ["type", "op", "forced_route", "team", "route", "mechanism"];
    let mut odd = results(|_, row| fields.into_iter().for_each(|field| row[field] = json!(MARKUP)));
    for field in ["host", "cpu", "settings", "command", "launcher", "kernel", "version"] {
        odd[field] = json!(MARKUP);
    }
    odd["skipped"] = json!([{"collective": MARKUP, "reason": MARKUP}]);
    fs::write(folder.join("<img>.json"), odd.to_string()).unwrap();
    unisono("report sweep.csv <img>.json --output page.html").current_dir(folder).succeed();
    fs::read_to_string(folder.join("page.html")).unwrap()
}

#[test]
fn the_page_has_plots_tables_and_hardware_and_needs_nothing_else() {
    let page = make_page(tempdir().unwrap().path());
    for (words, count) in [
        ("<section id=", 3),
        // Eleven series are more than one figure has colours for.
        ("aria-label=\"Median latency of allreduce", 2),
        ("aria-label=\"Bus bandwidth of allreduce", 2),
        ("aria-label=\"Overlap with computation of allreduce", 2),
        (">sweep.csv, f32, sum, route ring, team world, non-blocking, progress thread</span>", 1),
        ("<td>64 KiB</td>", 10),
        ("<pre>unisono perf --time 0 barrier,allreduce --sizes", 1),
        ("<dt>processor</dt>", 2),
        ("<img", 0),
        ("<script", 0),
        ("<link", 0),
        ("url(", 0),
    ] {
        assert_eq!(page.matches(words).count(), count, "{words}");
    }
    assert!(page.contains("<dd>&lt;/title&gt;&lt;/pre&gt;&lt;img src=x"));
}

#[test]
fn a_file_of_results_is_never_taken_for_the_page() {
    unisono("report old.json --output new.json").fail_with("should end in .html");
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_the_page_in_light_and_dark_and_at_any_width() {
    let folder = tempdir().unwrap();
    make_page(folder.path());
    fs::write(folder.path().join("inspect.html"), include_str!("report/inspect.html")).unwrap();
    for (scheme, is_dark) in [(0, true), (1, false)] {
        let mut chromium = isolated("chromium");
        chromium.args(
            "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update \
             --disable-sync --disable-quic --allow-file-access-from-files --dump-dom"
                .split_whitespace(),
        );
        // It does not start as root otherwise.
        chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        chromium.arg(format!("--blink-settings=preferredColorScheme={scheme}"));
        chromium.arg(format!("--user-data-dir={}/profile", folder.path().display()));
        let dom = chromium.arg(folder.path().join("inspect.html")).succeed().stdout;

        let findings =
            dom.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>")).unwrap().0;
        let expected = json!({"isDark": is_dark, "charts": 6, "curves": 32, "loads": 0, "faults": []});
        assert_eq!(serde_json::from_str::<Value>(findings).unwrap(), json!([expected, expected]));
    }
}
