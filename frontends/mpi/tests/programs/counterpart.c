/* A rank in C, for a job whose other ranks run bindings.F90. */
#include "suite/suite.h"

static void append(void *first, void *second, int *count, MPI_Datatype *datatype) {
    CHECK(*count == 1 && *datatype == MPI_INTEGER);
    int scale = 10;
    while (scale <= *(int *)second)
        scale *= 10;
    *(int *)second += *(int *)first * scale;
}

int me, ranks;

int main(int argc, char **argv) {
    MPI_Comm copy;
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_rank(copy, &me);
    MPI_Comm_size(copy, &ranks);
    double total = me + 0.5, pair[] = {me > 0, me};
    int truth[] = {me == 0, true}, number = me + 1;
    RUN(ALLREDUCE, MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, copy));
    RUN(ALLREDUCE, MPI_Allreduce(MPI_IN_PLACE, truth, 2, MPI_LOGICAL, MPI_LAND, copy));
    OK(MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, copy));
    CHECK(total == ranks * ranks / 2.0 && !truth[0] && truth[1] && pair[0] == 1 && pair[1] == 1);
    MPI_Op_create(append, false, &op);
    RUN(SCAN, MPI_Scan(MPI_IN_PLACE, &number, 1, MPI_INTEGER, op, copy));
    CHECK(number % 10 == me + 1 && number / 10 % 10 == me);
    MPI_Op_free(&op);

    int from[MOST_RANKS], into[MOST_RANKS], ones[MOST_RANKS], offsets[MOST_RANKS];
    MPI_Datatype types[MOST_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        from[rank] = 10 * me + rank, ones[rank] = 1, offsets[rank] = rank * sizeof(int),
        types[rank] = MPI_INTEGER;
    for (int round = 1; round <= 20; round++) {
        MPI_Request barrier, request[1];
        enum style style = round % 2 ? NON_BLOCKING : LAST_STYLE;
        RUN(BARRIER, MPI_Ibarrier(copy, &barrier));
        RUN(ALLTOALLV,
            ISSUE_WITH(, Alltoallw, alltoallw, from, ones, offsets, types, into, ones, offsets, types, copy));
        complete(style, request);
        MPI_Wait(&barrier, MPI_STATUS_IGNORE);
        for (int rank = 0; rank < ranks; rank++)
            CHECK(into[rank] == 10 * rank + me);
    }
    MPI_Comm_free(&copy);
    MPI_Finalize();
    print_tally();
}
