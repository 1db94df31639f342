/* A program with a profiling tool linked in, which sees each of its calls once and hands it on. */
#include <mpi.h>

#include "check.h"

static int starts, sums, waits;

int MPI_Init(int *argc, char ***argv) {
    starts++;
    return PMPI_Init(argc, argv);
}

int MPI_Iallreduce(const void *from, void *into, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                   MPI_Request *request) {
    sums++;
    return PMPI_Iallreduce(from, into, count, type, op, comm, request);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    waits++;
    return PMPI_Wait(request, status);
}

int MPI_Finalize(void) {
    PMPI_Barrier(MPI_COMM_WORLD);
    tally[BARRIER]++;
    return PMPI_Finalize();
}

int main(int argc, char **argv) {
    int ranks, sum = 1;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    tally[ALLREDUCE]++;
    MPI_Finalize();
    CHECK(sum == ranks && starts == 1 && sums == 1 && waits == 1);
    print_tally();
}
