/* The start and the end of a job. */
#include <signal.h>
#include <unistd.h>

#include "suite.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static long token = -1;

static void pass_a_token(void) {
    int pe = shmem_my_pe(), size = shmem_n_pes();
    shmem_p(&token, pe, (pe + 1) % size);
    shmem_barrier_all();
    CHECK_EQUAL((token + 1) % size, pe);
    printf("PE %d of %d has its token\n", pe, size);
}

CASE(the_library_says_what_it_is) {
    int major, minor;
    char name[SHMEM_MAX_NAME_LEN];
    shmem_info_get_version(&major, &minor);
    shmem_info_get_name(name);
    CHECK(major == 1 && minor == 5 && major == SHMEM_MAJOR_VERSION && minor == SHMEM_MINOR_VERSION);
    CHECK(strcmp(name, SHMEM_VENDOR_STRING) == 0 && strstr(name, "Unisono"));
}

PROGRAM(thread_level) {
    static const int levels[] = {SHMEM_THREAD_SINGLE, SHMEM_THREAD_FUNNELED, SHMEM_THREAD_SERIALIZED,
                                 SHMEM_THREAD_MULTIPLE};
    int index = atoi(getenv("TEST_LEVEL")), provided = -1, queried = -2;
    CHECK(index == 0 || levels[index - 1] < levels[index]);
    CHECK_EQUAL(shmem_init_thread(levels[index], &provided), 0);
    shmem_query_thread(&queried);
    CHECK(provided >= levels[index] && queried == provided);
    pass_a_token();
    shmem_finalize();
}

/* Such a program never finalizes. */
PROGRAM(start_pes_and_old_names) {
    start_pes(0);
    CHECK(_my_pe() == shmem_my_pe() && _num_pes() == shmem_n_pes());
    void *block = shrealloc(shmalloc(8), 100), *aligned = shmemalign(256, 8);
    CHECK(block && aligned && (uintptr_t)aligned % 256 == 0);
    shfree(block);
    pass_a_token();
}

/* Finalizing completes puts, and leaves static variables to the program. */
PROGRAM(life_after_finalize) {
    token = 7;
    shmem_init();
    int pe = shmem_my_pe(), size = shmem_n_pes();
    CHECK_EQUAL(shmem_g(&token, (pe + 1) % size), 7);
    shmem_barrier_all();
    shmem_p(&token, pe, (pe + 1) % size);
    shmem_finalize();
    CHECK_EQUAL((token++ + 1) % size, pe);
    printf("PE %d of %d has its token\n", pe, size);
}

/* Only the last of nested calls finalizes, and the library may then start again. */
PROGRAM(nested_and_repeated_starts) {
    int is_running;
    for (int life = 0; life < 2; life++) {
        shmem_query_initialized(&is_running);
        CHECK(!is_running);
        shmem_init();
        shmem_init();
        long *word = shmem_calloc(1, sizeof(long));
        shmem_atomic_inc(word, 0);
        shmem_finalize();
        shmem_query_initialized(&is_running);
        CHECK(is_running && shmem_g(word, 0) == shmem_n_pes());
        pass_a_token();
        shmem_finalize();
    }
}

/* PE 0 computes, PE 1 exits, and the others wait in a call. */
SCENARIO(global_exit) {
    if (me == 0)
        for (volatile bool forever = true; forever;) {
        }
    if (me == 1) {
        printf("the last words are flushed");
        shmem_global_exit(atoi(getenv("TEST_STATUS")));
    }
    shmem_barrier_all();
    puts("the call returned");
}

/* The others wait for PE 1 in a barrier, or for a word that it never writes. */
SCENARIO(killed) {
    shmem_barrier_all();
    if (me == 1)
        raise(SIGKILL);
    if (getenv("TEST_WAITS"))
        shmem_wait_until(&token, SHMEM_CMP_EQ, 1);
    else
        shmem_barrier_all();
    puts("the call returned");
}
