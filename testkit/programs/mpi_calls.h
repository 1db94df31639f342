/* Makes a call of the model through MPI. */
#pragma once

#include <mpi.h>

#include "model.h"

enum style { BLOCKING, NON_BLOCKING, PERSISTENT };
enum { MPI_KINDS = FANIN };

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define HAS_PERSISTENT 1
#define LAST_STYLE PERSISTENT
#define PREPARE(function, ...) function(__VA_ARGS__, MPI_INFO_NULL, request)
#else
#define LAST_STYLE NON_BLOCKING
#define PREPARE(function, ...) MPI_ERR_OTHER
#endif

/* Calls a collective in the `style`, and with the `request`, of the place where it stands. */
#define ISSUE_WITH(suffix, Name, name, ...)                                                                  \
    (style == BLOCKING       ? MPI_##Name##suffix(__VA_ARGS__)                                               \
     : style == NON_BLOCKING ? MPI_I##name##suffix(__VA_ARGS__, request)                                     \
                             : PREPARE(MPI_##Name##_init##suffix, __VA_ARGS__))

#if MPI_VERSION >= 4
#define HAS_LARGE_COUNTS 1
#define ISSUE(...) (is_large ? ISSUE_WITH(_c, __VA_ARGS__) : ISSUE_WITH(, __VA_ARGS__))
#else
#define ISSUE(...) ISSUE_WITH(, __VA_ARGS__)
#endif

/* Whether to use the calls with large counts. */
static bool is_large;
#define ARRAY(buffer, name) (is_large ? (void *)(buffer)->large_##name : (void *)(buffer)->name)

/* The type and operation must amount to int32_t and a sum. */
static MPI_Datatype type = MPI_INT32_T;
static MPI_Op op = MPI_SUM;

static inline int issue(struct call *call, MPI_Comm comm, enum style style, MPI_Request *request) {
    struct buffer *source = &call->source, *destination = &call->destination;
    void *from = source->data, *into = destination->data;
    if (is_in_place(call) && is_reduce_scatter(call->kind))
        into = from;
    if (is_in_place(call))
        *(is_scatter(call->kind) ? &into : &from) = MPI_IN_PLACE;
    int count = call->count, root = call->root;
    switch (call->kind) {
    case BROADCAST:
        return ISSUE(Bcast, bcast, into, count, type, root, comm);
    case REDUCE:
        return ISSUE(Reduce, reduce, from, into, count, type, op, root, comm);
    case ALLREDUCE:
        return ISSUE(Allreduce, allreduce, from, into, count, type, op, comm);
    case GATHER:
        return ISSUE(Gather, gather, from, count, type, into, count, type, root, comm);
    case GATHERV:
        return ISSUE(Gatherv, gatherv, from, source->length, type, into, ARRAY(destination, counts),
                     ARRAY(destination, displacements), type, root, comm);
    case SCATTER:
        return ISSUE(Scatter, scatter, from, count, type, into, count, type, root, comm);
    case SCATTERV:
        return ISSUE(Scatterv, scatterv, from, ARRAY(source, counts), ARRAY(source, displacements), type,
                     into, destination->length, type, root, comm);
    case ALLGATHER:
        return ISSUE(Allgather, allgather, from, count, type, into, count, type, comm);
    case ALLGATHERV:
        return ISSUE(Allgatherv, allgatherv, from, source->length, type, into, ARRAY(destination, counts),
                     ARRAY(destination, displacements), type, comm);
    case ALLTOALL:
        return ISSUE(Alltoall, alltoall, from, count, type, into, count, type, comm);
    case ALLTOALLV:
        return ISSUE(Alltoallv, alltoallv, from, ARRAY(source, counts), ARRAY(source, displacements), type,
                     into, ARRAY(destination, counts), ARRAY(destination, displacements), type, comm);
    case REDUCE_SCATTER:
        return ISSUE(Reduce_scatter_block, reduce_scatter_block, from, into, count, type, op, comm);
    case REDUCE_SCATTERV:
        return ISSUE(Reduce_scatter, reduce_scatter, from, into, ARRAY(source, counts), type, op, comm);
    case SCAN:
        return ISSUE(Scan, scan, from, into, count, type, op, comm);
    case EXSCAN:
        return ISSUE(Exscan, exscan, from, into, count, type, op, comm);
    default:
        return ISSUE_WITH(, Barrier, barrier, comm);
    }
}

static inline void check_result(struct call *call) {
    if (call->in_place && is_reduce_scatter(call->kind))
        take_result_from_source(call, 0);
    check_call(call);
}

/* Makes the calls, and checks them. Unless they block, all are outstanding at once. */
static inline void run_calls(struct call *calls, int length, MPI_Comm comm, enum style style) {
    MPI_Request requests[2 * KINDS];
    for (int index = 0; index < length; index++)
        CHECK(issue(&calls[index], comm, style, &requests[index]) == MPI_SUCCESS);
    if (style == PERSISTENT)
        MPI_Startall(length, requests);
    for (int index = length - 1; index >= 0; index--) {
        if (style != BLOCKING)
            MPI_Wait(&requests[index], MPI_STATUS_IGNORE);
        if (style == PERSISTENT)
            MPI_Request_free(&requests[index]);
        check_result(&calls[index]);
    }
}

/* Open MPI 5.0 keeps all other calls to itself, and may end one with no data before it asks. */
static inline bool reaches_ucc(const struct call *call, enum style style) {
    bool is_predefined =
        (type == MPI_INT32_T || call->kind == BARRIER) && (op == MPI_SUM || !reduces(call->kind));
    return is_predefined && style != PERSISTENT && call->ranks > 1 && call->count > 0 &&
           !(call->in_place && is_reduce_scatter(call->kind));
}
