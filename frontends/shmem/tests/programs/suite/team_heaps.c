/* Heaps that belong to a team. */
#include <shmemx.h>

#include "suite.h"

static shmem_team_t split(int start, int stride, int size) {
    shmem_team_t team;
    CHECK_EQUAL(shmem_team_split_strided(SHMEM_TEAM_WORLD, start, stride, size, NULL, 0, &team), 0);
    return team;
}

CASE(a_team_heap_takes_the_numbers_of_any_context_and_outlives_its_team) {
    int size = (pes + 1) / 2, last = 2 * (size - 1);
    shmem_team_t evens = split(last, -2, size);
    shmemx_heap_t heap;
    CHECK_EQUAL(shmemx_heap_create(evens, MIB, &heap) == 0, me % 2 == 0);
    if (heap == SHMEMX_HEAP_INVALID)
        return;
    int mine = shmem_team_my_pe(evens), next = (mine + 1) % size, next_in_world = last - 2 * next;
    long *counts = shmemx_heap_calloc(heap, 3, sizeof(long));
    unsigned char *bytes = shmemx_heap_align(heap, 4096, 5000);
    shmem_ctx_t context;
    CHECK((uintptr_t)bytes % 4096 == 0 && !shmemx_heap_malloc(heap, MIB));
    CHECK_EQUAL(shmem_team_create_ctx(evens, 0, &context), 0);
    shmem_ctx_putmem(context, bytes, noise(next), 5000, next);
    shmem_atomic_add(context, &counts[0], 10, next);
    shmem_atomic_add(&counts[0], 1, next_in_world);
    shmem_ctx_destroy(context);
    shmemx_heap_flush(heap);
    CHECK_BYTES(bytes, noise(mine), 5000);
    shmem_sum_reduce(evens, &counts[1], &counts[0], 1);
    CHECK_EQUAL(counts[1], 11 * size);
    CHECK_EQUAL(shmem_ptr(bytes, next_in_world) != NULL, is_near(next_in_world));
    CHECK(shmem_team_ptr(evens, bytes, next) == shmem_ptr(bytes, next_in_world));
    CHECK(!shmem_addr_accessible(bytes, 1));

    shmem_team_destroy(evens);
    counts = shmemx_heap_realloc(heap, counts, 8000);
    CHECK_EQUAL(shmem_g(&counts[0], next_in_world), 11);
    shmemx_heap_free(heap, bytes);
    shmemx_heap_destroy(heap);
    CHECK(!shmem_addr_accessible(counts, me));
}

/* Each job adds a link to a list of offsets, and leaves the heap to shmem_finalize, or the second to its
 * exit. */
SCENARIO(a_list_in_files_grows_with_each_job) {
    struct link {
        size_t next, job;
        unsigned char payload[200 * KIB];
    };
    shmemx_heap_t heap;
    size_t size, jobs = 0;
    CHECK_EQUAL(shmemx_heap_open(SHMEM_TEAM_WORLD, MIB, getenv("TEST_PATH"), &heap), 0);
    char *base = shmemx_heap_base(heap);
    struct link *head = shmemx_heap_find(heap, "head", &size);
    CHECK_EQUAL(size, head ? sizeof *head : 0);
    for (struct link *link = head; link; link = link->job ? (void *)(base + link->next) : NULL, jobs++)
        CHECK_BYTES(link->payload, noise(10 * link->job + left), sizeof link->payload);

    struct link *added = shmemx_heap_malloc(heap, sizeof *added);
    added->next = head ? (char *)head - base : 0;
    shmem_atomic_set(&added->job, jobs, right);
    shmem_putmem(added->payload, noise(10 * jobs + me), sizeof added->payload, right);
    shmemx_heap_set_name(heap, added, "head");
    if (me == 0)
        printf("found %zu links\n", jobs);
    if (jobs == 1)
        exit(0);
}

SCENARIO(files_that_are_refused) {
    shmemx_heap_t heap = SHMEMX_HEAP_DEFAULT;
    CHECK(shmemx_heap_open(SHMEM_TEAM_WORLD, 0, getenv("TEST_PATH"), &heap) && heap == SHMEMX_HEAP_INVALID);
    shmemx_heap_destroy(heap);
}

SCENARIO(a_heap_on_gpus) {
    enum { COUNT = 1000 };
    int host[COUNT], *shared = ZEROED(int, COUNT);
    shmemx_heap_t heap;
    CHECK_EQUAL(shmemx_heap_create_gpu(SHMEM_TEAM_WORLD, MIB, me, &heap), 0);
    int *terms = shmemx_heap_calloc(heap, COUNT, sizeof(int)), *sums = shmemx_heap_malloc(heap, sizeof host);
    CHECK(shmem_addr_accessible(terms, right) && !shmem_ptr(terms, right));
    for (int index = 0; index < COUNT; index++)
        host[index] = index + me;
    shmem_put(terms, host, COUNT, right);
    shmem_barrier_all();
    shmem_sum_reduce(SHMEM_TEAM_WORLD, sums, terms, COUNT);
    shmem_put(shared, sums, COUNT, right);
    shmem_barrier_all();
    for (int index = 0; index < COUNT; index++)
        CHECK_EQUAL(shared[index], index * pes + pes * (pes - 1) / 2);
    shmem_broadcast(SHMEM_TEAM_WORLD, sums, terms, COUNT, 1);
    CHECK_EQUAL(shmem_g(&sums[7], me), 7);
    if (getenv("TEST_ATOMIC"))
        shmem_atomic_inc(sums, right);
    shmemx_heap_destroy(heap);
}

SCENARIO(a_destroyed_heap) {
    shmemx_heap_t heap;
    CHECK_EQUAL(shmemx_heap_create(SHMEM_TEAM_WORLD, 1, &heap), 0);
    shmemx_heap_destroy(heap);
    shmemx_heap_malloc(heap, 1);
}

SCENARIO(a_put_outside_the_team_of_a_heap) {
    shmemx_heap_t heap;
    if (shmemx_heap_create(split(0, 1, 1), 1, &heap) == 0)
        shmem_char_p(shmemx_heap_malloc(heap, 1), 0, 1);
}

PROGRAM(the_size_of_the_default_heap) {
    shmem_init();
    size_t size = shmemx_heap_size(SHMEMX_HEAP_DEFAULT);
    CHECK(shmem_malloc(size) && !shmem_malloc(1) && !shmem_malloc(1));
    printf("%zu bytes\n", size);
    shmem_finalize();
}
