/* An ordinary OpenSHMEM 1.4 program. Each scenario uses one active set, so the statistics are that set's. */
#include <shmem.h>
#include <stdbool.h>
#include <stdint.h>

#include "check.h"

enum { COUNT = 300, MOST_PES = 8 };

static long syncs[2][SHMEM_SYNC_SIZE];
static _Alignas(int64_t) int source[COUNT * MOST_PES];
static _Alignas(int64_t) int target[COUNT * MOST_PES];
static int work[COUNT];

static int start, log_stride, size, me;
#define ACTIVE_SET start, log_stride, size

static bool join(int first, int log) {
    int distance = shmem_my_pe() - first;
    start = first, log_stride = log, size = ((shmem_n_pes() - 1 - first) >> log) + 1, me = distance >> log;
    return distance >= 0 && distance % (1 << log) == 0;
}

/* What a member has in its source. */
static int value(int member, int index) { return (start + (member << log_stride)) * 10000 + index; }

/* Each call gets a clean target, and a pSync that nobody still uses. */
static long *prepare(void) {
    memset(target, 0, sizeof target);
    for (int index = 0; index < LENGTH(source); index++)
        source[index] = value(me, index);
    shmem_barrier(ACTIVE_SET, syncs[0]);
    tally[BARRIER]++;
    return syncs[1];
}

static void move(bool is_wide) {
    int elements = is_wide ? COUNT / 2 : COUNT;
    for (int root = 0; root < size; root++, tally[BROADCAST]++) {
        (is_wide ? shmem_broadcast64 : shmem_broadcast32)(target, source, elements, root, ACTIVE_SET,
                                                          prepare());
        for (int index = 0; index < COUNT; index++)
            CHECK(target[index] == (me == root ? 0 : value(root, index)));
    }

    (is_wide ? shmem_fcollect64 : shmem_fcollect32)(target, source, elements, ACTIVE_SET, prepare());
    tally[ALLGATHER]++;
    for (int index = 0; index < COUNT * size; index++)
        CHECK(target[index] == value(index / COUNT, index % COUNT));

    (is_wide ? shmem_alltoall64 : shmem_alltoall32)(target, source, elements, ACTIVE_SET, prepare());
    tally[ALLTOALL]++;
    for (int index = 0; index < COUNT * size; index++)
        CHECK(target[index] == value(index / COUNT, me * COUNT + index % COUNT));
}

static void reduce(void) {
    shmem_int_max_to_all(target, source, COUNT, ACTIVE_SET, work, prepare());
    for (int index = 0; index < COUNT; index++)
        CHECK(target[index] == value(size - 1, index));

    shmem_int_sum_to_all(source, source, COUNT, ACTIVE_SET, work, prepare());
    for (int index = 0; index < COUNT; index++)
        CHECK(source[index] == (value(0, index) + value(size - 1, index)) * size / 2);
    tally[ALLREDUCE] += 2;
}

static void run_on(int first, int log) {
    if (!join(first, log))
        return;
    move(false);
    move(true);
    reduce();
    /* More than all that OSHMEM makes for itself. */
    for (int turn = 0; turn < 100; turn++, tally[BARRIER]++)
        shmem_sync(ACTIVE_SET, syncs[0]);
}

static void all_pes(void) { run_on(0, 0); }
static void all_but_the_first(void) { run_on(1, 0); }
static void odd_pes(void) { run_on(1, 1); }

/* OSHMEM never hands these over, but they must work beside those that it does. */
static void uneven_and_strided(void) {
    if (!join(1, 0))
        return;
    shmem_collect32(target, source, me + 1, ACTIVE_SET, prepare());
    for (int member = 0, at = 0; member < size; member++)
        for (int index = 0; index <= member; index++)
            CHECK(target[at++] == value(member, index));

    shmem_alltoalls32(target, source, 2, 3, 1, ACTIVE_SET, prepare());
    for (int member = 0; member < size; member++)
        CHECK(target[2 * member] == value(member, 3 * me) && target[2 * member + 1] == 0);
}

int main(int count, char **arguments) {
    const struct scenario scenarios[] = {SCENARIO(all_pes), SCENARIO(all_but_the_first), SCENARIO(odd_pes),
                                         SCENARIO(uneven_and_strided)};
    for (int index = 0; index < SHMEM_SYNC_SIZE; index++)
        syncs[0][index] = syncs[1][index] = SHMEM_SYNC_VALUE;
    CHECK(count == 2);
    shmem_init();
    run_scenario(arguments[1], scenarios, LENGTH(scenarios));
    shmem_finalize();
}
