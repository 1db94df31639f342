/* An ordinary OpenSHMEM 1.4 program, on all PEs and on the odd ones. */
#include <shmem.h>
#include <stdint.h>

#include "check.h"

enum { COUNT = 300, MOST_PES = 8 };

static long syncs[2][SHMEM_SYNC_SIZE];
static int source[COUNT * MOST_PES], target[COUNT * MOST_PES], work[COUNT];

static int value(int pe, int index) { return pe * 10000 + index; }

/* Each call gets a clean target, and a pSync that nobody still uses. */
static long *prepare(enum kind kind, int start, int log_stride, int size) {
    memset(target, 0, sizeof target);
    shmem_barrier(start, log_stride, size, syncs[0]);
    tally[BARRIER]++;
    tally[kind]++;
    return syncs[1];
}

static void run_on_active_set(int start, int log_stride, int size) {
    int me = (shmem_my_pe() - start) >> log_stride, stride = 1 << log_stride, root = size - 1;
    long *sync = prepare(BROADCAST, start, log_stride, size);
    shmem_broadcast32(target, source, COUNT, root, start, log_stride, size, sync);
    for (int index = 0; index < COUNT; index++)
        CHECK(target[index] == (me == root ? 0 : value(start + root * stride, index)));

    sync = prepare(ALLREDUCE, start, log_stride, size);
    shmem_int_max_to_all(target, source, COUNT, start, log_stride, size, work, sync);
    for (int index = 0; index < COUNT; index++)
        CHECK(target[index] == value(start + (size - 1) * stride, index));

    sync = prepare(ALLGATHER, start, log_stride, size);
    shmem_fcollect32(target, source, COUNT, start, log_stride, size, sync);
    for (int index = 0; index < COUNT * size; index++)
        CHECK(target[index] == value(start + index / COUNT * stride, index % COUNT));

    sync = prepare(ALLTOALL, start, log_stride, size);
    shmem_alltoall32(target, source, COUNT, start, log_stride, size, sync);
    for (int index = 0; index < COUNT * size; index++)
        CHECK(target[index] == value(start + index / COUNT * stride, me * COUNT + index % COUNT));
}

int main(void) {
    for (int index = 0; index < SHMEM_SYNC_SIZE; index++)
        syncs[0][index] = syncs[1][index] = SHMEM_SYNC_VALUE;
    shmem_init();
    for (int index = 0; index < LENGTH(source); index++)
        source[index] = value(shmem_my_pe(), index);
    run_on_active_set(0, 0, shmem_n_pes());
    shmem_barrier_all();
    if (shmem_my_pe() % 2 == 1)
        run_on_active_set(1, 1, shmem_n_pes() / 2);
    print_tally();
    shmem_finalize();
}
