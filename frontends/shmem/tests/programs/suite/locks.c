/* Locks beyond the plain case. */
#include <pthread.h>

#include "suite.h"

enum { LOCKS = 3, THREADS = 3, TURNS = 12 };

static long locks[LOCKS], counters[LOCKS];

static void *count_under_each_lock(void *unused) {
    for (int turn = 0; turn < TURNS; turn++) {
        int which = turn % LOCKS;
        if (turn % 2 || shmem_test_lock(&locks[which]))
            shmem_set_lock(&locks[which]);
        shmem_p(&counters[which], shmem_g(&counters[which], 0) + 1, 0);
        shmem_clear_lock(&locks[which]);
    }
    return unused;
}

THREADED_CASE(threads_of_all_pes_contend_for_locks) {
    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++)
        CHECK_EQUAL(pthread_create(&threads[index], NULL, count_under_each_lock, NULL), 0);
    for (int index = 0; index < THREADS; index++)
        pthread_join(threads[index], NULL);
    shmem_barrier_all();
    for (int which = 0; which < LOCKS; which++) {
        CHECK_EQUAL(shmem_g(&counters[which], 0), pes * THREADS * TURNS / LOCKS);
        CHECK_EQUAL(locks[which], 0);
    }
}

SCENARIO(clearing_a_lock_that_is_not_held) { shmem_clear_lock(locks); }

SCENARIO(setting_a_lock_twice) {
    shmem_set_lock(&locks[me]);
    shmem_set_lock(&locks[me]);
}
