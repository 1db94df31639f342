/* The symmetric heap, static variables, and pointers to other PEs' copies. */
#include <stddef.h>

#include "suite.h"

/* Shows that the block's two ends are at the same place on the neighbours. */
static void check_symmetric(unsigned char *block, size_t size) {
    CHECK(block && (uintptr_t)block % _Alignof(max_align_t) == 0 && shmem_addr_accessible(block, right));
    shmem_p(block, me, right);
    shmem_p(block + size - 1, me, right);
    shmem_barrier_all();
    CHECK(block[0] == left && block[size - 1] == left);
}

CASE(blocks_are_symmetric_and_apart) {
    unsigned char *blocks[8];
    for (int index = 0; index < LENGTH(blocks); index++) {
        size_t size = (size_t)1 << 2 * index;
        blocks[index] =
            index % 2 ? shmem_malloc(size) : shmem_malloc_with_hints(size, SHMEM_MALLOC_ATOMICS_REMOTE);
        check_symmetric(blocks[index], size);
        memcpy(blocks[index], noise(index), size);
    }
    for (int index = 0; index < LENGTH(blocks); index++) {
        CHECK_BYTES(blocks[index], noise(index), (size_t)1 << 2 * index);
        shmem_free(blocks[index]);
    }
}

CASE(an_aligned_block_is_aligned_on_every_pe) {
    for (size_t alignment = sizeof(void *); alignment <= 2 * MIB; alignment *= 64) {
        unsigned char *block = shmem_align(alignment, 100);
        CHECK_EQUAL((uintptr_t)block % alignment, 0);
        check_symmetric(block, 100);
        shmem_free(block);
    }
}

CASE(calloc_clears_memory_that_was_used) {
    static const char zeros[7 * 1000];
    shmem_free(memset(shmem_malloc(sizeof zeros), POISON, sizeof zeros));
    void *block = shmem_calloc(7, 1000);
    CHECK_BYTES(block, zeros, sizeof zeros);
    shmem_free(block);
}

CASE(realloc_keeps_what_fits) {
    unsigned char *block = shmem_realloc(NULL, 1000), *obstacle = shmem_malloc(1000);
    memcpy(obstacle, noise(99), 1000);
    shmem_putmem(block, noise(me), 1000, right);
    block = shmem_realloc(block, 100000);
    CHECK_BYTES(block, noise(left), 1000);
    block = shmem_realloc(block, 10);
    CHECK_BYTES(block, noise(left), 10);
    CHECK_BYTES(obstacle, noise(99), 1000);
    shmem_barrier_all();
    check_symmetric(block, 10);
    CHECK(shmem_realloc(block, 0) == NULL);
    shmem_free(obstacle);
}

/* These have no barrier, so one PE may make them alone. */
CASE(no_bytes_are_null) {
    if (me == 0) {
        CHECK(!shmem_malloc(0) && !shmem_calloc(0, 8) && !shmem_calloc(8, 0) && !shmem_align(64, 0));
        shmem_free(NULL);
    }
}

/* The harness sets SHMEM_SYMMETRIC_SIZE to 64M. */
CASE(a_full_heap_is_null_on_every_pe_and_recovers) {
    void *blocks[8];
    int count = 0;
    while ((blocks[count] = shmem_malloc(15 * MIB)))
        CHECK(++count < LENGTH(blocks));
    CHECK_EQUAL(count, 4);
    memcpy(blocks[0], noise(me), 100);
    CHECK(!shmem_calloc(15, MIB) && !shmem_align(4096, 15 * MIB) && !shmem_realloc(blocks[0], 30 * MIB));
    CHECK(!shmem_malloc(SIZE_MAX) && !shmem_calloc(SIZE_MAX / 2 + 2, 2));
    CHECK_BYTES(blocks[0], noise(me), 100);
    for (int index = 0; index < count; index++)
        shmem_free(blocks[index * 3 % count]);
    unsigned char *whole = shmem_malloc(60 * MIB);
    check_symmetric(whole, 60 * MIB);
    shmem_free(whole);
}

long initialised_global = 1234;

CASE(static_variables_keep_their_first_values) {
    static long initialised = 56, uninitialised;
    CHECK_EQUAL(shmem_g(&initialised_global, right), 1234);
    CHECK_EQUAL(shmem_g(&initialised, right), 56);
    CHECK_EQUAL(shmem_g(&uninitialised, right), 0);
}

CASE(only_symmetric_addresses_and_real_pes_are_accessible) {
    long on_stack = 0, *private = malloc(sizeof(long));
    CHECK(shmem_addr_accessible(&initialised_global, right) && shmem_pe_accessible(right));
    CHECK(!shmem_addr_accessible(&on_stack, right) && !shmem_addr_accessible(private, right));
    CHECK(!shmem_addr_accessible(&initialised_global, pes) && !shmem_pe_accessible(pes) &&
          !shmem_pe_accessible(-1));
    free(private);
}

CASE(pointers_lead_to_the_pes_of_this_node) {
    static int static_slots[MOST_PES];
    int *places[] = {shmem_calloc(pes, sizeof(int)), static_slots};
    shmem_team_t reversed;
    CHECK_EQUAL(shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, NULL, 0, &reversed), 0);
    for (int place = 0; place < LENGTH(places); place++) {
        int *slots = places[place];
        CHECK(shmem_ptr(slots, me) == slots && !shmem_team_ptr(SHMEM_TEAM_INVALID, slots, 0));
        for (int pe = 0; pe < pes; pe++) {
            int *slot = shmem_ptr(&slots[me], pe);
            CHECK_EQUAL(slot != NULL, is_near(pe));
            CHECK(shmem_team_ptr(reversed, &slots[me], pes - 1 - pe) == slot);
            if (slot)
                *slot = 100 + pe;
        }
        shmem_barrier_all();
        for (int pe = 0; pe < pes; pe++)
            CHECK_EQUAL(slots[pe], is_near(pe) ? 100 + me : 0);
    }
    shmem_team_destroy(reversed);
    shmem_free(places[0]);
}
