/* One ordinary MPI program. Each of its arguments names a group of scenarios, which it runs. */
#pragma once

#include "mpi_calls.h"

#define WORLD MPI_COMM_WORLD
#define OK(call) CHECK((call) == MPI_SUCCESS)
/* Makes a call that must appear in the statistics. */
#define RUN(kind, call) (OK(call), tally[kind]++)
#define EACH_STYLE(style) for (enum style style = BLOCKING; style <= LAST_STYLE; style++)

/* This many integers take several rounds of any transport. */
enum { MANY = 1 << 20, CALLS = 2 * (MPI_KINDS + 2) };

extern int me, ranks;
extern char *program;

void collectives(void), allocations(void), datatypes(void), random_datatypes(void), user_sums(void),
    operations(void), operations_at_home(void), predefined_operations(void), requests(void),
    persistence(void), progress(void), errors(void), fatal_mismatch(void), communicators(void),
    foreign_communicators(void), two_jobs(void), sessions(void), threads(void), files(void),
    huge_counts(void);

/* Each of MPI's collectives but alltoallw, in place and not. */
static inline void make_every_call(struct call calls[CALLS], MPI_Comm comm, int count) {
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    make_some_calls(calls + make_calls(calls, MPI_KINDS, count, rank, size), SCAN, KINDS, count, rank, size);
}

static inline void run_each_collective(MPI_Comm comm, enum style style, int count) {
    struct call calls[CALLS];
    make_every_call(calls, comm, count);
    run_calls(calls, CALLS, comm, style);
    for (int index = 0; index < CALLS; index++) {
        tally[calls[index].kind]++;
        free_call(&calls[index]);
    }
}

/* Runs what was issued in any style to its end. */
static inline void complete(enum style style, MPI_Request *request) {
    if (style == PERSISTENT)
        OK(MPI_Start(request));
    if (style != BLOCKING)
        OK(MPI_Wait(request, MPI_STATUS_IGNORE));
    if (style == PERSISTENT)
        OK(MPI_Request_free(request));
}

#define RUN_IN_STYLE(kind, ...)                                                                              \
    do {                                                                                                     \
        MPI_Request request[1];                                                                              \
        RUN(kind, ISSUE(__VA_ARGS__));                                                                       \
        complete(style, request);                                                                            \
    } while (0)

static inline MPI_Datatype committed(MPI_Datatype datatype) {
    OK(MPI_Type_commit(&datatype));
    return datatype;
}

/* Integers with a gap of one after each. */
static inline MPI_Datatype spaced_integer(void) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    return committed(spaced);
}

/* A user's operation that amounts to MPI_SUM, for any contiguous type of integers. */
static inline void add(void *input, void *sum, int *count, MPI_Datatype *datatype) {
    int size;
    OK(MPI_Type_size(*datatype, &size));
    for (size_t index = 0; index < *count * (size / sizeof(int32_t)); index++)
        ((int32_t *)sum)[index] += ((int32_t *)input)[index];
}

/* A non-blocking sum, on a communicator with the world's ranks. */
static inline struct call begin_sum(MPI_Comm comm, int count, MPI_Request *request) {
    struct call call = make_call((struct call){.kind = ALLREDUCE, .count = count, .me = me, .ranks = ranks});
    RUN(ALLREDUCE, issue(&call, comm, NON_BLOCKING, request));
    return call;
}

static inline void end_call(struct call *call) {
    check_result(call);
    free_call(call);
}
