/* Every spelling of the atomics. Each works on the middle one of three words. */
#include "types.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static void check_word(shmem_ctx_t context, const void *words, const void *wanted, size_t size) {
    unsigned char found[3 * sizeof(uint64_t)];
    shmem_ctx_quiet(context);
    shmem_getmem(found, words, 3 * size, right);
    CHECK_BYTES(found + size, wanted, size);
    CHECK(is_poison(found, size) && is_poison(found + 2 * size, size));
}

static void start_from(void *word, const void *value, size_t size) {
    shmem_putmem(word, value, size, right);
    shmem_quiet();
}

#define CHECK_WORD(T, wanted) check_word(context, memory, &(T){wanted}, sizeof(T))

/* `call` does not block, and must leave `wanted` in old[0], and old[1] alone. */
#define CHECK_LATER(T, wanted, call)                                                                         \
    do {                                                                                                     \
        T old[2] = {1, 1};                                                                                   \
        call;                                                                                                \
        shmem_ctx_quiet(context);                                                                            \
        CHECK(old[0] == (T)(wanted) && old[1] == 1);                                                         \
    } while (0)

#define DEFINE_EXTENDED(CALL, T, name)                                                                       \
    static void swap_##name##_##CALL(shmem_ctx_t context, void *memory, int pe) {                            \
        T *word = (T *)memory + 1, first = (T) - 100 / (T)3, second = (T) - 7, third = (T)9 / (T)2;          \
        CALL(name, atomic_set, word, first, pe);                                                             \
        CHECK_WORD(T, first);                                                                                \
        CHECK(CALL(name, atomic_fetch, (const T *)word, pe) == first);                                       \
        CHECK(CALL(name, atomic_swap, word, second, pe) == first);                                           \
        CHECK_LATER(T, second, CALL(name, atomic_fetch_nbi, old, word, pe));                                 \
        CHECK_LATER(T, second, CALL(name, atomic_swap_nbi, old, word, third, pe));                           \
        CHECK_WORD(T, third);                                                                                \
    }
IN_EVERY_SPELLING(EXTENDED_AMO_TYPES, DEFINE_EXTENDED)

/* The word goes through zero both ways, so a carry or a borrow that leaves it shows. */
#define DEFINE_STANDARD(CALL, T, name)                                                                       \
    static void add_##name##_##CALL(shmem_ctx_t context, void *memory, int pe) {                             \
        T *word = (T *)memory + 1;                                                                           \
        start_from(word, &(T){-2}, sizeof(T));                                                               \
        CHECK(CALL(name, atomic_fetch_inc, word, pe) == (T) - 2);                                            \
        CHECK(CALL(name, atomic_fetch_add, word, (T)5, pe) == (T) - 1);                                      \
        CHECK_LATER(T, 4, CALL(name, atomic_fetch_inc_nbi, old, word, pe));                                  \
        CHECK_LATER(T, 5, CALL(name, atomic_fetch_add_nbi, old, word, (T) - 10, pe));                        \
        CHECK(CALL(name, atomic_compare_swap, word, (T)5, (T)99, pe) == (T) - 5);                            \
        CHECK(CALL(name, atomic_compare_swap, word, (T) - 5, (T) - 20, pe) == (T) - 5);                      \
        CHECK_LATER(T, -20, CALL(name, atomic_compare_swap_nbi, old, word, (T) - 20, (T)30, pe));            \
        CALL(name, atomic_inc, word, pe);                                                                    \
        CALL(name, atomic_add, word, (T) - 40, pe);                                                          \
        CHECK_WORD(T, -9);                                                                                   \
    }
IN_EVERY_SPELLING(AMO_TYPES, DEFINE_STANDARD)

/* The operands overlap in every byte, so each operation gives another result. */
#define EVERY_BYTE(T, byte) ((T)(0x0101010101010101u * (byte)))
#define BITWISE(CALL, T, name, op, operator)                                                                 \
    start_from(word, &start, sizeof(T));                                                                     \
    CHECK(CALL(name, atomic_fetch_##op, word, first, pe) == start);                                          \
    CHECK_LATER(T, start operator first, CALL(name, atomic_fetch_##op##_nbi, old, word, second, pe));        \
    CALL(name, atomic_##op, word, third, pe);                                                                \
    CHECK_WORD(T, start operator first operator second operator third)
#define DEFINE_BITWISE(CALL, T, name)                                                                        \
    static void bits_##name##_##CALL(shmem_ctx_t context, void *memory, int pe) {                            \
        T *word = (T *)memory + 1, start = EVERY_BYTE(T, 0xF0);                                              \
        T first = EVERY_BYTE(T, 0xE1), second = EVERY_BYTE(T, 0xD2), third = EVERY_BYTE(T, 0xB4);            \
        BITWISE(CALL, T, name, and, &);                                                                      \
        BITWISE(CALL, T, name, or, |);                                                                       \
        BITWISE(CALL, T, name, xor, ^);                                                                      \
    }
IN_EVERY_SPELLING(BITWISE_AMO_TYPES, DEFINE_BITWISE)

#define DEFINE_DEPRECATED(CALL, T, name)                                                                     \
    static void old_##name##_##CALL(shmem_ctx_t context, void *memory, int pe) {                             \
        T *word = (T *)memory + 1;                                                                           \
        CALL(name, set, word, 1, pe);                                                                        \
        shmem_quiet();                                                                                       \
        CHECK(CALL(name, swap, word, 2, pe) == 1 && CALL(name, cswap, word, 2, 3, pe) == 2);                 \
        CHECK(CALL(name, finc, word, pe) == 3 && CALL(name, fadd, word, 6, pe) == 4);                        \
        CHECK(CALL(name, fetch, word, pe) == 10);                                                            \
        CALL(name, inc, word, pe);                                                                           \
        CALL(name, add, word, -20, pe);                                                                      \
        CHECK_WORD(T, -9);                                                                                   \
    }
TYPED_AND_GENERIC(PLAIN_INTEGERS, DEFINE_DEPRECATED)

#define LIST_EXTENDED(CALL, T, name) TRIAL(swap_##name##_##CALL, CALL)
SPELLING_CASE(every_type_is_fetched_set_and_swapped) {
    static const struct trial trials[] = {IN_EVERY_SPELLING(EXTENDED_AMO_TYPES, LIST_EXTENDED)};
    run_trials(trials, LENGTH(trials));
}

#define LIST_STANDARD(CALL, T, name) TRIAL(add_##name##_##CALL, CALL)
SPELLING_CASE(every_type_is_added_to_and_compared) {
    static const struct trial trials[] = {IN_EVERY_SPELLING(AMO_TYPES, LIST_STANDARD)};
    run_trials(trials, LENGTH(trials));
}

#define LIST_BITWISE(CALL, T, name) TRIAL(bits_##name##_##CALL, CALL)
CASE(every_type_takes_bitwise_atomics) {
    static const struct trial trials[] = {IN_EVERY_SPELLING(BITWISE_AMO_TYPES, LIST_BITWISE)};
    run_trials(trials, LENGTH(trials));
}

#define LIST_DEPRECATED(CALL, T, name) TRIAL(old_##name##_##CALL, CALL)
CASE(atomics_answer_to_their_old_names) {
    static const struct trial trials[] = {TYPED_AND_GENERIC(PLAIN_INTEGERS, LIST_DEPRECATED)};
    run_trials(trials, LENGTH(trials));
}
