/* What collbench.c calls, in MPI. */
#include <mpi.h>

static int is_offered(int kind) { return kind < PUT; }

static void join(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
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

static void call(int kind, int n, int root) {
    MPI_Comm w = MPI_COMM_WORLD;
    MPI_Datatype t = MPI_FLOAT;
    switch (kind) {
    case BARRIER:
        MPI_Barrier(w);
        break;
    case ALLREDUCE:
        MPI_Allreduce(in, out, n, t, MPI_SUM, w);
        break;
    case REDUCE:
        MPI_Reduce(in, out, n, t, MPI_SUM, root, w);
        break;
    case BCAST:
        MPI_Bcast(rank == root ? in : out, n, t, root, w);
        break;
    case ALLGATHER:
        MPI_Allgather(in, n, t, out, n, t, w);
        break;
    case ALLTOALL:
        MPI_Alltoall(in, n, t, out, n, t, w);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter_block(in, out, n, t, MPI_SUM, w);
        break;
    case GATHER:
        MPI_Gather(in, n, t, out, n, t, root, w);
        break;
    case SCATTER:
        MPI_Scatter(in, n, t, out, n, t, root, w);
        break;
    }
}

static void *obtain(size_t bytes, int from_mpi) {
    void *buffer = NULL;
    int failed = from_mpi ? MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &buffer)
                          : posix_memalign(&buffer, 4096, bytes);
    return failed ? NULL : buffer;
}

static void release(float *buffer, int from_mpi) {
    if (from_mpi)
        MPI_Free_mem(buffer);
    else
        free(buffer);
}
