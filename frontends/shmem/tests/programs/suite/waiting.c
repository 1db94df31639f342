/* The wait and test families. */
#include "types.h"

enum { COUNT = 4 };

static unsigned set_of(const size_t *indices, size_t count) {
    unsigned set = 0;
    for (size_t index = 0; index < count; index++)
        set |= 1u << indices[index];
    CHECK_EQUAL(__builtin_popcount(set), count);
    return set;
}

/* -1 is the least value of a signed type and the greatest of an unsigned one. */
#define COMPARISONS(CALL, T, name)                                                                           \
    T *words = FRESH(T, COUNT);                                                                              \
    const T values[COUNT] = {-1, 5, 6, 5};                                                                   \
    memcpy(words, values, sizeof values);                                                                    \
    describe(#name " " #CALL);                                                                               \
    for (int index = 0; index < 3; index++) {                                                                \
        T *word = &words[index], five = 5;                                                                   \
        CHECK_EQUAL(CALL(name, test, word, SHMEM_CMP_EQ, five), *word == five);                              \
        CHECK_EQUAL(CALL(name, test, word, SHMEM_CMP_NE, five), *word != five);                              \
        CHECK_EQUAL(CALL(name, test, word, SHMEM_CMP_GT, five), *word > five);                               \
        CHECK_EQUAL(CALL(name, test, word, SHMEM_CMP_GE, five), *word >= five);                              \
        CHECK_EQUAL(CALL(name, test, word, SHMEM_CMP_LT, five), *word < five);                               \
        CHECK_EQUAL(CALL(name, test, word, SHMEM_CMP_LE, five), *word <= five);                              \
        CALL(name, wait_until, word, SHMEM_CMP_EQ, values[index]);                                           \
    }

/* Of the words, 1 and 3 are equal to `five`, and 1 and 2 to their elements of `vector`. */
#define SETS(CALL, name, verb)                                                                               \
    CHECK_EQUAL(CALL(name, verb##_any, words, COUNT, not_1, SHMEM_CMP_EQ, five), 3);                         \
    CHECK_EQUAL(CALL(name, verb##_any_vector, words, COUNT, not_1, SHMEM_CMP_EQ, vector), 2);                \
    CHECK_EQUAL(set_of(at, CALL(name, verb##_some, words, COUNT, at, NULL, SHMEM_CMP_EQ, five)), 2 | 8);     \
    CHECK_EQUAL(set_of(at, CALL(name, verb##_some_vector, words, COUNT, at, NULL, SHMEM_CMP_EQ, vector)),    \
                2 | 4)

#define DEFINE(CALL, T, name)                                                                                \
    static void name##_##CALL(void) {                                                                        \
        COMPARISONS(CALL, T, name)                                                                           \
        T five = 5, vector[COUNT] = {0, 5, 6, 0};                                                            \
        int not_1[COUNT] = {0, 1, 0, 0}, odd[COUNT] = {1, 0, -1, 0}, inner[COUNT] = {1, 0, 0, 1};            \
        size_t at[COUNT];                                                                                    \
        SETS(CALL, name, test);                                                                              \
        SETS(CALL, name, wait_until);                                                                        \
        CHECK_EQUAL(CALL(name, test_all, words, COUNT, odd, SHMEM_CMP_EQ, five), 1);                         \
        CHECK_EQUAL(CALL(name, test_all, words, COUNT, inner, SHMEM_CMP_EQ, five), 0);                       \
        CHECK_EQUAL(CALL(name, test_all_vector, words, COUNT, inner, SHMEM_CMP_EQ, vector), 1);              \
        CHECK_EQUAL(CALL(name, test_all_vector, words, COUNT, odd, SHMEM_CMP_EQ, vector), 0);                \
        CALL(name, wait_until_all, words, COUNT, odd, SHMEM_CMP_EQ, five);                                   \
        CALL(name, wait_until_all_vector, words, COUNT, inner, SHMEM_CMP_EQ, vector);                        \
    }
TYPED_AND_GENERIC(AMO_TYPES, DEFINE)

#define RUN(CALL, T, name) name##_##CALL();
SPELLING_CASE(every_type_is_compared){TYPED_AND_GENERIC(AMO_TYPES, RUN)}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#define SHORT_TYPES(X, A) X(A, short, short) X(A, unsigned short, ushort)
#define RUN_COMPARISONS(CALL, T, name) {COMPARISONS(CALL, T, name)}
CASE(shorts_are_still_compared){TYPED_AND_GENERIC(SHORT_TYPES, RUN_COMPARISONS)}

CASE(an_empty_set_is_not_waited_for) {
    int *words = FRESH(int, 2), none[2] = {1, 1};
    size_t at[2];
    for (size_t count = 0; count <= 2; count += 2) {
        shmem_wait_until_all(words, count, none, SHMEM_CMP_EQ, 0);
        CHECK_EQUAL(shmem_test_all(words, count, none, SHMEM_CMP_EQ, 0), 1);
        CHECK_EQUAL(shmem_wait_until_any(words, count, none, SHMEM_CMP_EQ, 0), SIZE_MAX);
        CHECK_EQUAL(shmem_wait_until_some(words, count, at, none, SHMEM_CMP_EQ, 0), 0);
    }
    CHECK_EQUAL(shmem_test_any(words, 2, NULL, SHMEM_CMP_EQ, 0), SIZE_MAX);
    CHECK_EQUAL(shmem_test_some(words, 2, at, NULL, SHMEM_CMP_EQ, 0), 0);
}

CASE(any_comes_to_every_word_in_time) {
    int *words = ZEROED(int, COUNT);
    unsigned tested = 0, awaited = 0;
    for (int turn = 0; turn < 1000; turn++) {
        tested |= 1u << shmem_test_any(words, COUNT, NULL, SHMEM_CMP_EQ, 0);
        awaited |= 1u << shmem_wait_until_any(words, COUNT, NULL, SHMEM_CMP_EQ, 0);
    }
    CHECK_EQUAL(tested, (1 << COUNT) - 1);
    CHECK_EQUAL(awaited, (1 << COUNT) - 1);
}

/* Each PE sets its own word on all, but only after the PE before it. So most waits begin too early. */
static long *set_in_turn(void) {
    long *words = ZEROED(long, pes);
    if (me > 0) {
        shmem_wait_until(&words[left], SHMEM_CMP_NE, 0);
        CHECK_EQUAL(words[left], left + 1);
    }
    for (int pe = 0; pe < pes; pe++)
        shmem_atomic_set(&words[me], me + 1L, pe);
    return words;
}

CASE(a_wait_lasts_until_other_pes_have_written) {
    long *words = set_in_turn();
    shmem_wait_until_all(words, pes, NULL, SHMEM_CMP_GT, 0);
    for (int pe = 0; pe < pes; pe++)
        CHECK_EQUAL(words[pe], pe + 1);

    int seen[MOST_PES] = {0};
    size_t at[MOST_PES];
    words = set_in_turn();
    for (int count = 0; count < pes; count++) {
        if (count % 2)
            at[0] = shmem_wait_until_any(words, pes, seen, SHMEM_CMP_GT, 0);
        else
            CHECK(shmem_wait_until_some(words, pes, at, seen, SHMEM_CMP_GT, 0) > 0);
        CHECK(!seen[at[0]]++ && words[at[0]] == (long)at[0] + 1);
    }
}

CASE(a_loop_of_tests_comes_to_an_end) {
    long *words = set_in_turn();
    while (!shmem_test(&words[pes - 1], SHMEM_CMP_EQ, pes)) {
    }
    CHECK_EQUAL(words[pes - 1], pes);
}
