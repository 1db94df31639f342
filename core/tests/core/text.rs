use std::time::Duration;

use proptest::prelude::*;
use unisono_core::text::{bytes, duration, rate, show_bytes, switch};
use unisono_core::{Kind, Op, Scalar};

use crate::{assert_refused, seeded};

#[test]
fn every_spelling_of_a_size_is_binary() {
    for typed in
        ["4096", "4096B", "4k", "4K", "4kb", "4KB", "4KiB", "4kib", "4Ki", "4 KiB", " 4k\r\n", "4_096"]
    {
        assert_eq!(bytes(typed), Ok(4096), "{typed:?}");
    }
    assert_eq!(["1.5M", "2G", "1e3", "0"].map(bytes), [3 << 19, 2 << 30, 1000, 0].map(Ok));
}

#[test]
fn what_is_no_size_is_refused_with_examples() {
    for typed in ["", "k", "-1", "4x", "4kk", "0x10", "16EiB", "1,5k", "4,096", "8 16", "4.096", "0.5B"] {
        assert_refused(bytes(typed), &format!("{typed:?} is not a size such as 512, 4k or 16MiB"));
    }
}

#[test]
fn a_size_is_shown_in_the_largest_exact_unit() {
    assert_eq!([0, 1536, 4096, 3 << 30].map(show_bytes), ["0 B", "1536 B", "4 KiB", "3 GiB"]);
}

#[test]
fn a_time_is_in_seconds_unless_it_has_a_unit() {
    for typed in ["90", "90.0", "90s", "90 S", "90000ms", "1min 30s", "1m30s", "1.5min", "\t90\r"] {
        assert_eq!(duration(typed), Ok(Duration::from_secs(90)), "{typed:?}");
    }
    for typed in ["", "-1", "nan", "inf", "soon", "1,5", "1e99"] {
        assert_refused(duration(typed), "is not a time such as 30, 500ms or 2min");
    }
}

#[test]
fn a_switch_takes_the_usual_words() {
    assert_eq!(["1", "ON", "Yes", "y", "True\r"].map(switch), [true; 5].map(Ok));
    assert_eq!(["0", "OFF", "No", "n", " false"].map(switch), [false; 5].map(Ok));
    assert_refused(switch("-1"), "unknown value");
    assert_refused(switch("ture"), "did you mean \"true\"?");
}

#[test]
fn every_name_that_is_printed_can_be_typed_in_either_case() {
    fn check<T: std::str::FromStr + ToString + PartialEq>(all: &[T]) {
        for value in all {
            let name = value.to_string();
            for typed in [name.to_uppercase(), name.replace('_', "-"), format!(" {name}\r")] {
                assert!(typed.parse::<T>().is_ok_and(|parsed| parsed == *value), "{typed:?}");
            }
        }
    }
    check(Kind::ALL);
    check(Op::ALL);
    check(Scalar::ALL);
}

#[test]
fn mpis_names_for_collectives_are_understood() {
    let typed = ["Bcast", "Reduce_scatter_block", "all_reduce"];
    assert_eq!(typed.map(str::parse), [Kind::Broadcast, Kind::ReduceScatter, Kind::Allreduce].map(Ok));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_size_that_is_shown_reads_back(digits: u64, shift in 0..64) {
        prop_assert_eq!(bytes(&show_bytes(digits << shift)), Ok(digits << shift));
    }
}

#[test]
fn a_rate_is_read_in_bits_or_bytes_and_never_guessed() {
    for typed in ["100Gbit", "100 gbit/s", " 100GBPS\r", "100Gb/s", "12.5GB/s", "100000Mbit", "0.1Tbit"] {
        assert_eq!(rate(typed), Ok(12.5), "{typed:?}");
    }
    for typed in ["100", "100G", "100gb/s", "100GB"] {
        assert!(rate(typed).unwrap_err().to_string().contains("bits or bytes"), "{typed:?}");
    }
    for typed in ["", "fast", "0Gbit", "-1Gbit", "1,5Gbit", "1 0Gbit", "1µbit"] {
        assert!(rate(typed).is_err(), "{typed:?}");
    }
}
