/* MPI and OpenSHMEM in one program, each on the other's memory. */
#include <assert.h>
#include <mpi.h>
#include <shmem.h>
#include <stdio.h>

int main(void) {
    static int token, tokens;
    int rank, size;
    MPI_Init(NULL, NULL);
    shmem_init();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    assert(rank == shmem_my_pe() && size == shmem_n_pes());

    shmem_p(&token, rank + 1, (rank + 1) % size);
    shmem_quiet();
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Allreduce(&token, &tokens, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    assert(token % size == rank && tokens == size * (size + 1) / 2);

    shmem_finalize();
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    printf("PE %d of %d has its token\n", rank, size);
}
