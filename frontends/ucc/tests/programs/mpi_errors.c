/* Wrong MPI programs, on two ranks. Each must be stopped before its end. */
#include <mpi.h>
#include <signal.h>

#include "check.h"

static int me, numbers[64], results[64];
static MPI_Request request = MPI_REQUEST_NULL;

static void counts(void) { MPI_Allreduce(numbers, results, 4 + me, MPI_INT, MPI_SUM, MPI_COMM_WORLD); }
static void non_blocking_counts(void) {
    MPI_Iallreduce(numbers, results, 4 + me, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
}
static void operations(void) {
    MPI_Allreduce(numbers, results, 4, MPI_INT, me ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD);
}
static void roots(void) { MPI_Bcast(numbers, 4, MPI_INT, 1 - me, MPI_COMM_WORLD); }
static void non_blocking_roots(void) {
    MPI_Ireduce(numbers, results, 4, MPI_INT, MPI_SUM, me, MPI_COMM_WORLD, &request);
}

static void overlap(void) {
    MPI_Allreduce(numbers, me ? numbers + 1 : results, 4, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}
static void non_blocking_overlap(void) {
    MPI_Ialltoall(numbers, 4, MPI_INT, me ? numbers + 1 : results, 4, MPI_INT, MPI_COMM_WORLD, &request);
}

static void killed(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (me == 1)
        raise(SIGKILL);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        SCENARIO(counts),
        SCENARIO(non_blocking_counts),
        SCENARIO(operations),
        SCENARIO(roots),
        SCENARIO(non_blocking_roots),
        SCENARIO(overlap),
        SCENARIO(non_blocking_overlap),
        SCENARIO(killed),
    };
    MPI_Init(&argc, &argv);
    /* So that it is not Open MPI that ends the job. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    run_scenario(argv[1], scenarios, LENGTH(scenarios));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    puts("the call returned");
    return MPI_Finalize();
}
