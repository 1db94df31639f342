/* The specification's tables of types, and the ways to spell a call. Each table calls X(A, type, name). */
#pragma once

#include <complex.h>
#include <stddef.h>

#include "suite.h"

// clang-format off
#define BITWISE_AMO_TYPES(X, A) \
    X(A, unsigned, uint) X(A, unsigned long, ulong) X(A, unsigned long long, ulonglong) \
    X(A, int32_t, int32) X(A, int64_t, int64) X(A, uint32_t, uint32) X(A, uint64_t, uint64)
#define PLAIN_INTEGERS(X, A) X(A, int, int) X(A, long, long) X(A, long long, longlong)
#define AMO_TYPES(X, A) \
    BITWISE_AMO_TYPES(X, A) PLAIN_INTEGERS(X, A) X(A, size_t, size) X(A, ptrdiff_t, ptrdiff)
#define EXTENDED_AMO_TYPES(X, A) AMO_TYPES(X, A) X(A, float, float) X(A, double, double)

#define BITWISE_REDUCE_TYPES(X, A) \
    BITWISE_AMO_TYPES(X, A) X(A, unsigned char, uchar) X(A, unsigned short, ushort) \
    X(A, int8_t, int8) X(A, int16_t, int16) X(A, uint8_t, uint8) X(A, uint16_t, uint16) X(A, size_t, size)
#define BITWISE_TO_ALL_TYPES(X, A) PLAIN_INTEGERS(X, A) X(A, short, short)
#define REAL_TYPES(X, A) X(A, float, float) X(A, double, double) X(A, long double, longdouble)
#define COMPLEX_TYPES(X, A) X(A, float _Complex, complexf) X(A, double _Complex, complexd)
#define RMA_TYPES(X, A) \
    BITWISE_REDUCE_TYPES(X, A) BITWISE_TO_ALL_TYPES(X, A) REAL_TYPES(X, A) \
    X(A, char, char) X(A, signed char, schar) X(A, ptrdiff_t, ptrdiff)
// clang-format on

#define TYPED(name, routine, ...) shmem_##name##_##routine(__VA_ARGS__)
#define GENERIC(name, routine, ...) shmem_##routine(__VA_ARGS__)
#define TYPED_IN_CONTEXT(name, routine, ...) shmem_ctx_##name##_##routine(context, __VA_ARGS__)
#define GENERIC_IN_CONTEXT(name, routine, ...) shmem_##routine(context, __VA_ARGS__)

#define TYPED_AND_GENERIC(TYPES, X) TYPES(X, TYPED) TYPES(X, GENERIC)
#define IN_EVERY_SPELLING(TYPES, X)                                                                          \
    TYPED_AND_GENERIC(TYPES, X) TYPES(X, TYPED_IN_CONTEXT) TYPES(X, GENERIC_IN_CONTEXT)

/* A check of one-sided calls that one PE makes. `pe` is `right`, as `context` numbers it. */
struct trial {
    const char *name;
    bool has_context;
    void (*run)(shmem_ctx_t context, void *remote, int pe);
};
enum { TRIAL_BYTES = 1024 };
#define TRIAL(function, CALL) {#function, sizeof #CALL > sizeof "GENERIC", function},

/* The PEs share the trials out. Each gets TRIAL_BYTES of fresh memory. */
void run_trials(const struct trial *trials, int count);
