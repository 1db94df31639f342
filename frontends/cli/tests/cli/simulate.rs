use std::path::{Path, PathBuf};
use std::{fs, process};

use serde_json::Value;

use crate::explain::routes_taken;
use crate::support::{Finish, on_nodes, squeezed, unisono};

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("simulate-{}-{name}", process::id()))
}

fn marked<'a>(rows: &'a [Value], mark: &str) -> Vec<&'a Value> {
    rows.iter().filter(|row| row[mark] == true).collect()
}

#[test]
fn it_marks_the_route_that_explain_names_and_the_fastest() {
    let call = "allreduce -n 24 --nodes 6 --sizes 64k";
    let rows = unisono(&format!("simulate {call} --rate 12GB/s --offloads none")).rows();
    let explained = unisono(&format!("explain {call}")).env("UNISONO_OFFLOADS", "none").succeed().stdout;
    let (&[chosen], &[fastest]) = (&marked(&rows, "chosen")[..], &marked(&rows, "fastest")[..]) else {
        panic!("{rows:?}")
    };
    assert_eq!(routes_taken(&explained)[0].split(' ').nth(2), chosen["route"].as_str());
    let time = |row: &Value| row["modelled_us"].as_f64().unwrap();
    assert!(rows.len() > 30 && rows.iter().all(|row| time(row) > 0.999 * time(fastest)));
}

#[test]
fn gpu_routes_are_estimates_and_host_routes_pay_for_staging() {
    let rows = |memory| unisono(&format!("simulate allreduce -n 16 --sizes 1M --memory {memory}")).rows();
    let find = |rows: &[Value], route: &str| rows.iter().find(|row| row["route"] == route).unwrap().clone();
    let (host, cuda) = (rows("host"), rows("cuda"));
    assert_eq!(find(&cuda, "gpu-rails")["method"], "estimated");
    assert!(find(&cuda, "staged/ring")["modelled_us"].as_f64() > find(&host, "ring")["modelled_us"].as_f64());
}

#[test]
fn the_plot_has_a_chart_for_each_level_against_size_and_scale() {
    let path = scratch("plot.svg");
    let text = unisono("simulate allreduce -n 32 --sizes 8,4k,1M --plot").arg(&path).succeed().stdout;
    let svg = fs::read_to_string(&path).unwrap();
    for words in ["rails/ against size, on 32 ranks", "flat against ranks, at 4 KiB", "double-tree", "sharp"]
    {
        assert!(svg.contains(words), "{words}");
    }
    assert!(squeezed(&text).contains(&"route 8 B 4 KiB 1 MiB".to_owned()), "{text}");
    fs::remove_file(path).unwrap();
}

#[test]
fn flags_override_a_file() {
    let path = scratch("cluster.toml");
    fs::write(&path, unisono("simulate --preset ethernet --describe").succeed().stdout).unwrap();
    let document = unisono("simulate barrier -n 16 --latency 2.5us --cluster").arg(&path).json();
    assert_eq!([&document["cluster"]["network"], &document["cluster"]["latency"]], ["tcp", "2.5us"]);
    fs::remove_file(path).unwrap();
}

#[test]
fn it_reads_what_perf_writes() {
    for format in ["json", "csv"] {
        let (path, words) = (scratch(format), format!("perf bcast --sizes 8,64k --time 0 --format {format}"));
        let results = on_nodes(&["UNISONO_NODE=a", "UNISONO_NODE=b"], &words).succeed().stdout;
        fs::write(&path, results.repeat(2)).unwrap();
        let document = unisono("simulate --compare").arg(&path).json();
        let rows = document["results"].as_array().unwrap();
        assert!(rows.len() == 4 && rows[1]["modelled_us"].as_f64() > rows[0]["modelled_us"].as_f64());
        assert_eq!(document["cluster"]["network"], "tcp");
        fs::remove_file(path).unwrap();
    }
}

#[test]
fn calibration_finds_the_rate() {
    let path = scratch("pair.csv");
    let header = "format_version,ranks,nodes,network,memory,collective,type,bytes,median_us,route";
    let rows = ["8,30", "1000000,80030"].map(|row| format!("1,2,2,tcp,host,allreduce,f32,{row},direct\r\n"));
    fs::write(&path, format!("\u{feff}{header}\r\n{}", rows.concat())).unwrap();
    let document = unisono("simulate barrier -n 2 --calibrate").arg(&path).json();
    let megabits = document["cluster"]["rate"].as_str().unwrap().trim_end_matches("Mbit");
    assert!((megabits.parse::<f64>().unwrap() - 100.0).abs() < 2.0, "{megabits}");
    fs::remove_file(path).unwrap();
}

#[test]
fn what_is_beyond_it_is_refused() {
    for (arguments, words) in [
        ("allreduce -n 1000000", "1 to 32768 ranks"),
        ("allreduce -n 16k --nodes 2", "use more nodes"),
        ("allreduce -n 4 --nodes 5", "more nodes (5) than ranks"),
        ("allreduce -n 4 --sizes 2T", "up to 1 TiB"),
        ("allreduce -n 4 --latency 5", "with a unit"),
        ("allreduce -n 4 --preset infiniban", "did you mean \"infiniband\""),
        ("allreduce -n 4 --plot times.png", "should end in .svg"),
        ("--compare Cargo.toml", "unisono perf"),
    ] {
        unisono(&format!("simulate {arguments}")).fail_with(words);
    }
}
