/* Every collective on teams and on active sets, short and long. */
#include "suite.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* A team, or an active set of the same PEs. */
struct group {
    int start, log_stride, size, rank;
    shmem_team_t team;
    /* Zero for the team's routines, or the 32 or 64 in the names of the active set's. */
    int bits;
};

/* The buffers hold `count` words for each member, twice over for the sake of strides. */
struct call {
    const struct group *group;
    int64_t *dest, *source;
    size_t count;
};

static long syncs[2][SHMEM_SYNC_SIZE];
#define ACTIVE_SET(group) (group)->start, (group)->log_stride, (group)->size
#define WORDS(count) ((count) * sizeof(int64_t))

/* Calls the group's spelling of a routine. Its last arguments are written for elements of `per_word` words.
 */
#define MOVE(routine, call, ...)                                                                             \
    do {                                                                                                     \
        const struct group *group = (call)->group;                                                           \
        const size_t per_word = group->bits == 32 ? 2 : 1;                                                   \
        if (group->bits == 0)                                                                                \
            CHECK_EQUAL(shmem_int64_##routine(group->team, (call)->dest, (call)->source, __VA_ARGS__), 0);   \
        else                                                                                                 \
            (group->bits == 32 ? shmem_##routine##32 : shmem_##routine##64)(                                 \
                (call)->dest, (call)->source, __VA_ARGS__, ACTIVE_SET(group), syncs[1]);                     \
    } while (0)

/* Makes `dest` ready on all members. The source is written later, since it need not be ready by then. */
static void begin(const struct call *call, size_t dest_words, size_t source_words) {
    const struct group *group = call->group;
    memset(call->dest, POISON, WORDS(dest_words + 1));
    if (group->bits == 0)
        CHECK_EQUAL(shmem_sync(group->team), 0);
    else
        (group->bits == 32 ? shmem_barrier : shmem_sync)(ACTIVE_SET(group), syncs[0]);
    memcpy(call->source, noise(group->rank), WORDS(source_words));
}

/* The source is ours again as soon as the call returns. */
static void end(const struct call *call, size_t dest_words, size_t source_words) {
    if (call->source != call->dest)
        memset(call->source, 0, WORDS(source_words));
    CHECK(is_poison(call->dest + dest_words, WORDS(1)));
}

static void broadcast(const struct call *call) {
    int root = call->group->size / 2;
    size_t count = call->count;
    begin(call, count, count);
    MOVE(broadcast, call, count * per_word, root);
    end(call, count, count);
    if (call->group->bits && call->group->rank == root && call->dest != call->source)
        CHECK(is_poison(call->dest, WORDS(count)));
    else
        CHECK_BYTES(call->dest, noise(root), WORDS(count));
}

static void fcollect(const struct call *call) {
    size_t count = call->count, all = count * call->group->size;
    begin(call, all, count);
    MOVE(fcollect, call, count * per_word);
    end(call, all, count);
    for (int from = 0; from < call->group->size; from++)
        CHECK_BYTES(call->dest + from * count, noise(from), WORDS(count));
}

/* Every third rank gives nothing. */
static size_t share(const struct call *call, int rank) { return (rank + 1) % 3 * call->count; }

static void collect(const struct call *call) {
    size_t mine = share(call, call->group->rank), all = 0, at = 0;
    for (int from = 0; from < call->group->size; from++)
        all += share(call, from);
    begin(call, all, mine);
    MOVE(collect, call, mine * per_word);
    end(call, all, mine);
    for (int from = 0; from < call->group->size; at += share(call, from++))
        CHECK_BYTES(call->dest + at, noise(from), WORDS(share(call, from)));
}

static void alltoall(const struct call *call) {
    size_t count = call->count, all = count * call->group->size;
    begin(call, all, all);
    MOVE(alltoall, call, count * per_word);
    end(call, all, all);
    for (int from = 0; from < call->group->size; from++)
        CHECK_BYTES(call->dest + from * count, noise(from) + WORDS(call->group->rank * count), WORDS(count));
}

static void alltoalls(const struct call *call, size_t dst, size_t sst) {
    size_t all = call->count * call->group->size, element = call->group->bits == 32 ? 4 : 8;
    size_t elements = WORDS(call->count) / element;
    begin(call, all * dst, all * sst);
    MOVE(alltoalls, call, dst, sst, call->count * per_word);
    end(call, all * dst, all * sst);
    const char *found = (const char *)call->dest;
    for (int from = 0; from < call->group->size; from++) {
        const unsigned char *sent = noise(from) + call->group->rank * elements * sst * element;
        for (size_t index = 0; index < elements; index++, found += dst * element) {
            CHECK_BYTES(found, sent + index * sst * element, element);
            CHECK(is_poison(found + element, (dst - 1) * element));
        }
    }
}

enum sum { REDUCE, INSCAN, EXSCAN };

static void sum(const struct call *call, enum sum kind) {
    static long work[MIB / sizeof(long)];
    const struct group *group = call->group;
    size_t count = call->count;
    begin(call, count, 0);
    for (size_t index = 0; index < count; index++)
        call->source[index] = group->rank + 10 * index;
    if (group->bits)
        shmem_long_sum_to_all(call->dest, call->source, count, ACTIVE_SET(group), work, syncs[1]);
    else if (kind == REDUCE)
        CHECK_EQUAL(shmem_sum_reduce(group->team, call->dest, call->source, count), 0);
    else
        CHECK_EQUAL((kind == INSCAN ? shmem_int64_sum_inscan
                                    : shmem_int64_sum_exscan)(group->team, call->dest, call->source, count),
                    0);
    end(call, count, count);
    int64_t ranks = kind == REDUCE ? group->size : group->rank + (kind == INSCAN);
    for (size_t index = 0; index < count; index++)
        CHECK_EQUAL(call->dest[index], ranks * (ranks - 1) / 2 + ranks * 10 * index);
}

/* Those whose blocks are all of one length and contiguous. */
static void run_regular(const struct call *call) {
    const struct call in_place = {call->group, call->dest, call->dest, call->count};
    describe("%zu words on (%d, %d, %d), bits %d", call->count, ACTIVE_SET(call->group), call->group->bits);
    fcollect(call);
    alltoall(call);
    for (int place = 0; place < 2; place++) {
        broadcast(place ? &in_place : call);
        sum(place ? &in_place : call, REDUCE);
    }
}

static void run_all(const struct call *call) {
    const struct call in_place = {call->group, call->dest, call->dest, call->count};
    run_regular(call);
    collect(call);
    alltoalls(call, 1 + pes % 2, 2 - pes % 2);
    for (enum sum kind = INSCAN; kind <= EXSCAN && call->group->bits == 0; kind++) {
        sum(call, kind);
        sum(&in_place, kind);
    }
}

struct plan {
    int start, log_stride, bits;
    size_t count;
    /* Whether each PE passes another part of the buffers. */
    bool is_staggered;
    void (*run)(const struct call *);
};

static void carry_out(struct plan plan) {
    static int64_t static_source[MIB];
    struct group group = {.start = plan.start % pes, .log_stride = plan.log_stride, .bits = plan.bits};
    group.size = ((pes - 1 - group.start) >> group.log_stride) + 1;
    CHECK_EQUAL(shmem_team_split_strided(SHMEM_TEAM_WORLD, group.start, 1 << group.log_stride, group.size,
                                         NULL, 0, &group.team),
                0);
    group.rank = shmem_team_my_pe(group.team);
    for (int index = 0; index < SHMEM_SYNC_SIZE; index++)
        syncs[0][index] = syncs[1][index] = SHMEM_SYNC_VALUE;

    size_t words = 2 * plan.count * group.size + MOST_PES + 1, offset = plan.is_staggered ? me : 0;
    CHECK(words <= LENGTH(static_source));
    int64_t *heap = shmem_malloc(WORDS(2 * words)), *source = pes % 2 ? static_source : heap + words;
    if (group.rank >= 0)
        plan.run(&(struct call){&group, heap + offset, source + (MOST_PES - offset), plan.count});
    shmem_free(heap);
    for (int index = 0; index < SHMEM_SYNC_SIZE; index++)
        CHECK(syncs[0][index] == SHMEM_SYNC_VALUE && syncs[1][index] == SHMEM_SYNC_VALUE);
    shmem_team_destroy(group.team);
}

CASE(short_collectives_run_on_teams) {
    carry_out((struct plan){.count = 1, .run = run_all});
    carry_out((struct plan){.start = 1, .log_stride = 1, .count = 0, .run = run_all});
    carry_out((struct plan){.start = 1, .count = 301, .is_staggered = true, .run = run_all});
}

CASE(short_collectives_run_on_active_sets) {
    carry_out((struct plan){.bits = 64, .count = 3, .run = run_all});
    carry_out((struct plan){.start = 1, .log_stride = 1, .bits = 32, .count = 301, .run = run_all});
}

CASE(long_collectives_run_on_teams_and_active_sets) {
    size_t count = (pes < 4 ? 128 : 64) * KIB / sizeof(int64_t) + 5;
    carry_out((struct plan){.count = count, .is_staggered = true, .run = run_all});
    carry_out((struct plan){.start = 1, .bits = 64, .count = count, .run = run_regular});
}

SCENARIO(collectives_of_a_mebibyte) {
    size_t count = MIB / sizeof(int64_t);
    carry_out((struct plan){.count = count, .is_staggered = true, .run = run_regular});
    carry_out((struct plan){.start = 1, .bits = 32, .count = count, .run = run_regular});
}

/* Each call has a `dest` of its own, so nothing lies between the calls, and they share one source. */
CASE(collectives_follow_each_other_with_no_barrier) {
    enum { ROUNDS = 12, MOST = 1500 };
    int64_t *source = FRESH(int64_t, MOST);
    for (int round = 0; round < ROUNDS; round++) {
        size_t count = round % 3 ? 1 : MOST;
        int64_t *copy = FRESH(int64_t, count), *greatest = FRESH(int64_t, count);
        memcpy(source, noise(round + me), WORDS(count));
        shmem_broadcast(SHMEM_TEAM_WORLD, copy, source, count, round % pes);
        source[count - 1] = me + round;
        shmem_max_reduce(SHMEM_TEAM_WORLD, greatest, source, count);
        CHECK_BYTES(copy, noise(round + round % pes), WORDS(count));
        CHECK_EQUAL(greatest[count - 1], pes - 1 + round);
    }
}

CASE(a_barrier_on_an_active_set_completes_puts) {
    enum { BYTES = 70000 };
    unsigned char *block = fresh(BYTES);
    long *sync = FRESH(long, SHMEM_BARRIER_SYNC_SIZE);
    for (int index = 0; index < SHMEM_BARRIER_SYNC_SIZE; index++)
        sync[index] = SHMEM_SYNC_VALUE;
    shmem_barrier_all();
    shmem_putmem_nbi(block, noise(me), BYTES, right);
    shmem_barrier(0, 0, pes, sync);
    CHECK_BYTES(block, noise(left), BYTES);
}
