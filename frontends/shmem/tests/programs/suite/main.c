/* suite              runs every CASE and SPELLING_CASE
 * suite brief        runs every CASE
 * suite threaded     runs every THREADED_CASE
 * suite NAME         runs one case, scenario or program
 *
 * PE 0 prints "passed NAME" for each. */
#include <stdarg.h>
#include <unistd.h>

#include "suite.h"

enum { FAILED = 70 };

int me, pes, left, right;

static struct test {
    enum occasion occasion;
    const char *name;
    void (*run)(void);
} tests[200];
static int test_count;
static const char *running = "main";
static _Thread_local char detail[200];

void enlist(enum occasion occasion, const char *name, void (*run)(void)) {
    CHECK(test_count < LENGTH(tests));
    tests[test_count++] = (struct test){occasion, name, run};
}

void describe(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
}

void check(bool holds, const char *condition, const char *file, int line) {
    if (holds)
        return;
    fprintf(stderr, "%s:%d: PE %d of %d, %s (%s): failed: %s\n", file, line, me, pes, running, detail,
            condition);
    _exit(FAILED);
}

void check_equal(long long found, long long wanted, const char *what, const char *file, int line) {
    if (found == wanted)
        return;
    char condition[300];
    snprintf(condition, sizeof condition, "%s is %lld, not %lld", what, found, wanted);
    check(false, condition, file, line);
}

void check_bytes(const void *found, const void *wanted, size_t size, const char *file, int line) {
    if (memcmp(found, wanted, size) == 0)
        return;
    const unsigned char *these = found, *those = wanted;
    size_t at = 0;
    while (at + 1 < size && these[at] == those[at])
        at++;
    char condition[100];
    snprintf(condition, sizeof condition, "byte %zu of %zu is %#x, not %#x", at, size, these[at], those[at]);
    check(false, condition, file, line);
}

/* The harness gives each PE's node as a digit. */
bool is_near(int pe) {
    const char *nodes = getenv("TEST_NODES");
    return !nodes || nodes[pe] == nodes[me];
}

static void start(int occasions) {
    int level = SHMEM_THREAD_MULTIPLE;
    if (occasions == IN_THREADED_JOBS)
        CHECK_EQUAL(shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level), 0);
    else
        shmem_init();
    CHECK_EQUAL(level, SHMEM_THREAD_MULTIPLE);
    me = shmem_my_pe(), pes = shmem_n_pes();
    CHECK(0 <= me && me < pes && pes <= MOST_PES);
    left = (me + pes - 1) % pes, right = (me + 1) % pes;
    open_arenas();
}

static void run_case(const struct test *test) {
    running = test->name, detail[0] = '\0';
    shmem_barrier_all();
    test->run();
    shmem_barrier_all();
    recycle_arenas();
    if (me == 0)
        printf("passed %s\n", test->name), fflush(stdout);
}

static const struct test *named(const char *name) {
    for (int index = 0; index < test_count; index++)
        if (strcmp(tests[index].name, name) == 0)
            return &tests[index];
    fprintf(stderr, "the suite has no test %s\n", name);
    exit(FAILED);
}

/* Zero for any other word. */
static int occasions_of(const char *job) {
    if (!job)
        return IN_EVERY_JOB | IN_FULL_JOBS;
    return strcmp(job, "brief") == 0 ? IN_EVERY_JOB : strcmp(job, "threaded") == 0 ? IN_THREADED_JOBS : 0;
}

int main(int count, char **arguments) {
    int occasions = occasions_of(count > 1 ? arguments[1] : NULL);
    const struct test *only = occasions ? NULL : named(arguments[1]);
    if (only && only->occasion == AS_MAIN) {
        running = only->name;
        only->run();
        return 0;
    }
    start(only ? (int)only->occasion : occasions);
    for (const struct test *test = tests; test < tests + test_count; test++)
        if (test == only || test->occasion & occasions)
            run_case(test);
    shmem_finalize();
}
