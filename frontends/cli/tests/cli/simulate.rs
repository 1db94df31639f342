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
fn the_plot_against_scale_goes_down_to_two_nodes_from_an_odd_number() {
    let path = scratch("odd.svg");
    unisono("simulate barrier -n 3 --nodes 3 --plot").arg(&path).succeed();
    let svg = fs::read_to_string(&path).unwrap();
    let choices = svg.lines().filter(|line| line.starts_with("<circle")).count();
    assert_eq!(choices, 2 + 1, "a ring at each scale, and one in the legend:\n{svg}");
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
fn results_that_a_spreadsheet_has_saved_read_the_same_or_name_the_cause() {
    let clean = "format_version,ranks,nodes,network,memory,collective,type,bytes,median_us,route\n\
        1,2,2,tcp,host,allreduce,f32,8,11.327,direct\n\
        1,2,2,tcp,host,allreduce,f32,4096,7651.5,direct\n";
    let path = scratch("saved.csv");
    let compare = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let mut command = unisono("simulate --format csv --compare");
        command.arg(&path);
        command
    };
    let expected = compare(clean.as_bytes()).succeed().stdout;
    let continental = clean.replace(',', ";").replace('.', ",");
    for saved in [
        format!("\u{feff}sep=;\r\n{}", continental.replace('\n', "\r\n")),
        format!("Two nodes, by TCP\n\n{}", continental.replace(';', "\t")),
        clean.replace(',', "\t").replace('\n', "\r"),
        clean.to_uppercase().replace("MEDIAN_US", "Median us"),
        clean.replace('\n', "\n\n  \n,,,\n"),
    ] {
        assert_eq!(compare(saved.as_bytes()).succeed().stdout, expected, "{saved:?}");
    }
    for (saved, words) in [
        (clean.replace("7651.5", "\"7,651\"").replace('\n', "\r\n"), "line 3: median_us is \"7,651\""),
        (continental.replace("7651", "7.651"), "line 3: median_us is \"7.651,5\""),
        (clean.replace("4096", "4.1E+3").replace('\n', "\n\n"), "line 5: bytes is \"4.1E+3\""),
        (clean.replace('.', ","), "line 2: it has 11 fields, and the header has 10"),
        (clean.replace("median_us", "time"), "missing field `median_us`"),
        (clean.replace("host", "CUDA"), "measure host memory"),
        (clean.chars().flat_map(|letter| [letter, '\0']).collect(), "save it as UTF-8"),
    ] {
        compare(saved.as_bytes()).fail_with(words);
    }
    fs::remove_file(path).unwrap();
}

#[test]
fn what_is_beyond_it_is_refused() {
    for (arguments, words) in [
        ("allreduce -n 1000000", "1 to 32768 ranks"),
        ("allreduce -n 16k --nodes 2", "use more nodes"),
        ("allreduce -n 4 --nodes 5", "more nodes (5) than ranks"),
        ("allreduce -n 4 --nodes 0", "at least one node"),
        ("allreduce -n 4 --sizes 2T", "up to 1 TiB"),
        ("allreduce -n 4 --latency 5", "with a unit"),
        ("allreduce -n 4 --preset infiniban", "did you mean \"infiniband\""),
        ("allreduce -n 4 --plot times.png", "should end in .svg"),
        ("--compare Cargo.toml", "unisono perf"),
    ] {
        unisono(&format!("simulate {arguments}")).fail_with(words);
    }
}

#[test]
fn the_description_has_the_ranks_of_a_node_that_were_simulated() {
    let text = unisono("simulate barrier -n 12 --nodes 4").succeed().stdout;
    assert!(text.contains("ranks_per_node=3 "), "{text}");
}
