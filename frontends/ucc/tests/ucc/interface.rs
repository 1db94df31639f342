//! Programs that are linked to the library and call `ucc.h` themselves. The checks are in their C.

use crate::job::{mpirun, run};

/// A test runs a scenario of a program at each of some numbers of ranks.
macro_rules! scenarios {
    ($($test:ident: $program:literal, $scenario:literal, $sizes:expr;)*) => {$(
        #[test]
        #[ignore = "needs Open MPI and ucc.h"]
        fn $test() {
            for ranks in $sizes {
                run(mpirun(ranks), $program, $scenario).assert_ran_its_tally();
            }
        }
    )*};
}

scenarios! {
    persistent_requests_of_every_collective_run_again: "ucc_requests", "persistent", [1, 2, 3, 5];
    tagged_calls_in_any_order_end_in_their_callbacks: "ucc_requests", "unordered_with_callbacks", [1, 2, 5];
    teams_come_from_every_kind_of_map_and_from_a_parent: "ucc_requests", "teams", [5];
    an_active_set_serves_every_collective: "ucc_requests", "active_set", [5];
    attributes_settings_and_memory_maps_answer: "ucc_requests", "attributes", [2];
    a_mapped_handle_may_be_copied_and_the_copy_unmapped: "ucc_requests", "mapped", [2];
    an_engine_waits_for_the_event_of_a_triggered_post: "ucc_requests", "events", [2];
    finalize_waits_for_a_thread_that_completes_the_request: "ucc_requests", "finalize_during_completion", [2];
    predefined_types_and_operations_agree_with_c: "ucc_datatypes", "predefined", [3];
    generic_types_serve_every_collective: "ucc_datatypes", "generic", [1, 2, 3];
    user_reductions_keep_rank_order: "ucc_datatypes", "rank_order", [2, 5];
    a_bad_argument_is_named_and_harms_no_team: "ucc_errors", "arguments", [2];
    bad_parameters_of_handles_are_named: "ucc_errors", "handles", [2];
    a_failing_reduce_callback_fails_the_call: "ucc_errors", "callback", [2];
    a_rank_that_has_left_is_an_error: "ucc_errors", "departure", [2];
    mismatches_and_timeouts_fail_only_their_team: "ucc_errors", "failures", [2];
    pytorch_collectives_replay: "ucc_pytorch", "collectives", [1, 2, 3];
    pytorch_send_and_receive_replay: "ucc_pytorch", "send_and_receive", [2, 3];
    pytorch_subgroups_share_the_context_of_the_world: "ucc_pytorch", "world_then_subgroup", [5];
    pytorch_world_may_follow_a_subgroup: "ucc_pytorch", "subgroup_then_world", [2, 5];
    mpich_collectives_replay: "ucc_mpich", "collectives", [2, 3];
}

/// Open MPI's callback is not safe on another thread unless the program asked for threads.
#[test]
#[ignore = "needs Open MPI and ucc.h"]
fn the_progress_thread_leaves_callbacks_to_the_caller() {
    for scenario in ["unordered_with_callbacks", "destroy_after_background_end"] {
        let mut launcher = mpirun(2);
        launcher.env("UNISONO_PROGRESS_THREAD", "on");
        run(launcher, "ucc_requests", scenario).assert_ran_its_tally();
    }
}

#[test]
#[ignore = "needs Open MPI and ucc.h"]
fn an_error_that_mpich_would_retry_ends_the_job() {
    run(mpirun(2), "ucc_mpich", "mismatch").assert_stopped_by(&["allreduce", "4 x i32", "5 x i32"]);
}
