/* What a PE may do while its non-blocking operations are unfinished. */
#include "suite.h"

/* The gets are too short for a NIC to write in place, and together more than its bounce buffer holds. */
CASE(unfinished_gets_hold_up_no_later_operation) {
    enum { COUNT = 80, BYTES = 4 << 10 };
    static unsigned char copies[COUNT][BYTES];
    void *source = memcpy(fresh(BYTES), noise(me), BYTES);
    long *word = ZEROED(long, 1);
    for (int index = 0; index < COUNT; index++)
        shmem_getmem_nbi(copies[index], source, BYTES, right);
    shmem_p(word, 5, right);
    CHECK_EQUAL(shmem_uchar_g(source, right), *noise(right));
    shmem_quiet();
    CHECK_EQUAL(shmem_g(word, right), 5);
    for (int index = 0; index < COUNT; index++)
        CHECK_BYTES(copies[index], noise(right), BYTES);
}
