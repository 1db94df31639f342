/* All PEs work on one word at once: its owner, those of its node and those of others. */
#include "suite.h"

enum { TURNS = 20, MOST_TURNS = 20000, OWNER = 0 };

static long sum_over_pes(long mine) {
    long *sum = FRESH(long, 1), *source = FRESH(long, 1);
    *source = mine;
    CHECK_EQUAL(shmem_sum_reduce(SHMEM_TEAM_WORLD, sum, source, 1), 0);
    return *sum;
}

/* Near PEs are far quicker, so they go on until the far ones have had their turns too. */
static bool goes_on(int turn, long *finished) {
    if (turn == TURNS)
        shmem_atomic_inc(finished, OWNER);
    return turn < TURNS || (is_near(OWNER) && turn < MOST_TURNS && shmem_atomic_fetch(finished, OWNER) < pes);
}

CASE(no_addition_is_lost_or_fetched_twice) {
    long *word = ZEROED(long, 2), *finished = word + 1, tickets = 0;
    int turn = 0;
    for (; goes_on(turn, finished); turn++) {
        long ticket;
        if (turn % 2) {
            ticket = shmem_atomic_fetch_inc(word, OWNER);
        } else {
            for (long guess = 0;
                 (ticket = shmem_atomic_compare_swap(word, guess, guess + 1, OWNER)) != guess;)
                guess = ticket;
        }
        tickets += ticket;
    }
    long turns = sum_over_pes(turn);
    CHECK_EQUAL(shmem_atomic_fetch(word, OWNER), turns);
    CHECK_EQUAL(sum_over_pes(tickets), turns * (turns - 1) / 2);
}

CASE(every_swapped_value_comes_out_once) {
    long *word = ZEROED(long, 2), *finished = word + 1, balance = 0;
    for (int turn = 0; goes_on(turn, finished); turn++) {
        long value = (long)turn * pes + me + 1;
        balance += value - shmem_atomic_swap(word, value, OWNER);
    }
    balance = sum_over_pes(balance);
    CHECK_EQUAL(shmem_atomic_fetch(word, OWNER), balance);
}

CASE(each_pe_keeps_its_own_bit_of_a_word) {
    uint64_t *word = ZEROED(uint64_t, 1), bit = (uint64_t)1 << (7 * me);
    long *finished = ZEROED(long, 1);
    for (int turn = 0; goes_on(turn, finished); turn++) {
        CHECK(!(shmem_atomic_fetch_or(word, bit, OWNER) & bit));
        CHECK(turn % 2 ? shmem_atomic_fetch_xor(word, bit, OWNER) & bit
                       : shmem_atomic_fetch_and(word, ~bit, OWNER) & bit);
    }
    shmem_barrier_all();
    CHECK_EQUAL(shmem_atomic_fetch(word, OWNER), 0);
}

/* A NIC has only 64-bit atomics. Subtracting one is adding a number that carries out of the half. */
CASE(two_halves_of_a_word_do_not_disturb_each_other) {
    int32_t *halves = ZEROED(int32_t, 2);
    long *finished = ZEROED(long, 1), mine[2] = {0};
    for (int turn = 0; goes_on(turn, finished); turn++) {
        int half = (turn + me) % 2;
        shmem_atomic_add(&halves[half], -1, OWNER);
        CHECK(shmem_atomic_fetch_add(&halves[!half], -2, OWNER) <= 0);
        mine[half] -= 1, mine[!half] -= 2;
    }
    shmem_barrier_all();
    for (int half = 0; half < 2; half++)
        CHECK_EQUAL(shmem_atomic_fetch(&halves[half], OWNER), sum_over_pes(mine[half]));
}

CASE(many_fetches_are_outstanding_at_once) {
    enum { COUNT = 300 };
    long *word = ZEROED(long, 1), tickets[COUNT], sum = 0;
    for (int index = 0; index < COUNT; index++)
        shmem_atomic_fetch_inc_nbi(&tickets[index], word, right);
    shmem_quiet();
    for (int index = 0; index < COUNT; index++)
        sum += tickets[index];
    CHECK_EQUAL(sum, COUNT * (COUNT - 1) / 2);
}

CASE(signals_from_all_pes_add_up) {
    uint64_t *signal = ZEROED(uint64_t, 1);
    int *slots = FRESH(int, pes);
    shmem_put_signal_nbi(&slots[me], &me, 1, signal, 1 << me, SHMEM_SIGNAL_ADD, OWNER);
    for (uint64_t seen = 0; me == OWNER && seen != (1u << pes) - 1;) {
        seen = shmem_signal_wait_until(signal, SHMEM_CMP_GT, seen);
        for (int pe = 0; pe < pes; pe++)
            CHECK(!(seen >> pe & 1) || slots[pe] == pe);
    }
}

/* The put is completed by nothing but the release of the lock. */
CASE(a_lock_guards_a_counter) {
    enum { ENTRIES = 6 };
    long *lock = ZEROED(long, 1), *counter = ZEROED(long, 1);
    for (int entry = 0; entry < ENTRIES; entry++) {
        if (entry % 2 || shmem_test_lock(lock) != 0)
            shmem_set_lock(lock);
        shmem_p(counter, shmem_g(counter, pes - 1) + 1, pes - 1);
        shmem_clear_lock(lock);
    }
    shmem_barrier_all();
    CHECK_EQUAL(shmem_g(counter, pes - 1), ENTRIES * pes);
}

CASE(a_held_lock_is_refused_and_others_are_not) {
    long *locks = ZEROED(long, pes);
    CHECK_EQUAL(shmem_test_lock(&locks[me]), 0);
    shmem_barrier_all();
    if (pes > 1)
        CHECK_EQUAL(shmem_test_lock(&locks[right]), 1);
    shmem_barrier_all();
    shmem_clear_lock(&locks[me]);
    shmem_barrier_all();
    CHECK_EQUAL(shmem_test_lock(&locks[right]), 0);
    shmem_clear_lock(&locks[right]);
}
