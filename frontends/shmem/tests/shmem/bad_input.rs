//! A wrong call ends the job with a message that names it and its argument.

use crate::job::Network;

/// Each scenario comes with its call, the argument, and words that say what is wrong.
#[track_caller]
fn assert_refused(network: Network, cases: &[[&str; 4]]) {
    for [scenario, call, argument, complaint] in cases {
        let job = network.scenario(2, scenario);
        job.assert_stopped_by(&[&format!("{call}: the argument {argument}: "), complaint]);
        assert_eq!(job.status, Some(1), "{scenario}: {}", job.stderr);
    }
}

#[test]
fn a_destroyed_team_is_named() {
    let cases = [
        ["query_of_a_destroyed_team", "shmem_team_n_pes", "team", "destroyed"],
        ["translation_to_a_destroyed_team", "shmem_team_translate_pe", "dest_team", "destroyed"],
        ["split_of_a_destroyed_team", "shmem_team_split_strided", "parent_team", "destroyed"],
        ["reduction_on_a_destroyed_team", "shmem_long_sum_reduce", "team", "destroyed"],
        ["second_destruction", "shmem_team_destroy", "team", "destroyed"],
        ["put_on_a_destroyed_team", "shmem_ctx_long_p", "ctx", "destroyed"],
        ["destruction_of_the_world", "shmem_team_destroy", "team", "predefined"],
    ];
    assert_refused(Network::SHM, &cases);
}

#[test]
fn a_team_that_was_not_made_for_the_call_is_named() {
    let cases = [
        ["reduction_on_a_team_for_barriers", "shmem_long_sum_reduce", "team", "barriers only"],
        ["sync_on_a_point_to_point_team", "shmem_team_sync", "team", "point-to-point calls only"],
        ["broadcast_on_a_stub", "shmem_long_broadcast", "team", "stub"],
        ["context_of_a_stub", "shmem_team_create_ctx", "team", "stub"],
        ["team_with_two_usages", "shmem_team_split_strided", "config_mask", "at most one"],
        ["mask_without_a_configuration", "shmem_team_split_strided", "config", "NULL"],
        ["active_set_without_the_caller", "shmem_barrier", "PE_start", "not in the active set"],
    ];
    assert_refused(Network::SHM, &cases);
}

#[test]
fn an_address_that_is_not_symmetric_is_named() {
    let cases = [
        ["put_to_the_stack", "shmem_long_put", "dest", "symmetric"],
        ["get_from_private_memory", "shmem_getmem", "source", "symmetric"],
        ["put_past_the_heap", "shmem_putmem", "dest", "end"],
        ["stride_past_the_heap", "shmem_long_iput", "dest", "end"],
        ["atomic_on_the_stack", "shmem_long_atomic_inc", "dest", "symmetric"],
        ["signal_on_the_stack", "shmem_long_put_signal", "sig_addr", "symmetric"],
        ["wait_on_the_stack", "shmem_long_wait_until", "ivar", "symmetric"],
        ["lock_on_the_stack", "shmem_set_lock", "lock", "symmetric"],
        ["broadcast_to_the_stack", "shmem_long_broadcast", "dest", "symmetric"],
        ["reduction_of_the_stack", "shmem_long_max_reduce", "source", "symmetric"],
    ];
    assert_refused(Network::SHM, &cases);
    assert_refused(Network::TCP, &cases[..5]);
}

#[test]
fn a_pe_out_of_range_is_named() {
    let cases = [
        ["put_to_a_pe_too_great", "shmem_long_put", "pe", "2"],
        ["get_from_a_negative_pe", "shmem_long_g", "pe", "-1"],
        ["atomic_outside_the_team", "shmem_ctx_long_atomic_fetch", "pe", "1"],
        ["root_outside_the_team", "shmem_long_broadcast", "PE_root", "2"],
    ];
    assert_refused(Network::SHM, &cases);
    Network::SHM.scenario(2, "active_set_outside_the_job").assert_stopped_by(&["shmem_barrier: ", "PE_size"]);
}

#[test]
fn other_bad_arguments_are_named() {
    let cases = [
        ["count_that_overflows", "shmem_long_put", "nelems", "overflow"],
        ["misaligned_atomic", "shmem_long_atomic_inc", "dest", "align"],
        ["second_free", "shmem_free", "ptr", "0x"],
        ["clearing_a_lock_that_is_not_held", "shmem_clear_lock", "lock", "does not hold"],
        ["setting_a_lock_twice", "shmem_set_lock", "lock", "already"],
        ["stride_of_zero", "shmem_long_iget", "sst", "at least 1"],
        ["put_from_null", "shmem_putmem", "source", "NULL"],
        ["unknown_comparison", "shmem_long_test", "cmp", "99"],
        ["unknown_signal_operation", "shmem_long_put_signal", "sig_op", "99"],
    ];
    assert_refused(Network::SHM, &cases);
}

#[test]
fn a_call_while_the_library_is_not_running_is_named() {
    for (scenario, call) in
        [("call_before_init", "shmem_barrier_all: "), ("call_after_finalize", "shmem_long_p: ")]
    {
        Network::SHM.scenario(2, scenario).assert_stopped_by(&[call, "shmem_init"]);
    }
}
