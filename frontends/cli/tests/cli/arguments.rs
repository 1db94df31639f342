use crate::support::{Finish, perf, unisono};

#[test]
fn a_bad_argument_gets_one_line_that_says_what_is_wrong() {
    for (words, complaint) in [
        ("pref", "'perf'"),
        ("perf alreduce", "did you mean \"allreduce\"?"),
        ("perf --type f33", "did you mean \"f32\"?"),
        ("perf --op smu", "did you mean \"sum\"?"),
        ("perf --route rnig", "did you mean \"ring\"?"),
        ("perf all --route rnig", "did you mean \"ring\"?"),
        ("perf --route ring,rnig", "did you mean \"ring\"?"),
        ("perf --team node", "did you mean \"nodes\"?"),
        ("perf --team blocks", "as in blocks:4"),
        ("perf --team stride:0", "not a whole number from 1"),
        ("perf --team first:3", "more ranks than the job's 2"),
        ("perf --offset 4k", "less than 4096"),
        ("perf --overlap --mode blocking", "overlaps with nothing"),
        ("perf all --type all --op all --offset 0,1,2,3", "the limit is 50000"),
        ("perf --route all --repeat 1000", "the limit is 50000"),
        ("perf --output results.txt", "should end in .json, .csv or .html"),
        ("perf --output nowhere/results.json", "its folder does not exist"),
        ("compare old.json new.json --threshold 0.05", "write 0.05% or 5%"),
        ("perf --op bxor", "not defined on --type f32"),
        ("perf --sizes 4q", "not a size"),
        ("perf --sizes 1M:8", "ends before it starts"),
        ("perf --sizes 8:1M:1", "factor"),
        ("perf --sizes 8:512T", "is available"),
        ("perf alltoall -n 1024 --sizes 1E", "is available"),
        ("perf --time soon", "not a time"),
        ("perf --route two-shoot", "did you mean \"two-shot\"?"),
        ("perf --memory gpus", "host, shared, cuda"),
        ("perf --route One_Shot", "one-shot is for GPU memory"),
        ("perf --route staged/ring", "staged is for GPU memory"),
        ("perf all --memory shared --route staged", "staged is for GPU memory"),
        ("explain allreduce -n 2 --gpus 2", "--gpus needs --memory cuda"),
        ("explain allreduce -n 2 --memory cuda --gpus 0", "--gpus"),
        ("explain allreduce -n 2 --memory cuda --op bxor", "not defined on --type f32"),
        ("perf -n -1", "1 to 1024 ranks"),
        ("run -n 0 -- true", "1 to 1024 ranks"),
        ("run -n 1025 -- true", "1 to 1024 ranks"),
        ("run -n 2", "<PROGRAM>"),
        ("explain allreduce", "--ranks"),
        ("explain allreduce -n 2 --cores 0", "--cores"),
        ("probe --format csv", "table, json"),
    ] {
        unisono(words).fail_with(complaint);
    }
}

#[test]
fn a_bad_setting_is_named() {
    for words in ["perf", "probe", "explain allreduce -n 2"] {
        unisono(words).env("UNISONO_TIMEOUT", "soon").fail_with("UNISONO_TIMEOUT");
    }
}

#[test]
fn names_and_sizes_may_be_typed_in_the_usual_ways() {
    for (words, collective) in [
        ("ALLREDUCE --sizes 4k --route AUTO", "allreduce"),
        ("reduce-scatter --sizes 4KiB --type DOUBLE", "reduce_scatter"),
        ("bcast --sizes 4096 --memory HOST", "broadcast"),
    ] {
        let row = &perf(words).rows()[0];
        assert!(row["collective"] == collective && row["bytes"] == 4096, "{row}");
    }
}

#[test]
fn a_closed_output_ends_each_command_quietly() {
    for words in ["probe", "explain scan -n 4", "perf", "perf --format csv", "perf --sizes 8 --format json"] {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(unisono(words).stdout(closed).succeed().stderr, "", "{words}");
    }
}
