/* Every spelling of the collectives, back to back. The PEs' values are small, so results are exact. */
#include "types.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { COUNT = 2 };

/* Three PEs at most take part, since a spelling does not depend on the size. They are the last ones. */
static int first, size, rank;
static shmem_team_t team;

static bool join(void) {
    size = pes < 3 ? pes : 3, first = pes - size, rank = me - first;
    CHECK_EQUAL(shmem_team_split_strided(SHMEM_TEAM_WORLD, first, 1, size, NULL, 0, &team), 0);
    return rank >= 0;
}

struct movements {
    void *source, *broadcast, *collect, *fcollect, *alltoall, *alltoalls;
};

static struct movements prepare(const char *name, size_t element) {
    size_t block = COUNT * element, all = size * block;
    describe("%s", name);
    struct movements buffers = {fresh(all), fresh(block), fresh(all), fresh(all), fresh(all), fresh(2 * all)};
    memcpy(buffers.source, noise(rank), all);
    return buffers;
}

static void check_movements(const struct movements *buffers, size_t element) {
    size_t block = COUNT * element;
    CHECK_BYTES(buffers->broadcast, noise(size - 1), block);
    for (int from = 0; from < size; from++) {
        const unsigned char *sent = noise(from) + rank * block;
        CHECK_BYTES((char *)buffers->collect + from * block, noise(from), block);
        CHECK_BYTES((char *)buffers->fcollect + from * block, noise(from), block);
        CHECK_BYTES((char *)buffers->alltoall + from * block, sent, block);
        for (int index = 0; index < COUNT; index++) {
            char *pair = (char *)buffers->alltoalls + 2 * (from * block + index * element);
            CHECK_BYTES(pair, sent + index * element, element);
            CHECK(is_poison(pair + element, element));
        }
    }
}

#define MEMORY(name, routine, ...) shmem_##routine##mem(__VA_ARGS__)
#define MOVE(CALL, T, name)                                                                                  \
    {                                                                                                        \
        struct movements to = prepare(#name " " #CALL, sizeof(T));                                           \
        const T *source = to.source;                                                                         \
        CHECK(CALL(name, broadcast, team, (T *)to.broadcast, source, COUNT, size - 1) == 0 &&                \
              CALL(name, collect, team, (T *)to.collect, source, COUNT) == 0 &&                              \
              CALL(name, fcollect, team, (T *)to.fcollect, source, COUNT) == 0 &&                            \
              CALL(name, alltoall, team, (T *)to.alltoall, source, COUNT) == 0 &&                            \
              CALL(name, alltoalls, team, (T *)to.alltoalls, source, 2, 1, COUNT) == 0);                     \
        check_movements(&to, sizeof(T));                                                                     \
    }

SPELLING_CASE(every_type_is_moved) {
    if (join()) {
        TYPED_AND_GENERIC(RMA_TYPES, MOVE)
        MOVE(MEMORY, char, bytes)
    }
    shmem_team_destroy(team);
}

/* A negative value tells signed types from unsigned ones, and a half tells reals from integers. */
#define VALUE(T, rank, index) ((T)((rank) == (index) ? -3 : (rank) + 5) / (T)2 + (T)(((rank) + 1) * I))

#define sum(a, b) ((a) + (b))
#define prod(a, b) ((a) * (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define min(a, b) ((a) < (b) ? (a) : (b))
#define and(a, b) ((a) & (b))
#define or(a, b) ((a) | (b))
#define xor(a, b) ((a) ^ (b))

/* `call` must leave in `dest` the values of the first `ranks` ranks, combined, or zero if there is none. */
#define COMBINE(T, op, ranks, call)                                                                          \
    {                                                                                                        \
        T *dest = FRESH(T, COUNT), *source = FRESH(T, COUNT);                                                \
        source[0] = values[rank][0], source[1] = values[rank][1];                                            \
        call;                                                                                                \
        for (int index = 0; index < COUNT; index++) {                                                        \
            T wanted = (ranks) ? values[0][index] : 0;                                                       \
            for (int from = 1; from < (ranks); from++)                                                       \
                wanted = op(wanted, values[from][index]);                                                    \
            check(dest[index] == wanted, #call, __FILE__, __LINE__);                                         \
        }                                                                                                    \
    }
#define WITH_VALUES(T, checks)                                                                               \
    {                                                                                                        \
        static const T values[3][COUNT] = {{VALUE(T, 0, 0), VALUE(T, 0, 1)},                                 \
                                           {VALUE(T, 1, 0), VALUE(T, 1, 1)},                                 \
                                           {VALUE(T, 2, 0), VALUE(T, 2, 1)}};                                \
        checks                                                                                               \
    }

#define TEAM(CALL, T, name, op, routine, ranks)                                                              \
    COMBINE(T, op, ranks, CHECK(!CALL(name, routine, team, dest, source, COUNT)))
#define REDUCE(CALL, T, name, op) TEAM(CALL, T, name, op, op##_reduce, size)

static long syncs[SHMEM_REDUCE_SYNC_SIZE];
/* The barrier frees pSync and pWrk for the next call. */
#define TO_ALL(CALL, T, name, op)                                                                            \
    COMBINE(T, op, size, {                                                                                   \
        static T work[SHMEM_REDUCE_MIN_WRKDATA_SIZE + COUNT];                                                \
        shmem_team_sync(team);                                                                               \
        CALL(name, op##_to_all, dest, source, COUNT, first, 0, size, work, syncs);                           \
    })

// clang-format off
#define BITWISE(HOW, CALL, T, name) WITH_VALUES(T, HOW(CALL, T, name, and) HOW(CALL, T, name, or) HOW(CALL, T, name, xor))
#define ORDERED(HOW, CALL, T, name) WITH_VALUES(T, HOW(CALL, T, name, max) HOW(CALL, T, name, min))
#define ARITHMETIC(HOW, CALL, T, name) WITH_VALUES(T, HOW(CALL, T, name, sum) HOW(CALL, T, name, prod))

#define REDUCE_BITWISE(...) BITWISE(REDUCE, __VA_ARGS__)
#define REDUCE_ORDERED(...) ORDERED(REDUCE, __VA_ARGS__)
#define REDUCE_ARITHMETIC(...) ARITHMETIC(REDUCE, __VA_ARGS__)
SPELLING_CASE(every_type_is_reduced) {
    if (join()) {
        TYPED_AND_GENERIC(BITWISE_REDUCE_TYPES, REDUCE_BITWISE)
        TYPED_AND_GENERIC(RMA_TYPES, REDUCE_ORDERED)
        TYPED_AND_GENERIC(RMA_TYPES, REDUCE_ARITHMETIC)
        TYPED_AND_GENERIC(COMPLEX_TYPES, REDUCE_ARITHMETIC)
    }
    shmem_team_destroy(team);
}

#define SCAN(CALL, T, name) \
    WITH_VALUES(T, TEAM(CALL, T, name, sum, sum_inscan, rank + 1) TEAM(CALL, T, name, sum, sum_exscan, rank))
SPELLING_CASE(every_type_is_scanned) {
    if (join()) {
        TYPED_AND_GENERIC(RMA_TYPES, SCAN)
        TYPED_AND_GENERIC(COMPLEX_TYPES, SCAN)
    }
    shmem_team_destroy(team);
}

#define TO_ALL_BITWISE(...) BITWISE(TO_ALL, __VA_ARGS__)
#define TO_ALL_ARITHMETIC(...) ARITHMETIC(TO_ALL, __VA_ARGS__)
#define TO_ALL_REAL(...) ORDERED(TO_ALL, __VA_ARGS__) TO_ALL_ARITHMETIC(__VA_ARGS__)
SPELLING_CASE(every_type_is_reduced_on_an_active_set) {
    for (int index = 0; index < LENGTH(syncs); index++)
        syncs[index] = SHMEM_SYNC_VALUE;
    if (join()) {
        BITWISE_TO_ALL_TYPES(TO_ALL_BITWISE, TYPED)
        BITWISE_TO_ALL_TYPES(TO_ALL_REAL, TYPED)
        REAL_TYPES(TO_ALL_REAL, TYPED)
        COMPLEX_TYPES(TO_ALL_ARITHMETIC, TYPED)
    }
    shmem_team_destroy(team);
}
// clang-format on
