/* What collbench.c calls, in OpenSHMEM. The collectives are those of version 1.4, on the active set of all
 * PEs, since Open MPI has no others. PE 0 alone makes the one-sided calls, on the last PE. */
#include <shmem.h>

/* A PE may be a call ahead of another, and an array serves one call at a time. */
enum { SYNCS = 4 };
static long (*syncs)[SHMEM_SYNC_SIZE];
static float *work;
static double *figures;
static long *word;

static long *next_sync(void) {
    static unsigned turn;
    return syncs[turn++ % SYNCS];
}

static int is_offered(int kind) {
    return form == PLAIN && kind != REDUCE && (kind <= ALLTOALL || (kind >= PUT && kind <= FETCH));
}

static void join(void) {
    shmem_init();
    rank = shmem_my_pe();
    ranks = shmem_n_pes();
    syncs = shmem_malloc(SYNCS * sizeof *syncs);
    figures = shmem_malloc((2 + SHMEM_REDUCE_MIN_WRKDATA_SIZE) * sizeof *figures);
    word = shmem_calloc(1, sizeof *word);
    for (int sync = 0; sync < SYNCS; sync++)
        for (int i = 0; i < SHMEM_SYNC_SIZE; i++)
            syncs[sync][i] = SHMEM_SYNC_VALUE;
    shmem_barrier_all();
}

static void leave(void) { shmem_finalize(); }

static void end_job(int status) { shmem_global_exit(status); }

static void barrier(void) { shmem_barrier_all(); }

/* A batch of calls that do not block lasts until they have taken effect. */
static void complete(void) { shmem_quiet(); }

static double greatest(double mine) {
    figures[0] = mine;
    barrier();
    shmem_double_max_to_all(figures + 1, figures, 1, 0, 0, ranks, figures + 2, next_sync());
    return figures[1];
}

static void call_one_sided(int kind, int n) {
    int last = ranks - 1;
    switch (kind) {
    case PUT:
        shmem_float_put(out, in, n, last);
        shmem_quiet();
        break;
    case PUT_NBI:
        shmem_float_put_nbi(out, in, n, last);
        break;
    case GET:
        shmem_float_get(out, in, n, last);
        break;
    case FETCH_ADD:
        sink = (float)shmem_long_atomic_fetch_add(word, 1, last);
        break;
    case COMPARE_SWAP:
        sink = (float)shmem_long_atomic_compare_swap(word, 0, 0, last);
        break;
    case SWAP:
        sink = (float)shmem_long_atomic_swap(word, 1, last);
        break;
    case ADD:
        shmem_long_atomic_add(word, 1, last);
        break;
    case FETCH:
        sink = (float)shmem_long_atomic_fetch(word, last);
        break;
    }
}

static void call(int kind, int n, int root) {
    switch (kind) {
    case BARRIER:
        shmem_barrier_all();
        break;
    case ALLREDUCE:
        shmem_float_sum_to_all(out, in, n, 0, 0, ranks, work, next_sync());
        break;
    case BCAST:
        shmem_broadcast32(out, in, n, root, 0, 0, ranks, next_sync());
        break;
    case ALLGATHER:
        shmem_fcollect32(out, in, n, 0, 0, ranks, next_sync());
        break;
    case ALLTOALL:
        shmem_alltoall32(out, in, n, 0, 0, ranks, next_sync());
        break;
    default:
        if (rank == 0)
            call_one_sided(kind, n);
    }
}

static void *obtain(size_t bytes, int unused) {
    (void)unused;
    shmem_free(work);
    work = shmem_malloc(bytes / 2 + SHMEM_REDUCE_MIN_WRKDATA_SIZE * sizeof *work);
    return shmem_align(4096, bytes);
}

static void release(float *buffer, int unused) {
    (void)unused;
    shmem_free(buffer);
}
