/* Seeded data, and guarded symmetric memory. */
#include "suite.h"

enum { GUARD = 16, ARENA = 256 << 10 };

const unsigned char *noise(int number) {
    /* Its length is no multiple of a page or a fragment, so one of those that is out of place shows. */
    static uint64_t period[1021];
    static unsigned char *bytes;
    const size_t size = MOST_NOISE + sizeof period;
    if (!bytes) {
        uint64_t state = 1;
        for (int index = 0; index < LENGTH(period); index++) {
            state = state * 6364136223846793005u + 1442695040888963407u;
            period[index] = state ^ state >> 32;
        }
        bytes = malloc(size + sizeof period);
        for (size_t at = 0; at < size; at += sizeof period)
            memcpy(bytes + at, period, sizeof period);
    }
    return bytes + (size_t)number * 16 % sizeof period;
}

static _Alignas(GUARD) unsigned char static_bytes[ARENA];
static struct arena {
    unsigned char *bytes;
    size_t used;
} arenas[2] = {{static_bytes, 0}};
static unsigned char *guards[4000];
static int guard_count;

void open_arenas(void) {
    arenas[1].bytes = shmem_malloc(ARENA);
    CHECK(arenas[1].bytes);
    for (int index = 0; index < LENGTH(arenas); index++)
        memset(arenas[index].bytes, POISON, ARENA);
}

void *fresh(size_t size) {
    /* The parity has no period, so no argument of a repeated call always gets the same arena. */
    struct arena *arena = &arenas[__builtin_parity(guard_count)];
    unsigned char *block = arena->bytes + arena->used;
    arena->used += (size + 2 * GUARD - 1) / GUARD * GUARD;
    CHECK(arena->used <= ARENA && guard_count < LENGTH(guards));
    guards[guard_count++] = block + size;
    return block;
}

void *zeroed(size_t size) {
    void *block = memset(fresh(size), 0, size);
    shmem_barrier_all();
    return block;
}

bool is_poison(const void *bytes, size_t size) {
    const unsigned char *first = bytes;
    return size == 0 || (*first == POISON && memcmp(first, first + 1, size - 1) == 0);
}

void recycle_arenas(void) {
    while (guard_count > 0)
        CHECK(is_poison(guards[--guard_count], GUARD));
    for (struct arena *arena = arenas; arena < arenas + LENGTH(arenas); arena++) {
        memset(arena->bytes, POISON, arena->used);
        arena->used = 0;
    }
}
