/* Prints the packets that Soft-RoCE sends for each rank and 8-byte allreduce, acknowledgements included. */
#define _POSIX_C_SOURCE 200809L
#include <glob.h>
#include <mpi.h>
#include <stdio.h>

enum { WARM_CALLS = 200, CALLS = 500 };

static long packets_sent(void) {
    glob_t counters = {0};
    long total = 0, count;
    glob("/sys/class/infiniband/*/ports/*/hw_counters/sent_pkts", 0, NULL, &counters);
    for (size_t i = 0; i < counters.gl_pathc; i++) {
        FILE *file = fopen(counters.gl_pathv[i], "r");
        if (file == NULL || fscanf(file, "%ld", &count) != 1)
            MPI_Abort(MPI_COMM_WORLD, 2);
        total += count;
        fclose(file);
    }
    globfree(&counters);
    return total;
}

static void allreduce(int calls, int ranks) {
    for (int call = 0; call < calls; call++) {
        double mine = call, sum;
        MPI_Allreduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        if (sum != mine * ranks)
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    allreduce(WARM_CALLS, ranks);
    long before = rank == 0 ? packets_sent() : 0;
    allreduce(CALLS, ranks);
    if (rank == 0)
        printf("packets,%.2f\n", (double)(packets_sent() - before) / CALLS / ranks);
    /* Keeps the packets of the others' farewells out of the count. */
    allreduce(1, ranks);
    return MPI_Finalize();
}
