/* Errors reach the handler of the call's communicator, once. A plain MPI need not notice a mismatch. */
#include "suite.h"

static int handled, handled_code;
static MPI_Comm handled_comm;

static void handle(MPI_Comm *comm, int *code, ...) { handled++, handled_code = *code, handled_comm = *comm; }

static MPI_Comm watched_copy(void) {
    MPI_Comm copy;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_create_errhandler(handle, &handler);
    MPI_Comm_set_errhandler(copy, handler);
    MPI_Errhandler_free(&handler);
    return copy;
}

static int class_of(int code) {
    int class;
    OK(MPI_Error_class(code, &class));
    return class;
}

static void check_handled(MPI_Comm comm) {
    CHECK(handled == 1 && handled_comm == comm && handled_code != MPI_SUCCESS);
    handled = 0;
}

#define REFUSED(class, call) (CHECK(class_of(call) == (class)), check_handled(comm))

static void invalid_arguments(void) {
    MPI_Comm comm = watched_copy();
    MPI_Request request;
    int from[MOST_RANKS] = {0}, into[MOST_RANKS], negative[MOST_RANKS];
    memset(negative, -1, sizeof negative);
    REFUSED(MPI_ERR_ROOT, MPI_Bcast(from, 1, MPI_INT, ranks, comm));
    REFUSED(MPI_ERR_ROOT, MPI_Ireduce(from, into, 1, MPI_INT, MPI_SUM, -77, comm, &request));
    REFUSED(MPI_ERR_COUNT, MPI_Allreduce(from, into, -1, MPI_INT, MPI_SUM, comm));
    REFUSED(MPI_ERR_COUNT, MPI_Alltoallv(from, negative, from, MPI_INT, into, negative, from, MPI_INT, comm));
    REFUSED(MPI_ERR_TYPE, MPI_Bcast(from, 1, MPI_DATATYPE_NULL, 0, comm));
    REFUSED(MPI_ERR_OP, MPI_Allreduce(from, into, 1, MPI_INT, MPI_OP_NULL, comm));
    /* MPI refuses this one itself, and MPICH returns no code once a user's handler has had it. */
    MPI_Allreduce(from, into, 1, MPI_INT, MPI_MAXLOC, comm);
    REFUSED(MPI_ERR_OP, handled_code);
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    /* It takes no place among the persistent collectives, so those below still match. */
    if (me == 0)
        REFUSED(MPI_ERR_ARG,
                MPI_Allreduce_init(NULL, into, 1, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &request));
#endif
    run_each_collective(comm, BLOCKING, 1);
    run_each_collective(comm, LAST_STYLE, 1);
    MPI_Comm_free(&comm);
}

static void check_names_both_calls(int code) {
    char text[MPI_MAX_ERROR_STRING];
    CHECK(code != MPI_SUCCESS);
    OK(MPI_Error_string(code, text, &(int){0}));
    if (strstr(text, "4 x i32") == NULL || strstr(text, "5 x i32") == NULL)
        fail(__FILE__, __LINE__, text);
}

static int mismatch(MPI_Comm comm, enum style style, MPI_Request *request) {
    static int from[5], into[5];
    tally[ALLREDUCE]++;
    return ISSUE(Allreduce, allreduce, from, into, me == 0 ? 4 : 5, MPI_INT, MPI_SUM, comm);
}

static void mismatched_counts(enum style style) {
    MPI_Comm comm = watched_copy();
    MPI_Request request;
    int code = mismatch(comm, style, &request);
    if (style != BLOCKING) {
        OK(code);
        if (style == PERSISTENT)
            OK(MPI_Start(&request));
        code = MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK((request == MPI_REQUEST_NULL) == (style == NON_BLOCKING));
    }
    if (style == PERSISTENT)
        OK(MPI_Request_free(&request));
    check_names_both_calls(code);
    check_handled(comm);
    MPI_Comm_free(&comm);
}

static void error_among_requests(bool waits_for_all) {
    MPI_Comm comm = watched_copy();
    MPI_Request requests[3];
    MPI_Status statuses[3] = {{.MPI_ERROR = -1}, {.MPI_ERROR = -1}, {.MPI_ERROR = -1}};
    int count, slots[3];
    OK(MPI_Irecv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, comm, &requests[0]));
    OK(mismatch(comm, NON_BLOCKING, &requests[1]));
    RUN(BARRIER, MPI_Ibarrier(WORLD, &requests[2]));
    if (waits_for_all) {
        REFUSED(MPI_ERR_IN_STATUS, MPI_Waitall(3, requests, statuses));
        check_names_both_calls(statuses[1].MPI_ERROR);
        for (int slot = 0; slot < 3; slot += 2)
            CHECK(statuses[slot].MPI_ERROR ==
                  (requests[slot] == MPI_REQUEST_NULL ? MPI_SUCCESS : MPI_ERR_PENDING));
    } else {
        int code;
        while ((code = MPI_Waitsome(3, requests, &count, slots, statuses)) == MPI_SUCCESS)
            CHECK(count != MPI_UNDEFINED);
        REFUSED(MPI_ERR_IN_STATUS, code);
        for (int index = 0; index < count; index++)
            CHECK((statuses[index].MPI_ERROR != MPI_SUCCESS) == (slots[index] == 1));
    }
    CHECK(requests[1] == MPI_REQUEST_NULL);
    OK(MPI_Waitall(3, requests, MPI_STATUSES_IGNORE));
    MPI_Comm_free(&comm);
}

/* A non-blocking collective can be neither cancelled nor started. */
static void misused_handles(void) {
    MPI_Request request;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    RUN(BARRIER, MPI_Ibarrier(WORLD, &request));
    CHECK(MPI_Cancel(&request) != MPI_SUCCESS);
    CHECK(MPI_Start(&request) != MPI_SUCCESS);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(class_of(MPI_Barrier(MPI_COMM_NULL)) == MPI_ERR_COMM);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
}

void errors(void) {
    invalid_arguments();
    EACH_STYLE(style) mismatched_counts(style);
    error_among_requests(true);
    error_among_requests(false);
    misused_handles();
    run_each_collective(WORLD, BLOCKING, 1);
}

void fatal_mismatch(void) {
    mismatch(WORLD, BLOCKING, NULL);
    puts("the call returned");
}
