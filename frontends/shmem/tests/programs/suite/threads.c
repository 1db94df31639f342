/* Threads that call the library at once. */
#include <pthread.h>

#include "suite.h"

enum { THREADS = 3, TURNS = 10, BYTES = 3000 };

static void in_threads(void *(*body)(void *)) {
    pthread_t threads[THREADS];
    /* Its first call makes the bytes. */
    noise(0);
    for (intptr_t index = 0; index < THREADS; index++)
        CHECK_EQUAL(pthread_create(&threads[index], NULL, body, (void *)index), 0);
    for (int index = 0; index < THREADS; index++)
        CHECK_EQUAL(pthread_join(threads[index], NULL), 0);
}

static long counter;
static unsigned char blocks[THREADS][BYTES];

/* The threads share the default context on some turns, and have their own on the others. */
static void *put_get_and_count(void *argument) {
    int thread = (intptr_t)argument;
    unsigned char back[BYTES];
    for (int turn = 0; turn < TURNS; turn++) {
        shmem_ctx_t context = SHMEM_CTX_DEFAULT;
        if (turn % 2)
            CHECK_EQUAL(shmem_ctx_create(thread ? SHMEM_CTX_PRIVATE : 0, &context), 0);
        shmem_ctx_putmem_nbi(context, blocks[thread], noise(thread * TURNS + turn), BYTES, right);
        shmem_atomic_inc(context, &counter, 0);
        shmem_ctx_quiet(context);
        shmem_ctx_getmem_nbi(context, back, blocks[thread], BYTES, right);
        shmem_ctx_quiet(context);
        CHECK_BYTES(back, noise(thread * TURNS + turn), BYTES);
        if (turn % 2)
            shmem_ctx_destroy(context);
    }
    return NULL;
}

THREADED_CASE(threads_share_a_context_or_have_their_own) {
    in_threads(put_get_and_count);
    shmem_barrier_all();
    CHECK_EQUAL(shmem_atomic_fetch(&counter, 0), pes * THREADS * TURNS);
}

static long batons[THREADS];

/* The baton goes through all threads of a PE, and on to the next PE. */
static void *pass_the_baton(void *argument) {
    int thread = (intptr_t)argument, next = (thread + 1) % THREADS;
    if (me > 0 || thread > 0)
        shmem_wait_until(&batons[thread], SHMEM_CMP_NE, 0);
    shmem_atomic_set(&batons[next], batons[thread] + 1, next ? me : right);
    shmem_quiet();
    return NULL;
}

THREADED_CASE(a_waiting_thread_blocks_no_other) {
    in_threads(pass_the_baton);
    shmem_barrier_all();
    CHECK_EQUAL(shmem_atomic_fetch(&batons[0], 0), pes * THREADS);
}

static shmem_team_t teams[THREADS];

static void *split_and_reduce(void *argument) {
    static long sums[THREADS][TURNS];
    int thread = (intptr_t)argument;
    shmem_team_t child;
    CHECK_EQUAL(shmem_team_split_strided(teams[thread], 0, 1, pes, NULL, 0, &child), 0);
    for (int turn = 0; turn < TURNS; turn++) {
        long *sum = &sums[thread][turn];
        *sum = thread * 100 + turn;
        CHECK_EQUAL(shmem_sum_reduce(turn % 2 ? child : teams[thread], sum, sum, 1), 0);
        CHECK_EQUAL(*sum, pes * (thread * 100 + turn));
    }
    shmem_team_destroy(child);
    return NULL;
}

THREADED_CASE(threads_run_collectives_on_teams_of_the_same_pes) {
    for (int thread = 0; thread < THREADS; thread++)
        CHECK_EQUAL(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, pes, NULL, 0, &teams[thread]), 0);
    in_threads(split_and_reduce);
    for (int thread = 0; thread < THREADS; thread++)
        shmem_team_destroy(teams[thread]);
}
