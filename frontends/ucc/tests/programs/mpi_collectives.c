/* An ordinary MPI program: every collective that Open MPI hands to UCC, and some that it keeps. */
#include <pthread.h>

#include "mpi_calls.h"

static char *program;

static void run_each_collective(MPI_Comm comm, enum style style, int count) {
    int me, ranks;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &ranks);
    struct call calls[2 * MPI_KINDS];
    run_calls(calls, make_calls(calls, MPI_KINDS, count, me, ranks), comm, style);
    for (struct call *call = calls; call < calls + LENGTH(calls); call++) {
        tally[call->kind] += reaches_ucc(call, style);
        free_call(call);
    }
}

static void run_each_style(MPI_Comm comm, int count) {
    for (enum style style = BLOCKING; style <= PERSISTENT; style++)
        run_each_collective(comm, style, count);
}

static void world(void) {
    for (int size = 0; size < LENGTH(block_sizes); size++)
        run_each_style(MPI_COMM_WORLD, block_sizes[size]);
}

static void communicators(void) {
    int me;
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    /* Later rounds reuse the ids of freed communicators. */
    for (int round = 0; round < 3; round++) {
        MPI_Comm copy, half, reversed;
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
        MPI_Comm_split(copy, round == 0 ? me % 2 : me / 3, me, &half);
        MPI_Comm_split(copy, 0, -me, &reversed);
        run_each_style(copy, 0);
        run_each_collective(copy, NON_BLOCKING, 7);

        /* The request outlives its communicator, and runs beside those of others. */
        int mine = me, greatest = -1, ranks;
        MPI_Request request;
        MPI_Comm_size(copy, &ranks);
        MPI_Iallreduce(&mine, &greatest, 1, MPI_INT, MPI_MAX, copy, &request);
        MPI_Comm_free(&copy);
        run_each_collective(half, round % 2, 1001);
        run_each_collective(reversed, !(round % 2), 1001);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(greatest == ranks - 1);
        MPI_Comm_free(&half);
        MPI_Comm_free(&reversed);
    }
}

static void add(void *input, void *sum, int *count, MPI_Datatype *datatype) {
    (void)datatype;
    for (int index = 0; index < *count; index++)
        ((int32_t *)sum)[index] += ((int32_t *)input)[index];
}

static void fallback(void) {
    MPI_Op_create(add, false, &op);
    run_each_style(MPI_COMM_WORLD, 33);
    MPI_Type_vector(1, 1, 1, MPI_INT32_T, &type);
    MPI_Type_commit(&type);
    run_each_style(MPI_COMM_WORLD, 33);
}

/* A rank that waits in a collective must still serve the send that its peer is held up by. */
static void pending_send(void) {
    enum { BYTES = 1 << 20 };
    static char message[BYTES];
    int me;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    if (me == 0)
        MPI_Irecv(message, BYTES, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
    if (me == 1)
        MPI_Ssend(memset(message, 'x', BYTES), BYTES, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    run_each_collective(MPI_COMM_WORLD, BLOCKING, 1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(me != 0 || message[BYTES - 1] == 'x');
}

/* UCC's displacements are unsigned, but Open MPI passes MPI's as they are. */
static void negative_displacements(void) {
    int me, ranks, all[MOST_RANKS], counts[MOST_RANKS], displacements[MOST_RANKS];
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int rank = 0; rank < ranks; rank++)
        counts[rank] = 1, displacements[rank] = -rank;
    int *last = &all[ranks - 1];
    MPI_Allgatherv(&me, sizeof me, MPI_BYTE, last, counts, displacements, MPI_INT, MPI_COMM_WORLD);
    tally[ALLGATHERV]++;
    for (int rank = 0; rank < ranks; rank++)
        CHECK(last[-rank] == rank);
}

/* Calls recur that differ in one argument, or in none while an earlier one still runs. */
static void repeats(void) {
    enum { COUNT = 3, UNTOUCHED = -1 };
    int me, ranks, buffers[2][2][COUNT];
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    srand(1);
    MPI_Comm comm = MPI_COMM_NULL;
    for (int round = 0; round < 4000; round++) {
        if (round % 1000 == 0) {
            if (round > 0)
                MPI_Comm_free(&comm);
            MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        }
        int *from = buffers[0][rand() % 2], *into = buffers[1][rand() % 2];
        int count = COUNT - rand() % 2, root = rand() % ranks, is_signed = rand() % 2, is_sum = rand() % 2;
        for (int index = 0; index < COUNT; index++)
            from[index] = me == 0 ? -round - 2 : index, into[index] = UNTOUCHED;
        MPI_Datatype datatype = is_signed ? MPI_INT : MPI_UNSIGNED;
        MPI_Op operation = is_sum ? MPI_SUM : MPI_MAX;
        MPI_Request requests[3] = {MPI_REQUEST_NULL};
        MPI_Ibarrier(comm, &requests[1]);
        MPI_Ibarrier(comm, &requests[2]);
        if (rand() % 2)
            MPI_Reduce(from, into, count, datatype, operation, root, comm);
        else
            MPI_Ireduce(from, into, count, datatype, operation, root, comm, &requests[0]);
        MPI_Waitall(LENGTH(requests), requests, MPI_STATUSES_IGNORE);
        tally[BARRIER] += 2;
        tally[REDUCE]++;
        for (int index = 0; index < COUNT; index++) {
            int result = is_sum ? index * (ranks - 1) - round - 2 : is_signed ? index : -round - 2;
            CHECK(into[index] == (me == root && index < count ? result : UNTOUCHED));
        }
    }
    MPI_Comm_free(&comm);
}

static void *run_on_thread(void *comm) {
    for (int round = 0; round < 12; round++)
        run_each_collective(comm, round % 2, block_sizes[round / 5]);
    return NULL;
}

/* The communicators are left for MPI_Finalize, which destroys the context before their teams. */
static void threads(void) {
    MPI_Comm comms[3];
    pthread_t workers[LENGTH(comms)];
    for (int index = 0; index < LENGTH(comms); index++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[index]);
    for (int index = 0; index < LENGTH(comms); index++)
        pthread_create(&workers[index], NULL, run_on_thread, comms[index]);
    for (int index = 0; index < LENGTH(comms); index++)
        pthread_join(workers[index], NULL);
}

static void two_jobs(void) {
    MPI_Comm between, merged;
    MPI_Comm_get_parent(&between);
    bool is_child = between != MPI_COMM_NULL;
    if (!is_child)
        MPI_Comm_spawn(program, (char *[]){"two_jobs", NULL}, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &between,
                       MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(between, is_child, &merged);
    run_each_collective(merged, BLOCKING, 5);
    run_each_collective(merged, NON_BLOCKING, 5);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&between);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        SCENARIO(world),   SCENARIO(communicators), SCENARIO(fallback), SCENARIO(pending_send),
        SCENARIO(repeats), SCENARIO(threads),       SCENARIO(two_jobs), SCENARIO(negative_displacements)};
    int level = strcmp(argv[1], "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
    MPI_Init_thread(&argc, &argv, level, &provided);
    CHECK(provided >= level);
    program = argv[0];
    run_scenario(argv[1], scenarios, LENGTH(scenarios));
    return MPI_Finalize();
}
