/* Calls that must end the job. The harness knows the words for each. */
#include "suite.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static long words[MOST_PES], results[MOST_PES], sync[SHMEM_SYNC_SIZE];
static uint64_t signal_word;

static shmem_team_t destroyed_team(void) {
    shmem_team_t team, successor;
    CHECK_EQUAL(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &team), 0);
    shmem_team_destroy(team);
    /* It may take the first one's place. */
    CHECK_EQUAL(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &successor), 0);
    return team;
}

/* Its team is this PE alone. */
static shmem_ctx_t lone_context(shmem_team_t *team) {
    shmem_team_t everyone;
    shmem_ctx_t context;
    CHECK_EQUAL(shmem_team_split_2d(SHMEM_TEAM_WORLD, 1, NULL, 0, team, NULL, 0, &everyone), 0);
    CHECK_EQUAL(shmem_team_create_ctx(*team, 0, &context), 0);
    return context;
}

static shmem_ctx_t context_of_a_destroyed_team(void) {
    shmem_team_t team;
    shmem_ctx_t context = lone_context(&team);
    shmem_team_destroy(team);
    return context;
}

static void *freed_block(void) {
    void *block = shmem_malloc(8);
    shmem_free(block);
    return block;
}

#define BAD(name, call)                                                                                      \
    SCENARIO(name) {                                                                                         \
        call;                                                                                                \
        puts("the call returned");                                                                           \
    }
#define ON_STACK (&(long){0})
#define WORLD SHMEM_TEAM_WORLD

// clang-format off
BAD(query_of_a_destroyed_team, shmem_team_n_pes(destroyed_team()))
BAD(translation_to_a_destroyed_team, shmem_team_translate_pe(WORLD, 0, destroyed_team()))
BAD(split_of_a_destroyed_team, shmem_team_split_strided(destroyed_team(), 0, 1, 1, NULL, 0, &(shmem_team_t){0}))
BAD(reduction_on_a_destroyed_team, shmem_sum_reduce(destroyed_team(), results, words, 1))
BAD(second_destruction, shmem_team_destroy(destroyed_team()))
BAD(destruction_of_the_world, shmem_team_destroy(WORLD))
BAD(put_on_a_destroyed_team, shmem_p(context_of_a_destroyed_team(), words, 1, 0))

BAD(put_to_the_stack, shmem_put(ON_STACK, words, 1, right))
BAD(get_from_private_memory, shmem_getmem(words, calloc(1, 8), 8, right))
BAD(put_past_the_heap, shmem_putmem(shmem_malloc(8), words, 1024 * MIB, right))
BAD(stride_past_the_heap, shmem_long_iput(shmem_malloc(8), words, 1024 * MIB, 1, 2, right))
BAD(count_that_overflows, shmem_put(results, words, SIZE_MAX / 8 + 2, right))
BAD(atomic_on_the_stack, shmem_atomic_inc(ON_STACK, right))
BAD(misaligned_atomic, shmem_long_atomic_inc((long *)((char *)words + 1), right))
BAD(signal_on_the_stack, shmem_put_signal(results, words, 1, &(uint64_t){0}, 1, SHMEM_SIGNAL_SET, right))
BAD(wait_on_the_stack, shmem_wait_until(ON_STACK, SHMEM_CMP_EQ, 1))
BAD(lock_on_the_stack, shmem_set_lock(ON_STACK))
BAD(broadcast_to_the_stack, shmem_broadcast(WORLD, ON_STACK, words, 1, 0))
BAD(reduction_of_the_stack, shmem_max_reduce(WORLD, results, ON_STACK, 1))
BAD(second_free, shmem_free(freed_block()))

BAD(put_to_a_pe_too_great, shmem_put(results, words, 1, pes))
BAD(get_from_a_negative_pe, shmem_g(words, -1))
BAD(atomic_outside_the_team, shmem_atomic_fetch(lone_context(&(shmem_team_t){0}), words, 1))
BAD(root_outside_the_team, shmem_broadcast(WORLD, results, words, 1, pes))
BAD(active_set_outside_the_job, shmem_barrier(0, 1, pes, sync))

BAD(stride_of_zero, shmem_iget(results, words, 1, 0, 2, right))
BAD(put_from_null, shmem_putmem(words, NULL, 8, right))
BAD(unknown_comparison, shmem_test(words, 99, 0))
BAD(unknown_signal_operation, shmem_put_signal(results, words, 1, &signal_word, 1, 99, right))
// clang-format on

PROGRAM(call_before_init) { shmem_barrier_all(); }

PROGRAM(call_after_finalize) {
    shmem_init();
    shmem_finalize();
    shmem_p(words, 1, 0);
}
