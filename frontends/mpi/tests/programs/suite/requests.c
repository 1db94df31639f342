/* Requests of collectives beside those of messages, in every call that waits or tests. */
#include "suite.h"

enum { SUM, NOTHING, RECEIVE, LARGE_SUM, SEND, RESTARTABLE, IDLE, SLOTS, TAG = 7 };

struct mixture {
    MPI_Request requests[SLOTS];
    MPI_Status statuses[SLOTS];
    bool is_ignoring, is_pending[SLOTS];
    int pending, received;
};

static void note(struct mixture *mixture, int slot, const MPI_Status *status) {
    CHECK(slot >= 0 && slot < SLOTS && mixture->is_pending[slot]);
    mixture->is_pending[slot] = false;
    mixture->pending--;
    CHECK((mixture->requests[slot] == MPI_REQUEST_NULL) == (slot != RESTARTABLE));
    if (mixture->is_ignoring)
        return;
    int is_cancelled;
    OK(MPI_Test_cancelled(status, &is_cancelled));
    CHECK(!is_cancelled);
    CHECK(slot != RECEIVE || (status->MPI_TAG == TAG && status->MPI_SOURCE == (me + ranks - 1) % ranks));
}

static MPI_Status *one(struct mixture *mixture) {
    return mixture->is_ignoring ? MPI_STATUS_IGNORE : mixture->statuses;
}
static MPI_Status *all(struct mixture *mixture) {
    return mixture->is_ignoring ? MPI_STATUSES_IGNORE : mixture->statuses;
}

/* Each of these makes one call that waits or tests, or one for each request. */

static void singly(struct mixture *mixture, bool waits) {
    for (int slot = 0, is_done = true; slot < SLOTS; slot++) {
        MPI_Request *request = &mixture->requests[slot];
        OK(waits ? MPI_Wait(request, one(mixture)) : MPI_Test(request, &is_done, one(mixture)));
        CHECK(is_done || mixture->is_pending[slot]);
        if (is_done && mixture->is_pending[slot])
            note(mixture, slot, mixture->statuses);
    }
}

static void together(struct mixture *mixture, bool waits) {
    int is_done = true;
    MPI_Request before[SLOTS];
    memcpy(before, mixture->requests, sizeof before);
    OK(waits ? MPI_Waitall(SLOTS, mixture->requests, all(mixture))
             : MPI_Testall(SLOTS, mixture->requests, &is_done, all(mixture)));
    CHECK(is_done || memcmp(before, mixture->requests, sizeof before) == 0);
    for (int slot = 0; is_done && slot < SLOTS; slot++)
        if (mixture->is_pending[slot])
            note(mixture, slot, &mixture->statuses[slot]);
    CHECK(!is_done || mixture->is_ignoring || mixture->statuses[NOTHING].MPI_TAG == MPI_ANY_TAG);
}

static void any(struct mixture *mixture, bool waits) {
    int is_done = true, slot;
    OK(waits ? MPI_Waitany(SLOTS, mixture->requests, &slot, one(mixture))
             : MPI_Testany(SLOTS, mixture->requests, &slot, &is_done, one(mixture)));
    if (mixture->pending > 0 && is_done)
        note(mixture, slot, mixture->statuses);
    else
        CHECK(slot == MPI_UNDEFINED && (bool)is_done == (mixture->pending == 0));
}

static void some(struct mixture *mixture, bool waits) {
    int count, slots[SLOTS];
    OK((waits ? MPI_Waitsome : MPI_Testsome)(SLOTS, mixture->requests, &count, slots, all(mixture)));
    CHECK(mixture->pending == 0 ? count == MPI_UNDEFINED : count >= waits);
    for (int index = 0; index < count; index++)
        note(mixture, slots[index], &mixture->statuses[index]);
}

/* Asking alone must bring a request to its end, and must not free it. */
static void after_asking(struct mixture *mixture, bool waits) {
    for (int slot = 0; slot < SLOTS; slot++)
        for (int is_done = false; !is_done;)
            OK(MPI_Request_get_status(mixture->requests[slot], &is_done, one(mixture)));
    together(mixture, waits);
    CHECK(mixture->pending == 0);
}

#if MPI_VERSION > 4 || (MPI_VERSION == 4 && MPI_SUBVERSION > 0)
static void after_asking_many(struct mixture *mixture, bool waits) {
    int is_done = false, count = 0, slots[SLOTS];
    while (!is_done)
        OK(MPI_Request_get_status_any(SLOTS, mixture->requests, slots, &is_done, one(mixture)));
    CHECK(mixture->pending == 0 ? slots[0] == MPI_UNDEFINED : mixture->is_pending[slots[0]]);
    for (is_done = false; waits && !is_done;)
        OK(MPI_Request_get_status_all(SLOTS, mixture->requests, &is_done, all(mixture)));
    while (count != (mixture->pending > 0 ? mixture->pending : MPI_UNDEFINED))
        OK(MPI_Request_get_status_some(SLOTS, mixture->requests, &count, slots, all(mixture)));
    together(mixture, false);
    CHECK(mixture->pending == 0);
}
#else
#define after_asking_many after_asking
#endif

static void mix(void (*step)(struct mixture *, bool), bool waits, bool is_ignoring) {
    struct mixture mixture = {
        .is_ignoring = is_ignoring,
        .pending = 5,
        .is_pending = {
            [SUM] = true, [RECEIVE] = true, [LARGE_SUM] = true, [SEND] = true, [RESTARTABLE] = true}};
    MPI_Request *requests = mixture.requests;
    requests[NOTHING] = MPI_REQUEST_NULL;
#ifdef HAS_PERSISTENT
    OK(MPI_Barrier_init(WORLD, MPI_INFO_NULL, &requests[IDLE]));
    RUN(BARRIER, MPI_Barrier_init(WORLD, MPI_INFO_NULL, &requests[RESTARTABLE]));
#else
    OK(MPI_Recv_init(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[IDLE]));
    OK(MPI_Recv_init(NULL, 0, MPI_INT, me, 0, WORLD, &requests[RESTARTABLE]));
#endif
    OK(MPI_Start(&requests[RESTARTABLE]));
#ifndef HAS_PERSISTENT
    OK(MPI_Send(NULL, 0, MPI_INT, me, 0, WORLD));
#endif
    struct call sums[] = {begin_sum(WORLD, 1, &requests[SUM]), begin_sum(WORLD, 70001, &requests[LARGE_SUM])};
    OK(MPI_Irecv(&mixture.received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[RECEIVE]));
    OK(MPI_Issend(&me, 1, MPI_INT, (me + 1) % ranks, TAG, WORLD, &requests[SEND]));
    while (mixture.pending > 0)
        step(&mixture, waits);
    /* Now all are null or inactive. */
    step(&mixture, waits);
    CHECK(mixture.received == (me + ranks - 1) % ranks);
    end_call(&sums[0]), end_call(&sums[1]);
    OK(MPI_Request_free(&requests[IDLE]));
    OK(MPI_Request_free(&requests[RESTARTABLE]));
    CHECK(requests[IDLE] == MPI_REQUEST_NULL);
}

/* Rank 1 joins the sum only when it is told to, so until then no call may find that at its end. */
static void held_back(void) {
    MPI_Request requests[2];
    int is_done, slot, count;
    RUN(BARRIER, MPI_Barrier(WORLD));
    if (me == 1) {
        OK(MPI_Send(NULL, 0, MPI_INT, 0, 1, WORLD));
        OK(MPI_Recv(NULL, 0, MPI_INT, 0, 2, WORLD, MPI_STATUS_IGNORE));
    }
    struct call sum = begin_sum(WORLD, 1, &requests[0]);
    if (me == 0) {
        OK(MPI_Irecv(NULL, 0, MPI_INT, 1, 1, WORLD, &requests[1]));
        for (is_done = false; !is_done;)
            OK(MPI_Request_get_status(requests[1], &is_done, MPI_STATUS_IGNORE));
        OK(MPI_Testall(2, requests, &is_done, MPI_STATUSES_IGNORE));
        CHECK(!is_done && requests[1] != MPI_REQUEST_NULL);
        OK(MPI_Waitany(2, requests, &slot, MPI_STATUS_IGNORE));
        CHECK(slot == 1);
        OK(MPI_Testany(2, requests, &slot, &is_done, MPI_STATUS_IGNORE));
        CHECK(!is_done && slot == MPI_UNDEFINED);
        OK(MPI_Testsome(2, requests, &count, (int[2]){0}, MPI_STATUSES_IGNORE));
        CHECK(count == 0);
        OK(MPI_Request_get_status(requests[0], &is_done, MPI_STATUS_IGNORE));
        CHECK(!is_done);
        OK(MPI_Send(NULL, 0, MPI_INT, 1, 2, WORLD));
    }
    OK(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
    end_call(&sum);
}

/* Each request has a handle of its own, also in Fortran. */
static void many_at_once(void) {
    enum { COUNT = 1000 };
    int sums[COUNT];
    MPI_Request requests[COUNT];
    for (int index = 0; index < COUNT; index++) {
        sums[index] = index;
        RUN(ALLREDUCE,
            MPI_Iallreduce(MPI_IN_PLACE, &sums[index], 1, MPI_INT, MPI_SUM, WORLD, &requests[index]));
#ifndef MPI_ABI_VERSION
        requests[index] = MPI_Request_f2c(MPI_Request_c2f(requests[index]));
#endif
    }
    OK(MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE));
    for (int index = 0; index < COUNT; index++)
        CHECK(sums[index] == index * ranks);
}

static void cancelled_receive(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int is_cancelled;
    RUN(BARRIER, MPI_Ibarrier(WORLD, &requests[0]));
    OK(MPI_Irecv(NULL, 0, MPI_INT, 0, 99, WORLD, &requests[1]));
    OK(MPI_Cancel(&requests[1]));
    OK(MPI_Waitall(2, requests, statuses));
    OK(MPI_Test_cancelled(&statuses[1], &is_cancelled));
    CHECK(is_cancelled);
}

static void freed_after_asking(void) {
    MPI_Request request;
    struct call sum = begin_sum(WORLD, 1, &request);
    for (int is_done = false; !is_done;)
        OK(MPI_Request_get_status(request, &is_done, MPI_STATUS_IGNORE));
    OK(MPI_Request_free(&request));
    CHECK(request == MPI_REQUEST_NULL);
    end_call(&sum);
}

void requests(void) {
    void (*steps[])(struct mixture *, bool) = {singly, together, any, some, after_asking, after_asking_many};
    for (int index = 0; index < 4 * LENGTH(steps); index++)
        mix(steps[index / 4], index & 1, index & 2);
    held_back();
    many_at_once();
    cancelled_receive();
    freed_after_asking();
}

/* Each rank starts the requests in an order of its own, with another collective between them. */
void persistence(void) {
    for (int size = 0; LAST_STYLE == PERSISTENT && size < LENGTH(block_sizes); size++) {
        struct call calls[CALLS];
        MPI_Request requests[CALLS + 1];
        make_every_call(calls, WORLD, block_sizes[size]);
        for (int index = 0; index < CALLS; index++)
            OK(issue(&calls[index], WORLD, PERSISTENT, &requests[index]));
        OK(MPI_Recv_init(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[CALLS]));
        for (int round = 0; round < 3; round++) {
            for (int step = 0; round > 0 && step <= CALLS; step++) {
                OK(MPI_Start(&requests[((me + round) % 2 ? CALLS - step : step + me) % (CALLS + 1)]));
                if (step == 3 * me)
                    RUN(BARRIER, MPI_Barrier(WORLD));
            }
            if (round == 0)
                OK(MPI_Startall(CALLS + 1, requests));
            OK(MPI_Waitall(CALLS + 1, requests, MPI_STATUSES_IGNORE));
            for (struct call *call = calls; call < calls + CALLS; call++) {
                check_result(call);
                tally[call->kind]++;
                fill(call);
            }
        }
        for (int index = 0; index <= CALLS; index++)
            OK(MPI_Request_free(&requests[index]));
        for (int index = 0; index < CALLS; index++)
            free_call(&calls[index]);
    }
}
