/* Every collective, in every style, on integers. */
#include "suite.h"

static void every_size(void) {
    EACH_STYLE(style) {
        run_each_collective(WORLD, style, 0);
        for (int size = 0; size < LENGTH(block_sizes); size++)
            run_each_collective(WORLD, style, block_sizes[size]);
    }
}

/* What only the root needs may be anything elsewhere, and so may a count and type beside MPI_IN_PLACE. */
static void ignored_arguments(void) {
    int all[MOST_RANKS], counts[MOST_RANKS], displacements[MOST_RANKS], mine = me, sum = 0;
    for (int rank = 0; rank < ranks; rank++)
        counts[rank] = 1, displacements[rank] = -rank;
    int *last = &all[ranks - 1];
    if (me == 0) {
        *last = 0;
        RUN(GATHERV,
            MPI_Gatherv(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, last, counts, displacements, MPI_INT, 0, WORLD));
        for (int rank = 0; rank < ranks; rank++)
            CHECK(last[-rank] == rank);
        RUN(SCATTER, MPI_Scatter(all, 1, MPI_INT, MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, 0, WORLD));
    } else {
        RUN(GATHERV, MPI_Gatherv(&mine, 1, MPI_INT, NULL, NULL, NULL, MPI_DATATYPE_NULL, 0, WORLD));
        RUN(SCATTER, MPI_Scatter(NULL, -1, MPI_DATATYPE_NULL, &mine, 1, MPI_INT, 0, WORLD));
        CHECK(mine == ranks - 1 - me);
    }
    RUN(REDUCE, MPI_Reduce(&(int){1}, me == 0 ? &sum : NULL, 1, MPI_INT, MPI_SUM, 0, WORLD));
    CHECK(sum == (me == 0 ? ranks : 0));
    RUN(EXSCAN, MPI_Exscan(&(int){1}, me == 0 ? NULL : &sum, 1, MPI_INT, MPI_SUM, WORLD));
    CHECK(me == 0 || sum == me);
    RUN(ALLREDUCE, MPI_Allreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, WORLD));
    RUN(BROADCAST, MPI_Bcast(NULL, 0, MPI_INT, 0, WORLD));
}

/* The standard does not promise it, but programs expect the rest of the buffer to stay as it was. */
static void reduce_scatter_keeps_other_blocks(enum style style) {
    int numbers[MOST_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        numbers[rank] = rank + 1;
    RUN_IN_STYLE(REDUCE_SCATTER, Reduce_scatter_block, reduce_scatter_block, MPI_IN_PLACE, numbers, 1,
                 MPI_INT, MPI_SUM, WORLD);
    for (int rank = 0; rank < ranks; rank++)
        CHECK(numbers[rank] == (rank == 0 ? (me + 1) * ranks : rank + 1));
}

/* Calls recur that differ in one argument, or only in what their arrays hold. */
static void similar_calls(void) {
    enum { COUNT = 3 };
    int buffers[4][COUNT], all[COUNT * MOST_RANKS], counts[MOST_RANKS], displacements[MOST_RANKS];
    srand(1);
    for (int round = 0; round < 300; round++) {
        int *from = buffers[rand() % 2], *into = buffers[2 + rand() % 2];
        int count = COUNT - rand() % 2, is_signed = rand() % 2, is_sum = rand() % 2,
            stride = COUNT - rand() % 2;
        for (int index = 0; index < COUNT; index++)
            from[index] = me == 0 ? -round - 2 : 1, into[index] = UNTOUCHED;
        RUN(ALLREDUCE, MPI_Allreduce(from, into, count, is_signed ? MPI_INT : MPI_UNSIGNED,
                                     is_sum ? MPI_SUM : MPI_MAX, WORLD));
        int result = is_sum ? ranks - round - 3 : is_signed ? 1 : -round - 2;
        CHECK(into[0] == result && into[COUNT - 1] == (count == COUNT ? result : UNTOUCHED));

        for (int rank = 0; rank < ranks; rank++)
            counts[rank] = 1, displacements[rank] = rank * stride;
        memset(all, 0, sizeof all);
        RUN(ALLGATHERV, MPI_Allgatherv(from, 1, MPI_INT, all, counts, displacements, MPI_INT, WORLD));
        CHECK(all[0] == -round - 2 && all[stride] == 1);
    }
}

void collectives(void) {
    every_size();
#ifdef HAS_LARGE_COUNTS
    is_large = true;
    every_size();
    is_large = false;
#endif
    EACH_STYLE(style) reduce_scatter_keeps_other_blocks(style);
    ignored_arguments();
    similar_calls();
}

void allocations(void) {
    for (int round = 0; round < 3; round++) {
        int *from, *into;
        void *empty;
        OK(MPI_Alloc_mem(MANY * sizeof(int), MPI_INFO_NULL, &from));
        OK(MPI_Alloc_mem(MANY * sizeof(int), MPI_INFO_NULL, &into));
        OK(MPI_Alloc_mem(0, MPI_INFO_NULL, &empty));
        for (int index = 0; index < MANY; index++)
            from[index] = index + round;
        RUN(ALLREDUCE, MPI_Allreduce(from, into, MANY, MPI_INT, MPI_SUM, WORLD));
        for (int index = 0; index < MANY; index++)
            CHECK(into[index] == (index + round) * ranks);

        /* MPI's own calls take such memory too. */
        OK(MPI_Sendrecv(from, MANY, MPI_INT, (me + 1) % ranks, 0, into, MANY, MPI_INT, MPI_ANY_SOURCE, 0,
                        WORLD, MPI_STATUS_IGNORE));
        CHECK(memcmp(from, into, MANY * sizeof(int)) == 0);
        OK(MPI_Free_mem(from));
        OK(MPI_Free_mem(into));
        OK(MPI_Free_mem(empty));
    }
}

/* More bytes than an int can count, and as many elements where MPI has such calls. */
void huge_counts(void) {
    const size_t bytes = (size_t)2049 << 20;
    char *buffer = malloc(bytes);
    memset(buffer, me == 0 ? 'x' : 0, bytes);
#ifdef HAS_LARGE_COUNTS
    RUN(BROADCAST, MPI_Bcast_c(buffer, bytes, MPI_CHAR, 0, WORLD));
#else
    RUN(BROADCAST, MPI_Bcast(buffer, bytes / sizeof(double), MPI_DOUBLE, 0, WORLD));
#endif
    CHECK(buffer[0] == 'x' && memcmp(buffer, buffer + 1, bytes - 1) == 0);
    free(buffer);
}
