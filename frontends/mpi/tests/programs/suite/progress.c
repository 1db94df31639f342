/* Each library must advance while a rank waits in the other. Where one does not, these hang. */
#include "suite.h"

enum call_of_mpi { RECEIVE, SYNCHRONOUS_SEND, PROBE, POLLING_PROBE, WAIT, DUPLICATE, CALLS_OF_MPI };

static void meet(enum call_of_mpi call) {
    MPI_Comm copy;
    MPI_Request request;
    int sender = call == SYNCHRONOUS_SEND ? 0 : 1, is_there = false;
    if (call == DUPLICATE) {
        OK(MPI_Comm_dup(WORLD, &copy));
        OK(MPI_Comm_free(&copy));
    } else if (me == sender) {
        OK(MPI_Ssend(NULL, 0, MPI_INT, !me, 0, WORLD));
    } else if (me == !sender) {
        if (call == PROBE)
            OK(MPI_Probe(sender, 0, WORLD, MPI_STATUS_IGNORE));
        while (call == POLLING_PROBE && !is_there)
            OK(MPI_Iprobe(sender, 0, WORLD, &is_there, MPI_STATUS_IGNORE));
        OK(call == WAIT ? MPI_Irecv(NULL, 0, MPI_INT, sender, 0, WORLD, &request)
                        : MPI_Recv(NULL, 0, MPI_INT, sender, 0, WORLD, MPI_STATUS_IGNORE));
        if (call == WAIT)
            OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    }
}

/* Rank 0 is in MPI's call until the others have ended the sum, which they cannot without it. */
static void sum_during(enum call_of_mpi call) {
    MPI_Request request;
    struct call sum = begin_sum(WORLD, MANY, &request);
    if (me != 0)
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    meet(call);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    end_call(&sum);
}

/* Rank 1 reaches the barrier only when rank 0, which is in it, has served its message. */
static void message_during_barrier(enum style style, int sender) {
    enum { COUNT = 1 << 16 };
    int *message = calloc(2 * COUNT, sizeof(int));
    MPI_Datatype spaced = spaced_integer();
    MPI_Request transfer = MPI_REQUEST_NULL, request[1];
    message[2 * COUNT - 2] = me + 1;
    if (me < 2)
        OK(me == sender ? MPI_Issend(message, COUNT, spaced, !me, 0, WORLD, &transfer)
                        : MPI_Irecv(message, COUNT, spaced, !me, 0, WORLD, &transfer));
    if (me == 1)
        OK(MPI_Wait(&transfer, MPI_STATUS_IGNORE));
    RUN(BARRIER, ISSUE_WITH(, Barrier, barrier, WORLD));
    complete(style, request);
    OK(MPI_Wait(&transfer, MPI_STATUS_IGNORE));
    CHECK(me >= 2 || message[2 * COUNT - 2] == sender + 1);
    MPI_Type_free(&spaced);
    free(message);
}

/* The usual sparse exchange: a rank enters a barrier once its messages have arrived, and receives until that
 * ends. */
static void termination_detection(int round) {
    MPI_Request sends[MOST_RANKS], barrier = MPI_REQUEST_NULL;
    int received = 0, is_over = false;
    for (int rank = 0; rank < me; rank++)
        OK(MPI_Issend(&me, 1, MPI_INT, rank, round, WORLD, &sends[rank]));
    while (!is_over) {
        int is_there, are_sent = false, sender;
        OK(MPI_Iprobe(MPI_ANY_SOURCE, round, WORLD, &is_there, MPI_STATUS_IGNORE));
        if (is_there)
            OK(MPI_Recv(&sender, 1, MPI_INT, MPI_ANY_SOURCE, round, WORLD, MPI_STATUS_IGNORE));
        received += is_there;
        OK(barrier == MPI_REQUEST_NULL ? MPI_Testall(me, sends, &are_sent, MPI_STATUSES_IGNORE)
                                       : MPI_Test(&barrier, &is_over, MPI_STATUS_IGNORE));
        if (are_sent)
            RUN(BARRIER, MPI_Ibarrier(WORLD, &barrier));
    }
    CHECK(received == ranks - 1 - me);
}

void progress(void) {
    for (enum call_of_mpi call = 0; call < CALLS_OF_MPI; call++)
        sum_during(call);
    EACH_STYLE(style) message_during_barrier(style, style % 2);
    for (int round = 1; round < 5; round++)
        termination_detection(round);
}
