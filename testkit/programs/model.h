/* One rank's buffers for a collective on int32_t, and what they must hold afterwards. Reductions add. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "check.h"

enum { MOST_RANKS = 8, GUARD = 16, GAP = 3, UNTOUCHED = -1 };

/* Elements in a block: for a slot, for the ring, and for a single copy. */
static const int block_sizes[] = {1, 1001, 70001};

struct buffer {
    /* Both have GUARD more elements at each end. */
    int32_t *data, *expected;
    int length;
    int counts[MOST_RANKS], displacements[MOST_RANKS];
    int64_t large_counts[MOST_RANKS], large_displacements[MOST_RANKS];
};

struct call {
    enum kind kind;
    int count, root, me, ranks;
    bool in_place;
    /* Gives each call its own values. */
    int salt;
    struct buffer source, destination;
};

static inline bool is_among(enum kind kind, unsigned set) { return set >> kind & 1; }
static inline bool is_scatter(enum kind kind) { return is_among(kind, 1 << SCATTER | 1 << SCATTERV); }
static inline bool is_gather(enum kind kind) { return is_among(kind, 1 << GATHER | 1 << GATHERV); }
static inline bool is_alltoall(enum kind kind) { return is_among(kind, 1 << ALLTOALL | 1 << ALLTOALLV); }

static inline bool is_reduce_scatter(enum kind kind) {
    return is_among(kind, 1 << REDUCE_SCATTER | 1 << REDUCE_SCATTERV);
}

static inline bool is_displaced(enum kind kind) {
    return is_among(kind, 1 << GATHERV | 1 << SCATTERV | 1 << ALLGATHERV | 1 << ALLTOALLV);
}

static inline bool reduces(enum kind kind) {
    return kind == REDUCE || kind == ALLREDUCE || kind == SCAN || kind == EXSCAN || is_reduce_scatter(kind);
}
static inline bool has_wide_source(enum kind kind) {
    return is_scatter(kind) || is_alltoall(kind) || is_reduce_scatter(kind);
}

static inline bool has_wide_destination(enum kind kind) {
    return is_gather(kind) || is_alltoall(kind) || kind == ALLGATHER || kind == ALLGATHERV;
}

static inline bool sends(const struct call *call, int rank) {
    if (is_among(call->kind, 1 << BARRIER | 1 << FANIN | 1 << FANOUT))
        return false;
    return rank == call->root || !(call->kind == BROADCAST || is_scatter(call->kind));
}

static inline bool receives(const struct call *call) {
    return call->me == call->root || !(call->kind == REDUCE || is_gather(call->kind));
}

/* Whether this rank passes one buffer for both. Of a rooted call, only the root may. */
static inline bool is_in_place(const struct call *call) {
    return call->in_place && call->kind != BROADCAST && sends(call, call->me) && receives(call);
}

/* Uneven blocks are once, twice or zero times the count. */
static inline int block_count(const struct call *call, int from, int to) {
    if (!is_displaced(call->kind) && call->kind != REDUCE_SCATTERV)
        return call->count;
    return call->count *
           ((has_wide_destination(call->kind) * from + has_wide_source(call->kind) * to + 1) % 3);
}

static inline int32_t value(const struct call *call, int from, int to, int index) {
    return call->salt % 1000 * 10007 + from * 1000003 + has_wide_source(call->kind) * to * 100003 + index;
}

/* Displaced blocks lie in reverse order, with gaps. */
static inline void allocate(const struct call *call, struct buffer *buffer, int blocks) {
    bool is_scattered = blocks > 1 && is_displaced(call->kind);
    for (int step = 0; step < blocks; step++) {
        int block = is_scattered ? blocks - 1 - step : step;
        buffer->large_displacements[block] = buffer->displacements[block] = buffer->length;
        buffer->large_counts[block] = buffer->counts[block];
        buffer->length += buffer->counts[block] + is_scattered * GAP;
    }
    size_t guarded = buffer->length + 2 * GUARD;
    int32_t *both = malloc(2 * guarded * sizeof *both);
    CHECK(both != NULL);
    buffer->data = both + GUARD;
    buffer->expected = buffer->data + guarded;
}

static inline void clear(struct buffer *buffer) {
    memset(buffer->data - GUARD, UNTOUCHED, 2 * (buffer->length + 2 * GUARD) * sizeof(int32_t));
}

static inline int32_t *block_of(const struct buffer *buffer, int32_t *elements, int rank, bool is_wide) {
    return elements + (is_wide ? buffer->displacements[rank] : 0);
}

/* Writes new inputs, and works out the result. */
static inline void fill(struct call *call) {
    call->salt += 41;
    struct buffer *source = &call->source, *destination = &call->destination;
    bool wide_source = has_wide_source(call->kind), wide_destination = has_wide_destination(call->kind);
    bool starts_in_destination =
        call->kind == BROADCAST || (is_in_place(call) && (wide_destination || !wide_source));
    int me = call->me;
    clear(source);
    clear(destination);
    for (int to = 0; sends(call, me) && to < (wide_source ? call->ranks : 1); to++) {
        int32_t *input = starts_in_destination ? block_of(destination, destination->data,
                                                          wide_source ? to : me, wide_destination)
                                               : block_of(source, source->data, to, wide_source);
        for (int index = 0; index < source->counts[to]; index++)
            input[index] = value(call, me, to, index);
    }
    memcpy(source->expected, source->data, source->length * sizeof(int32_t));
    if (!receives(call) || (is_in_place(call) && is_scatter(call->kind)))
        return;
    int senders = call->kind == SCAN ? me + 1 : call->kind == EXSCAN ? me : call->ranks;
    if (senders == 0)
        memcpy(destination->expected, destination->data, destination->length * sizeof(int32_t));
    for (int from = 0; from < senders; from++) {
        int32_t *output = block_of(destination, destination->expected, from, wide_destination);
        for (int index = 0; sends(call, from) && index < block_count(call, from, me); index++)
            output[index] =
                value(call, from, me, index) + (reduces(call->kind) && from > 0 ? output[index] : 0);
    }
}

/* Completes a call of which all but the buffers is given. */
static inline struct call make_call(struct call call) {
    CHECK(call.ranks <= MOST_RANKS);
    for (int rank = 0; rank < call.ranks; rank++) {
        call.source.counts[rank] = block_count(&call, call.me, rank);
        call.destination.counts[rank] = block_count(&call, rank, call.me);
    }
    allocate(&call, &call.source, has_wide_source(call.kind) ? call.ranks : 1);
    allocate(&call, &call.destination, has_wide_destination(call.kind) ? call.ranks : 1);
    fill(&call);
    return call;
}

/* A reduce-scatter in place leaves its result somewhere in the source, and the rest of it undefined. */
static inline void take_result_from_source(struct call *call, int offset) {
    memcpy(call->destination.data, call->source.data + offset, call->destination.length * sizeof(int32_t));
    memcpy(call->source.expected, call->source.data, call->source.length * sizeof(int32_t));
}

static inline void check_buffer(const struct call *call, const char *name, const struct buffer *buffer) {
    for (int index = -GUARD; index < buffer->length + GUARD; index++)
        if (buffer->data[index] != buffer->expected[index]) {
            fprintf(stderr, "%s, count %d, root %d, in place %d, rank %d of %d: %s[%d] is %d, not %d\n",
                    kind_names[call->kind], call->count, call->root, call->in_place, call->me, call->ranks,
                    name, index, buffer->data[index], buffer->expected[index]);
            abort();
        }
}

static inline void check_call(const struct call *call) {
    check_buffer(call, "source", &call->source);
    check_buffer(call, "destination", &call->destination);
}

static inline void free_call(struct call *call) {
    free(call->source.data - GUARD);
    free(call->destination.data - GUARD);
}

/* Each collective from `first` up to `end` twice, in place and not, with roots that go round. Returns how
 * many. */
static inline int make_some_calls(struct call *calls, int first, int end, int count, int me, int ranks) {
    for (int index = 0; index < 2 * (end - first); index++)
        calls[index] = make_call((struct call){.kind = first + index / 2,
                                               .count = count,
                                               .root = (index + count) % ranks,
                                               .me = me,
                                               .ranks = ranks,
                                               .in_place = index % 2,
                                               .salt = index + 1});
    return 2 * (end - first);
}

static inline int make_calls(struct call *calls, int kinds, int count, int me, int ranks) {
    return make_some_calls(calls, 0, kinds, count, me, ranks);
}
