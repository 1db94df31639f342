/* Put and get at every size, and their order. */
#include "suite.h"

enum way { BLOCKING, UNTIL_QUIET, SIGNALLED, WAYS };

/* Blocks of these sizes lie in a row, one byte apart, so most are not aligned. */
struct layout {
    size_t sizes[80], bytes;
    int count;
};

static void add_around(struct layout *layout, size_t edge) {
    for (size_t size = edge - 1; size <= edge + 1; size++)
        layout->sizes[layout->count++] = size, layout->bytes += size + 1;
}

static void check_blocks(const unsigned char *area, const struct layout *layout,
                         const unsigned char *wanted) {
    for (size_t index = 0, at = 0; index < (size_t)layout->count; at += layout->sizes[index++] + 1) {
        CHECK_BYTES(area + at, wanted + at, layout->sizes[index]);
        CHECK_EQUAL(area[at + layout->sizes[index]], POISON);
    }
}

static void put_blocks(unsigned char *area, const struct layout *layout, enum way way, uint64_t *signal) {
    unsigned char *source = memcpy(malloc(layout->bytes), noise(me + way), layout->bytes);
    for (size_t index = 0, at = 0; index < (size_t)layout->count; at += layout->sizes[index++] + 1) {
        size_t size = layout->sizes[index];
        if (way == UNTIL_QUIET) {
            shmem_putmem_nbi(area + at, source + at, size, right);
            continue;
        }
        if (way == SIGNALLED)
            shmem_putmem_signal(area + at, source + at, size, signal, 1, SHMEM_SIGNAL_ADD, right);
        else
            shmem_putmem(area + at, source + at, size, right);
        /* The source is ours again. */
        memset(source + at, 0, size);
    }
    shmem_quiet();
    free(source);
}

static void get_blocks(const unsigned char *area, const struct layout *layout, enum way way) {
    unsigned char *local = memset(malloc(layout->bytes), POISON, layout->bytes);
    for (size_t index = 0, at = 0; index < (size_t)layout->count; at += layout->sizes[index++] + 1)
        (way == BLOCKING ? shmem_getmem : shmem_getmem_nbi)(local + at, area + at, layout->sizes[index],
                                                            right);
    if (way != BLOCKING)
        shmem_quiet();
    check_blocks(local, layout, noise(me + way));
    free(local);
}

/* `sender` puts to its right neighbour, and gets the blocks back. If it is negative, all PEs do. */
static void transfer(unsigned char *area, const struct layout *layout, enum way way, int sender) {
    bool sends = sender < 0 || sender == me, receives = sender < 0 || sender == left;
    describe("way %d", way);
    if (receives)
        memset(area, POISON, layout->bytes);
    uint64_t *signal = ZEROED(uint64_t, 1);
    if (sends)
        put_blocks(area, layout, way, signal);
    if (way != SIGNALLED)
        shmem_sync_all();
    else if (receives)
        CHECK_EQUAL(shmem_signal_wait_until(signal, SHMEM_CMP_GE, layout->count), layout->count);
    if (receives)
        check_blocks(area, layout, noise(left + way));
    if (sends && way != SIGNALLED)
        get_blocks(area, layout, way);
    shmem_barrier_all();
}

static unsigned char static_area[6 * MIB];

static void transfer_in_every_way(const struct layout *layout, int sender) {
    CHECK(layout->bytes <= sizeof static_area);
    unsigned char *areas[] = {shmem_malloc(layout->bytes), static_area};
    /* Jobs of neighbouring sizes pair the ways and the areas differently. */
    for (int way = 0; way < WAYS; way++)
        transfer(areas[(way + pes) % 2], layout, way, sender);
    shmem_free(areas[0]);
}

CASE(short_blocks_go_round_the_ring) {
    struct layout layout = {0};
    for (size_t edge = 1; edge <= 32 * KIB; edge *= 2)
        add_around(&layout, edge);
    add_around(&layout, 200);
    transfer_in_every_way(&layout, -1);
}

/* On mixed nodes, PE 1's right neighbour is far. */
CASE(long_blocks_arrive_whole) {
    struct layout layout = {.sizes = {4 * MIB + 3}, .bytes = 4 * MIB + 4, .count = 1};
    add_around(&layout, 64 * KIB);
    add_around(&layout, 128 * KIB);
    transfer_in_every_way(&layout, 1 % pes);
}

CASE(long_strides_leave_their_gaps_alone) {
    enum { COUNT = 300, STRIDE = 7 };
    int *remote = FRESH(int, COUNT *STRIDE), back[COUNT];
    shmem_iput(remote, (const int *)noise(me), STRIDE, 1, COUNT, right);
    shmem_barrier_all();
    for (int index = 0; index < COUNT; index++) {
        CHECK_EQUAL(remote[index * STRIDE], ((const int *)noise(left))[index]);
        CHECK(is_poison(&remote[index * STRIDE + 1], (STRIDE - 1) * sizeof(int)));
    }
    shmem_iget(back, remote, 1, STRIDE, COUNT, right);
    CHECK_BYTES(back, noise(me), sizeof back);
}

CASE(nothing_is_moved_from_and_to_null) {
    uint64_t *signal = ZEROED(uint64_t, 1);
    shmem_putmem(NULL, NULL, 0, right);
    shmem_getmem(NULL, NULL, 0, right);
    shmem_int_iput(NULL, NULL, 2, 2, 0, right);
    shmem_putmem_signal(NULL, NULL, 0, signal, 3, SHMEM_SIGNAL_SET, right);
    CHECK_EQUAL(shmem_signal_wait_until(signal, SHMEM_CMP_NE, 0), 3);
    CHECK_EQUAL(shmem_signal_fetch(signal), 3);
}

CASE(a_signal_is_sent_alone) {
    uint64_t *signals = FRESH(uint64_t, 1);
    shmem_signal_set(signals, 40, right);
    shmem_fence();
    shmem_ctx_signal_add(SHMEM_CTX_DEFAULT, signals, 2, right);
    while (shmem_signal_fetch(signals) != 42) {
    }
}

/* A short put would overtake a long one, whose last bytes it overwrites. */
CASE(a_fence_keeps_puts_and_atomics_in_order) {
    enum { ROUNDS = 4, BYTES = 70000, HEAD = BYTES - 8 };
    long *arrived = ZEROED(long, 1);
    for (int round = 0; round < ROUNDS; round++) {
        unsigned char *block = fresh(BYTES);
        shmem_putmem_nbi(block, noise(me + round), BYTES, right);
        shmem_fence();
        shmem_putmem(block + HEAD, noise(99), BYTES - HEAD, right);
        shmem_fence();
        if (round % 2)
            shmem_p(arrived, round + 1L, right);
        else
            shmem_atomic_inc(arrived, right);
        shmem_wait_until(arrived, SHMEM_CMP_GT, round);
        CHECK_BYTES(block + HEAD, noise(99), BYTES - HEAD);
        CHECK_BYTES(block, noise(left + round), HEAD);
    }
}

/* The left neighbour hears of the put, and looks at the right one. */
CASE(after_quiet_a_third_pe_sees_the_data) {
    enum { BYTES = 70000 };
    static unsigned char seen[BYTES];
    long *done = ZEROED(long, 1), *counter = ZEROED(long, 1);
    unsigned char *block = fresh(BYTES);
    shmem_putmem_nbi(block, noise(me), BYTES, right);
    shmem_atomic_add(counter, 5L, right);
    if (me % 2)
        shmem_pe_quiet(&right, 1);
    else
        shmem_quiet();
    shmem_atomic_set(done, 1L, left);
    shmem_wait_until(done, SHMEM_CMP_EQ, 1);
    CHECK_EQUAL(shmem_g(counter, (right + 1) % pes), 5);
    shmem_getmem(seen, block, BYTES, (right + 1) % pes);
    CHECK_BYTES(seen, noise(right), BYTES);
}

/* The last PE makes no call until all the others have finished with it. */
CASE(a_target_that_computes_stalls_nobody) {
    enum { BYTES = 20000 };
    static unsigned char back[BYTES];
    int target = pes - 1;
    unsigned char *blocks = fresh((size_t)BYTES * pes), *mine = blocks + (size_t)BYTES * me;
    long *finished = ZEROED(long, 1);
    unsigned *bits = ZEROED(unsigned, 1);
    if (me == target) {
        while (__atomic_load_n(finished, __ATOMIC_ACQUIRE) < target) {
        }
        CHECK_EQUAL(*bits, (1 << target) - 1);
        for (int pe = 0; pe < target; pe++)
            CHECK_BYTES(blocks + BYTES * pe, noise(pe), BYTES);
        return;
    }
    shmem_putmem(mine, noise(me), BYTES, target);
    shmem_quiet();
    shmem_getmem(back, mine, BYTES, target);
    CHECK_BYTES(back, noise(me), BYTES);
    CHECK_EQUAL(shmem_atomic_fetch_or(bits, 1u << me, target) >> me & 1, 0);
    CHECK(shmem_atomic_fetch_inc(finished, target) < target);
}
