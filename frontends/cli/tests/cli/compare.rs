//! `unisono compare`, on results whose times the tests set.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::support::{Finish, fixture, perf, squeezed, unisono};

/// Twelve sizes of allreduce from 8 B, which take 1 to 12 µs.
pub fn results(change: impl Fn(usize, &mut Value)) -> Value {
    let row = |index: usize| {
        let mut row = json!({
            "collective": "allreduce", "type": "f32", "op": "sum", "bytes": 8 << index, "median_us": index + 1,
            "noise_percent": 1.0, "busbw_gb_s": 0.5, "route": "direct", "mechanism": "shm:ring",
        });
        change(index, &mut row);
        row
    };
    let results = Vec::from_iter((0..12).map(row));
    json!({"format_version": 2, "ranks": 2, "nodes": 1, "cpu": "Fast", "results": results})
}

fn unchanged() -> Value {
    results(|_, _| {})
}

fn scaled(factor: impl Fn(usize) -> f64) -> Value {
    results(|index, row| row["median_us"] = json!((index + 1) as f64 * factor(index)))
}

fn compare(folder: &TempDir, old: impl ToString, new: impl ToString) -> Command {
    fs::write(folder.path().join("old"), old.to_string()).unwrap();
    fs::write(folder.path().join("new"), new.to_string()).unwrap();
    let mut command = unisono("compare old new");
    command.current_dir(folder);
    command
}

#[test]
fn a_regression_fails_and_is_listed() {
    let (folder, new) = (tempdir().unwrap(), scaled(|index| if index == 3 { 1.5 } else { 1.02 }));
    let ended = compare(&folder, unchanged(), &new).end();
    let line = "allreduce, f32, sum direct shm:ring 64 B 4.000 6.000 +50.0% 10.0%".to_owned();
    assert!(ended.code == Some(3) && squeezed(&ended.stdout).contains(&line), "{ended:?}");
    assert!(ended.stdout.contains("Of 12 cells, 1 slower and 0 faster"), "{ended:?}");

    let (_, closed) = std::io::pipe().unwrap();
    assert_eq!(compare(&folder, unchanged(), &new).stdout(closed).end().code, Some(3));
    compare(&folder, unchanged(), &new).args(["--threshold", "60%"]).succeed();
    assert_eq!(compare(&folder, &new, unchanged()).rows()[3]["verdict"], "faster");
}

#[test]
fn a_change_within_the_noise_passes() {
    let (folder, slower) = (tempdir().unwrap(), scaled(|_| 1.3));
    assert_eq!(compare(&folder, unchanged(), &slower).end().code, Some(3));
    compare(&folder, results(|_, row| row["noise_percent"] = json!(15)), &slower).succeed();
    let passes = [0.7, 1.0, 1.4].map(|factor| scaled(|_| factor).to_string()).concat();
    compare(&folder, passes, &slower).succeed();
    compare(&folder, unchanged(), scaled(|index| if index % 2 == 0 { 1.3 } else { 0.9 })).succeed();
}

#[test]
fn a_machine_that_changes_its_pace_within_a_run_is_no_regression_but_a_slower_barrier_is() {
    let slowed_from = |first: usize| {
        results(move |index, row| {
            let pace = if index < first { 1.0 } else { 2.0 };
            (row["median_us"], row["reference_us"]) = (json!(pace * (index + 1) as f64), json!(pace * 0.1));
        })
    };
    let folder = tempdir().unwrap();
    compare(&folder, slowed_from(12), slowed_from(7)).succeed();
    let ended = compare(&folder, slowed_from(12), slowed_from(0)).end();
    assert!(
        ended.code == Some(3) && ended.stdout.contains("barrier's time differs by a factor of 2.0"),
        "{ended:?}"
    );
}

#[test]
fn one_odd_reference_hides_no_regression() {
    let folder = tempdir().unwrap();
    for odd in [0.01, 5.0] {
        let [old, new] = [1.0, 1.5].map(|pace| {
            results(|index, row| {
                row["median_us"] = json!(pace * (index + 1) as f64);
                row["reference_us"] = json!(if index == 4 { odd } else { pace * 0.1 });
            })
        });
        let ended = compare(&folder, old, new).end();
        assert!(ended.code == Some(3) && ended.stdout.contains("Of 12 cells, 12 slower"), "{ended:?}");
    }
}

#[test]
fn results_name_their_profile_and_an_edit_of_it_shows() {
    let folder = tempdir().unwrap();
    let [profile, page] = ["Mine", "page.html"].map(|name| folder.path().join(name));
    let [old, new] = [("json", "ring"), ("csv", "direct")].map(|(format, route)| {
        fs::write(&profile, format!("format = 1\nallreduce {route}")).unwrap();
        perf(&format!("--sizes 8 --format {format}")).env("UNISONO_PROFILE", &profile).succeed().stdout
    });
    let notes = |old: &str| compare(&folder, old, &new).args(["--threshold", "100000000%"]).succeed().stdout;
    let text = notes(&old);
    let note = text.lines().find(|line| line.contains("profile: was ")).unwrap_or_default();
    assert_eq!(note.matches("Mine (digest ").count(), 2, "{text}");
    // Nothing is said of a file that does not record it.
    assert!(!notes(&unchanged().to_string()).contains("profile: was "));

    unisono("report").arg(folder.path().join("new")).arg("-o").arg(&page).succeed();
    assert!(fs::read_to_string(&page).unwrap().contains("Mine (digest "));
    assert_eq!(perf("--sizes 8").json()["profile"], "none");
}

#[test]
fn missing_cells_and_other_hardware_are_reported() {
    let folder = tempdir().unwrap();
    let mut new =
        results(|index, row| row["mode"] = json!(if index < 2 { "persistent" } else { "blocking" }));
    new["cpu"] = json!("Slow\u{1b}[2J");
    let lines = squeezed(&compare(&folder, unchanged(), &new).succeed().stdout).join("\n");
    for words in [
        "processor: was Fast, is now Slow\\u{1b}[2J",
        "Only in the old file\nallreduce, f32, sum: 8 B, 16 B",
        "Only in the new file\nallreduce, f32, sum, persistent: 8 B, 16 B",
    ] {
        assert!(lines.contains(words), "{lines}");
    }
    assert_eq!(compare(&folder, unchanged(), &new).arg("--require-all").end().code, Some(3));
    new["ranks"] = json!(4);
    compare(&folder, unchanged(), &new)
        .fail_with("and the new one with allreduce, f32, sum, persistent on 4 ranks");
}

#[test]
fn a_damaged_file_is_refused_with_the_place() {
    let folder = tempdir().unwrap();
    let [json, csv] =
        ["version-1.json", "version-1.csv"].map(|name| fs::read_to_string(fixture(name)).unwrap());
    for (damaged, words) in [
        (json[..json.find("\"samples\"").unwrap()].to_owned(), "at line 27"),
        (json.replace("\"ranks\": 2", "\"ranks\": \"two\""), "expected u32 at line 4"),
        (json.replace("3.3649999999999998", "-3"), "\"new\": result 2: median_us is -3"),
        (json.replace("\"allreduce\"", "\"allreduc\""), "result 1: unknown collective"),
        (json.replace("\"format_version\": 1", "\"format_version\": 3"), "this Unisono reads 1 to 2"),
        (csv[..csv.len() - 20].to_owned(), "line 3: it has 31 fields, and the header has 34"),
        (csv.replace("3.375", "NaN"), "line 3: median_us is NaN"),
        (String::new(), "it is not what `unisono perf` writes"),
    ] {
        compare(&folder, &json, damaged).fail_with(words);
    }
}

#[test]
fn files_of_version_1_are_still_read_by_every_command() {
    let folder = tempdir().unwrap();
    let [new, page] = ["new.csv", "page.html"].map(|name| folder.path().join(name));
    perf("--sizes 8,64k --memory shared --route ring --output").arg(&new).succeed();
    for (name, time) in [("version-1.json", 3.365), ("version-1.csv", 3.375)] {
        let rows = unisono("compare --threshold 100000000%").arg(fixture(name)).arg(&new).rows();
        assert!(rows.len() == 2 && rows[1]["verdict"] == "same", "{rows:?}");
        assert_eq!(rows[1]["case"], "allreduce, f32, sum, shared memory, route ring");
        let modelled = unisono("simulate --compare").arg(fixture(name)).rows();
        for read in [&rows[1]["old_us"], &modelled[1]["measured_us"]] {
            assert!((read.as_f64().unwrap() - time).abs() < 1e-9, "{read}");
        }
        unisono("report").arg(fixture(name)).arg("-o").arg(&page).succeed();
        assert!(fs::read_to_string(&page).unwrap().contains(&format!("<td>{time}</td>")));
    }
}
