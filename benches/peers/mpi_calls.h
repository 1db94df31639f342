/* What collbench.c calls, in MPI. */
#include <mpi.h>

enum { MOST_RANKS = 1024 };
static MPI_Datatype type;
static MPI_Op op;
/* By root, for the buffers at hand. */
static MPI_Request prepared[PUT][MOST_RANKS];

static int is_offered(int kind) {
    int reduces = kind == ALLREDUCE || kind == REDUCE || kind == REDUCE_SCATTER || kind == SCAN;
    if (kind >= PUT)
        return kind >= DUP;
    switch (form) {
    case UNEVEN:
        return kind >= ALLGATHER && kind <= SCATTER;
    case IN_PLACE:
        return kind != BARRIER && kind != BCAST && kind != SCATTER;
    case I8:
    case I16:
        return reduces;
    case STRIDED:
        return kind != BARRIER && !reduces;
    default:
        return 1;
    }
}

static void join(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks > MOST_RANKS)
        MPI_Abort(MPI_COMM_WORLD, 2);
    type = form == I8 ? MPI_UINT8_T : form == I16 ? MPI_UINT16_T : MPI_FLOAT;
    /* Open MPI's sums of narrow integers saturate, and would fail the check. */
    op = type == MPI_FLOAT ? MPI_SUM : MPI_MAX;
    if (form == STRIDED) {
        MPI_Type_create_resized(MPI_FLOAT, 0, 2 * sizeof(float), &type);
        MPI_Type_commit(&type);
    }
    for (int kind = 0; kind < PUT; kind++)
        for (int root = 0; root < ranks; root++)
            prepared[kind][root] = MPI_REQUEST_NULL;
}

static void leave(void) { MPI_Finalize(); }

static void end_job(int status) { MPI_Abort(MPI_COMM_WORLD, status); }

static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

static void complete(void) {}

static double greatest(double mine) {
    double most;
    MPI_Allreduce(&mine, &most, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return most;
}

/* One of the collectives that have a single count, with `CALL` for its style. */
#define EVEN_CALL(CALL)                                                                                      \
    switch (kind) {                                                                                          \
    case BARRIER:                                                                                            \
        CALL(Barrier, Ibarrier, w);                                                                          \
        break;                                                                                               \
    case ALLREDUCE:                                                                                          \
        CALL(Allreduce, Iallreduce, from, out, n, t, op, w);                                                 \
        break;                                                                                               \
    case REDUCE:                                                                                             \
        CALL(Reduce, Ireduce, rank == root ? from : in, out, n, t, op, root, w);                             \
        break;                                                                                               \
    case BCAST:                                                                                              \
        CALL(Bcast, Ibcast, rank == root ? in : out, n, t, root, w);                                         \
        break;                                                                                               \
    case ALLGATHER:                                                                                          \
        CALL(Allgather, Iallgather, from, n, t, out, n, t, w);                                               \
        break;                                                                                               \
    case ALLTOALL:                                                                                           \
        CALL(Alltoall, Ialltoall, from, n, t, out, n, t, w);                                                 \
        break;                                                                                               \
    case REDUCE_SCATTER:                                                                                     \
        CALL(Reduce_scatter_block, Ireduce_scatter_block, from, out, n, t, op, w);                           \
        break;                                                                                               \
    case GATHER:                                                                                             \
        CALL(Gather, Igather, rank == root ? from : in, n, t, out, n, t, root, w);                           \
        break;                                                                                               \
    case SCATTER:                                                                                            \
        CALL(Scatter, Iscatter, in, n, t, out, n, t, root, w);                                               \
        break;                                                                                               \
    case SCAN:                                                                                               \
        CALL(Scan, Iscan, from, out, n, t, op, w);                                                           \
        break;                                                                                               \
    }
#define BLOCK(NAME, INAME, ...) MPI_##NAME(__VA_ARGS__)
#define POST(NAME, INAME, ...) MPI_##INAME(__VA_ARGS__, request)
#define PREPARE(NAME, INAME, ...) MPI_##NAME##_init(__VA_ARGS__, MPI_INFO_NULL, request)

static void call_uneven(int kind, int n, int root) {
    static int counts[MOST_RANKS], places[MOST_RANKS];
    if (counts[0] != n)
        for (int r = 0; r < ranks; r++)
            counts[r] = n, places[r] = r * n;
    MPI_Comm w = MPI_COMM_WORLD;
    MPI_Datatype t = MPI_FLOAT;
    switch (kind) {
    case ALLGATHER:
        MPI_Allgatherv(in, n, t, out, counts, places, t, w);
        break;
    case ALLTOALL:
        MPI_Alltoallv(in, counts, places, t, out, counts, places, t, w);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter(in, out, counts, t, op, w);
        break;
    case GATHER:
        MPI_Gatherv(in, n, t, out, counts, places, t, root, w);
        break;
    case SCATTER:
        MPI_Scatterv(in, counts, places, t, out, n, t, root, w);
        break;
    }
}

static void use_a_communicator(int kind) {
    MPI_Comm made;
    if (kind == DUP)
        MPI_Comm_dup(MPI_COMM_WORLD, &made);
    else
        MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &made);
    MPI_Barrier(made);
    MPI_Comm_free(&made);
}

static void call(int kind, int n, int root) {
    MPI_Comm w = MPI_COMM_WORLD;
    MPI_Datatype t = type;
    const void *from = form == IN_PLACE ? MPI_IN_PLACE : in;
    n *= form == I8 ? 4 : form == I16 ? 2 : 1;
    if (kind >= DUP) {
        use_a_communicator(kind);
    } else if (form == UNEVEN) {
        call_uneven(kind, n, root);
    } else if (form == NONBLOCKING) {
        MPI_Request posted, *request = &posted;
        EVEN_CALL(POST)
        MPI_Wait(request, MPI_STATUS_IGNORE);
    } else if (form == PERSISTENT) {
        MPI_Request *request = &prepared[kind][root];
        if (*request == MPI_REQUEST_NULL)
            EVEN_CALL(PREPARE)
        MPI_Start(request);
        MPI_Wait(request, MPI_STATUS_IGNORE);
    } else {
        EVEN_CALL(BLOCK)
    }
}

static void *obtain(size_t bytes, int from_mpi) {
    void *buffer = NULL;
    int failed = from_mpi ? MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &buffer)
                          : posix_memalign(&buffer, 4096, bytes);
    return failed ? NULL : buffer;
}

static void release(float *buffer, int from_mpi) {
    for (int kind = 0; kind < PUT; kind++)
        for (int root = 0; root < ranks; root++)
            if (prepared[kind][root] != MPI_REQUEST_NULL)
                MPI_Request_free(&prepared[kind][root]);
    if (from_mpi)
        MPI_Free_mem(buffer);
    else
        free(buffer);
}
