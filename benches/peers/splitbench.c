/* Times short-lived teams: each is made, reduces 8 bytes, and is destroyed. It is built
 * against MPI, or with -DOPENSHMEM against Unisono's OpenSHMEM.
 *
 *   splitbench [TEAMS]
 *
 * Prints `what,nanoseconds,kibibytes`: the time for one team on rank 0, and how much that
 * rank's resident memory grew over all of them. The teams take turns to hold all ranks
 * forwards and backwards. OpenSHMEM also times a stub's split together with its destruction.
 * A wrong sum ends the run with status 1. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

static int rank, ranks;

#ifdef OPENSHMEM
#include <shmemx.h>

static void join(void) {
    shmem_init();
    rank = shmem_my_pe(), ranks = shmem_n_pes();
}

static void leave(void) { shmem_finalize(); }

static shmem_team_t split(int turn, long usage) {
    shmem_team_t team;
    int start = turn % 2 ? ranks - 1 : 0, stride = turn % 2 ? -1 : 1;
    if (shmem_team_split_strided(SHMEM_TEAM_WORLD, start, stride, ranks, NULL, usage, &team))
        exit(1);
    return team;
}

static long sum_on_a_new_team(int turn) {
    static long mine, sum;
    shmem_team_t team = split(turn, 0);
    mine = turn;
    shmem_long_sum_reduce(team, &sum, &mine, 1);
    shmem_team_destroy(team);
    return sum;
}

static void stub(int turn) { shmem_team_destroy(split(turn, SHMEMX_TEAM_STUB)); }
#else
#include <mpi.h>

static void join(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}

static void leave(void) { MPI_Finalize(); }

static long sum_on_a_new_team(int turn) {
    long mine = turn, sum;
    MPI_Comm team;
    MPI_Comm_split(MPI_COMM_WORLD, 0, turn % 2 ? -rank : rank, &team);
    MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, team);
    MPI_Comm_free(&team);
    return sum;
}
#endif

static void full(int turn) {
    if (sum_on_a_new_team(turn) != (long)turn * ranks) {
        fprintf(stderr, "splitbench: team %d gave a wrong sum\n", turn);
        exit(1);
    }
}

static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e9 * now.tv_sec + now.tv_nsec;
}

static long peak_kibibytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void measure(const char *what, void (*cycle)(int), int teams) {
    /* Enough to touch every page of a transport's rings. */
    enum { WARM_UP = 1000 };
    for (int turn = 0; turn < WARM_UP; turn++)
        cycle(turn);
    long before = peak_kibibytes();
    double start = nanoseconds();
    for (int turn = 0; turn < teams; turn++)
        cycle(turn);
    double each = (nanoseconds() - start) / teams;
    if (rank == 0)
        printf("%s,%.0f,%ld\n", what, each, peak_kibibytes() - before);
}

int main(int argc, char **argv) {
    int teams = argc > 1 ? atoi(argv[1]) : 10000;
    if (teams < 1) {
        fprintf(stderr, "usage: splitbench [TEAMS]\n");
        return 2;
    }
    join();
    measure("full", full, teams);
#ifdef OPENSHMEM
    measure("stub", stub, teams);
#endif
    leave();
    return 0;
}
