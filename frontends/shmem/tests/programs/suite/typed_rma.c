/* Every spelling of put and get. Each is checked by putmem or getmem, which rma.c checks at the target. */
#include "types.h"

enum { COUNT = 3, REMOTE_STRIDE = 2, LOCAL_STRIDE = 3, BLOCK = 2, BLOCK_STRIDE = 4, ROW = 10 * 16 };

/* A row of elements for each routine. */
struct rows {
    _Alignas(16) unsigned char block[ROW], later[ROW], strided[ROW], blocked[ROW], signalled[ROW],
        signalled_later[ROW], single[16];
    uint64_t signals[2];
};
_Static_assert(sizeof(struct rows) <= TRIAL_BYTES, "it is a trial's memory");

static struct rows poisoned(void) {
    struct rows rows;
    memset(&rows, POISON, sizeof rows);
    return rows;
}

static void copy_strided(void *to, int to_stride, const void *from, int from_stride, size_t size) {
    for (int index = 0; index < COUNT; index++)
        memcpy((char *)to + index * to_stride * size, (const char *)from + index * from_stride * size, size);
}

/* The puts took noise(0). The first signal was set to 7, and 7 was added to the second. */
static void check_puts(shmem_ctx_t context, const struct rows *remote, size_t size) {
    struct rows found, wanted = poisoned();
    shmem_ctx_quiet(context);
    shmem_getmem(&found, remote, sizeof found, right);
    unsigned char *contiguous[] = {wanted.block, wanted.later, wanted.signalled, wanted.signalled_later};
    for (int row = 0; row < LENGTH(contiguous); row++)
        memcpy(contiguous[row], noise(0), COUNT * size);
    copy_strided(wanted.strided, REMOTE_STRIDE, noise(0), LOCAL_STRIDE, size);
    copy_strided(wanted.blocked, 1, noise(0), BLOCK_STRIDE / BLOCK, BLOCK * size);
    wanted.signals[0] = 7, wanted.signals[1] += 7;
    CHECK_BYTES(&found, &wanted, sizeof found);
}

/* The gets fetched what the puts had left. */
static void check_gets(shmem_ctx_t context, const struct rows *found, size_t size) {
    struct rows wanted = poisoned();
    memcpy(wanted.block, noise(0), COUNT * size);
    copy_strided(wanted.strided, LOCAL_STRIDE, noise(0), LOCAL_STRIDE, size);
    copy_strided(wanted.blocked, BLOCK_STRIDE / BLOCK, noise(0), BLOCK_STRIDE / BLOCK, BLOCK * size);
    CHECK_BYTES(found->blocked, wanted.blocked, ROW);
    CHECK_BYTES(found->block, wanted.block, ROW);
    CHECK_BYTES(found->strided, wanted.strided, ROW);
    shmem_ctx_quiet(context);
    CHECK_BYTES(found->later, wanted.block, ROW);
}

#define TRANSFERS(CALL, T, name, size)                                                                       \
    struct rows *remote = memory, local = poisoned();                                                        \
    const T *source = (const T *)noise(0);                                                                   \
    CALL(name, put, (T *)remote->block, source, COUNT, pe);                                                  \
    CALL(name, put_nbi, (T *)remote->later, source, COUNT, pe);                                              \
    CALL(name, iput, (T *)remote->strided, source, REMOTE_STRIDE, LOCAL_STRIDE, COUNT, pe);                  \
    CALL(name, ibput, (T *)remote->blocked, source, BLOCK, BLOCK_STRIDE, BLOCK, COUNT, pe);                  \
    CALL(name, put_signal, (T *)remote->signalled, source, COUNT, &remote->signals[0], 7, SHMEM_SIGNAL_SET,  \
         pe);                                                                                                \
    CALL(name, put_signal_nbi, (T *)remote->signalled_later, source, COUNT, &remote->signals[1], 7,          \
         SHMEM_SIGNAL_ADD, pe);                                                                              \
    check_puts(context, remote, size);                                                                       \
    CALL(name, get_nbi, (T *)local.later, (const T *)remote->later, COUNT, pe);                              \
    CALL(name, get, (T *)local.block, (const T *)remote->block, COUNT, pe);                                  \
    CALL(name, iget, (T *)local.strided, (const T *)remote->strided, LOCAL_STRIDE, REMOTE_STRIDE, COUNT,     \
         pe);                                                                                                \
    CALL(name, ibget, (T *)local.blocked, (const T *)remote->blocked, BLOCK_STRIDE, BLOCK, BLOCK, COUNT,     \
         pe);                                                                                                \
    check_gets(context, &local, size)

#define DEFINE_TYPED(CALL, T, name)                                                                          \
    static void name##_##CALL(shmem_ctx_t context, void *memory, int pe) {                                   \
        TRANSFERS(CALL, T, name, sizeof(T));                                                                 \
        T value = (T) - 100 / (T)3, found, *single = (T *)remote->single;                                    \
        CALL(name, p, single, value, pe);                                                                    \
        shmem_ctx_quiet(context);                                                                            \
        shmem_getmem(&found, single, sizeof found, right);                                                   \
        CHECK(found == value && CALL(name, g, single, pe) == value &&                                        \
              CALL(name, g, (const T *)single, pe) == value);                                                \
    }
IN_EVERY_SPELLING(RMA_TYPES, DEFINE_TYPED)

#define LIST(CALL, T, name) TRIAL(name##_##CALL, CALL)
SPELLING_CASE(every_type_is_put_and_got) {
    static const struct trial trials[] = {IN_EVERY_SPELLING(RMA_TYPES, LIST)};
    run_trials(trials, LENGTH(trials));
}

/* The size goes in the middle of the name, as in shmem_put32_nbi. */
// clang-format off
#define SIZED_put(bits) put##bits
#define SIZED_get(bits) get##bits
#define SIZED_iput(bits) iput##bits
#define SIZED_iget(bits) iget##bits
#define SIZED_ibput(bits) ibput##bits
#define SIZED_ibget(bits) ibget##bits
#define SIZED_put_nbi(bits) put##bits##_nbi
#define SIZED_get_nbi(bits) get##bits##_nbi
#define SIZED_put_signal(bits) put##bits##_signal
#define SIZED_put_signal_nbi(bits) put##bits##_signal_nbi
#define SIZES(X, A) X(A, 1, 8) X(A, 2, 16) X(A, 4, 32) X(A, 8, 64) X(A, 16, 128) X(A, 1, mem)
// clang-format on
#define JOIN(prefix, rest) JOIN_EXPANDED(prefix, rest)
#define JOIN_EXPANDED(prefix, rest) prefix##rest
#define SIZED(bits, routine, ...) JOIN(shmem_, SIZED_##routine(bits))(__VA_ARGS__)
#define SIZED_IN_CONTEXT(bits, routine, ...) JOIN(shmem_ctx_, SIZED_##routine(bits))(context, __VA_ARGS__)

/* Only the sized routines have a strided form. */
#define shmem_iputmem shmem_iput8
#define shmem_igetmem shmem_iget8
#define shmem_ibputmem shmem_ibput8
#define shmem_ibgetmem shmem_ibget8
#define shmem_ctx_ibputmem shmem_ctx_ibput8
#define shmem_ctx_ibgetmem shmem_ctx_ibget8
#define shmem_ctx_iputmem shmem_ctx_iput8
#define shmem_ctx_igetmem shmem_ctx_iget8

#define DEFINE_SIZED(CALL, size, bits)                                                                       \
    static void CALL##_##bits(shmem_ctx_t context, void *memory, int pe) {                                   \
        TRANSFERS(CALL, void, bits, size);                                                                   \
    }
SIZES(DEFINE_SIZED, SIZED)
SIZES(DEFINE_SIZED, SIZED_IN_CONTEXT)

#define LIST_SIZED(CALL, size, bits) TRIAL(CALL##_##bits, CALL)
CASE(every_size_of_element_is_put_and_got) {
    static const struct trial trials[] = {SIZES(LIST_SIZED, SIZED) SIZES(LIST_SIZED, SIZED_IN_CONTEXT)};
    run_trials(trials, LENGTH(trials));
}
