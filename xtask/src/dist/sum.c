// An MPI program that knows nothing of Unisono.

#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&(int){rank + 1}, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("the sum is %d\n", sum);
    return MPI_Finalize();
}
