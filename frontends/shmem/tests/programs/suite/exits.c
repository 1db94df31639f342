/* What runs, and what is waited for, when a PE ends. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "suite.h"

static long word;

static void say_farewell(void) {
    shmem_finalize();
    printf("PE %d ran its handler\n", me);
}

static void *read_for_ever(void *stream) {
    fgetc(stream);
    return NULL;
}

/* Each PE has words in its buffer and never calls the library again, and a thread of each holds a stream. */
SCENARIO(global_exit_with_unflushed_streams) {
    int ends[2];
    pthread_t reader;
    CHECK(pipe(ends) == 0 && pthread_create(&reader, NULL, read_for_ever, fdopen(ends[0], "r")) == 0);
    atexit(say_farewell);
    setvbuf(stdout, NULL, _IOFBF, 0);
    printf("PE %d was flushed\n", me);
    shmem_barrier_all();
    if (me == pes - 1)
        shmem_global_exit(atoi(getenv("TEST_STATUS")));
    for (;;)
        pause();
}

SCENARIO(global_exit_by_all) { shmem_global_exit(10 + me); }

static void report_the_word(void) { printf("PE %d has %ld\n", me, word); }

/* The handler runs after the library's own, and a child's exit is not the PE's. */
PROGRAM(exit_without_finalizing) {
    atexit(report_the_word);
    start_pes(0);
    me = shmem_my_pe();
    pid_t child = me == 0 ? fork() : 1;
    if (child == 0)
        exit(0);
    CHECK(me != 0 || waitpid(child, NULL, 0) == child);
    shmem_barrier_all();
    if (me == 0)
        shmem_p(&word, shmem_g(&word, 1) + 7, 1);
}

/* PE 1 would wait for ever if PE 0 waited for it. */
SCENARIO(exit_with_a_failure) {
    if (me == 0)
        exit(5);
    shmem_wait_until(&word, SHMEM_CMP_NE, 0);
}
