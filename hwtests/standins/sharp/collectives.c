/* Requests, which pass through the switch in the order in which they were posted. */
#include "standin.h"
#include <assert.h>
#include <string.h>

/* Shorter broadcasts are declined, as the real library declines some. */
enum { LEAST_BROADCAST = 256, DELAY_POLLS = 3 };

static const size_t SIZES[] = {8, 4, 8, 8, 4, 4, 2, 2, 1, 1};

static void *registered(struct sharp_coll_comm *comm, const struct sharp_coll_data_desc *data, size_t bytes) {
    const struct region *region = data->buffer.mem_handle;
    char *start = data->buffer.ptr;
    assert(data->type == SHARP_DATA_BUFFER && data->mem_type == SHARP_MEM_TYPE_HOST);
    assert(0 < bytes && bytes <= MOST_BYTES && bytes == data->buffer.length);
    assert(region != NULL && region->context == comm->context);
    assert(region->start <= start && start + bytes <= region->start + region->len);
    return start;
}

static int post(struct sharp_coll_comm *comm, struct operation operation, struct sharp_coll_data_desc *source,
                struct sharp_coll_data_desc *destination, void **handle) {
    assert(comm->posted - comm->ports[comm->rank].received < REQUESTS);
    struct request *request = *handle = &comm->requests[comm->posted++ % REQUESTS];
    assert(!request->is_held);
    *request = (struct request){.comm = comm,
                                .operation = operation,
                                .source = registered(comm, source, operation.bytes),
                                .destination = registered(comm, destination, operation.bytes),
                                .delay = DELAY_POLLS,
                                .is_held = true};
    return 0;
}

int sharp_coll_do_allreduce_nb(struct sharp_coll_comm *comm, struct sharp_coll_reduce_spec *spec,
                               void **handle) {
    assert(spec->dtype != SHARP_DTYPE_INT8);
    struct operation operation = {spec->length * SIZES[spec->dtype], -1, spec->dtype, spec->op};
    return post(comm, operation, &spec->sbuf_desc, &spec->rbuf_desc, handle);
}

int sharp_coll_do_bcast_nb(struct sharp_coll_comm *comm, struct sharp_coll_bcast_spec *spec, void **handle) {
    assert(0 <= spec->root && spec->root < comm->size);
    if (spec->size < LEAST_BROADCAST)
        return SHARP_COLL_ENOT_SUPP;
    struct operation operation = {.bytes = spec->size, .root = spec->root};
    return post(comm, operation, &spec->buf_desc, &spec->buf_desc, handle);
}

#define FOLD(TYPE, T, RESULT)                                                                                \
    case SHARP_DTYPE_##TYPE:                                                                                 \
        for (size_t i = 0; i < operation->bytes / sizeof(T); i++) {                                          \
            T a = ((T *)total)[i], b = ((const T *)next)[i];                                                 \
            ((T *)total)[i] = (T)(RESULT);                                                                   \
        }                                                                                                    \
        break
#define INTEGER                                                                                              \
    (op == SHARP_OP_BAND   ? a & b                                                                           \
     : op == SHARP_OP_BOR  ? a | b                                                                           \
     : op == SHARP_OP_BXOR ? a ^ b                                                                           \
     : op == SHARP_OP_MAX  ? (a > b ? a : b)                                                                 \
     : op == SHARP_OP_MIN  ? (a < b ? a : b)                                                                 \
                           : (__typeof__(a))((uint64_t)a + (uint64_t)b))

static void fold(const struct operation *operation, void *total, const void *next) {
    enum sharp_reduce_op op = operation->op;
    bool saturates = op == SHARP_OP_SUM && has_fault("saturate");
    assert(op == SHARP_OP_SUM || operation->type > SHARP_DTYPE_FLOAT);
    switch (operation->type) {
        FOLD(DOUBLE, double, a + b);
        FOLD(FLOAT, float, a + b);
        FOLD(LONG, int64_t, INTEGER);
        FOLD(UNSIGNED_LONG, uint64_t, INTEGER);
        FOLD(INT, int32_t, INTEGER);
        FOLD(UNSIGNED, uint32_t, INTEGER);
        FOLD(SHORT, int16_t, INTEGER);
        FOLD(UNSIGNED_SHORT, uint16_t, INTEGER);
        FOLD(INT8, int8_t, INTEGER);
        FOLD(UINT8, uint8_t, saturates &&a + b > UINT8_MAX ? UINT8_MAX : INTEGER);
    }
}

static void send_next(struct sharp_coll_comm *comm) {
    struct port *mine = &comm->ports[comm->rank];
    uint64_t number = mine->sent;
    struct request *request = &comm->requests[number % REQUESTS];
    if (number == comm->posted || request->delay-- > 0)
        return;
    for (int rank = 0; rank < comm->size; rank++)
        if (comm->ports[rank].received + DEPTH <= number)
            return;
    mine->cells[number % DEPTH].operation = request->operation;
    memcpy(mine->cells[number % DEPTH].data, request->source, request->operation.bytes);
    /* The root of a broadcast waits for nobody. */
    request->is_complete = request->operation.root == comm->rank;
    mine->sent++;
}

static void receive_next(struct sharp_coll_comm *comm) {
    struct port *ports = comm->ports;
    uint64_t number = ports[comm->rank].received;
    struct request *request = &comm->requests[number % REQUESTS];
    const struct operation *ours = &request->operation;
    for (int rank = 0; rank < comm->size; rank++) {
        const struct operation *theirs = &ports[rank].cells[number % DEPTH].operation;
        if (ports[rank].sent <= number || theirs->bytes != ours->bytes || theirs->root != ours->root ||
            theirs->type != ours->type || theirs->op != ours->op)
            return;
    }
    if (!request->is_complete) {
        memcpy(request->destination, ports[ours->root < 0 ? 0 : ours->root].cells[number % DEPTH].data,
               ours->bytes);
        for (int rank = 1; ours->root < 0 && rank < comm->size; rank++)
            fold(ours, request->destination, ports[rank].cells[number % DEPTH].data);
        *(char *)request->destination ^= has_fault("garble");
        request->is_complete = true;
    }
    ports[comm->rank].received++;
}

int sharp_coll_progress(struct sharp_coll_context *context) {
    receive_next(context->comm);
    send_next(context->comm);
    return 0;
}

int sharp_coll_req_test(void *handle) {
    struct request *request = handle;
    assert(request->is_held);
    sharp_coll_progress(request->comm->context);
    return request->is_complete;
}

int sharp_coll_req_free(void *handle) {
    struct request *request = handle;
    assert(request->is_held && request->is_complete);
    request->is_held = false;
    return 0;
}
