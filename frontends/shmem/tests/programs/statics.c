/* statics SCENARIO: static variables in programs that fork, close descriptors, or differ between PEs.
 *
 * With -DLOADS_LATE it is not linked with the library, and with -DOTHER it is another executable. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <shmem.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef LOADS_LATE
static void *library;
#define CALL(routine) ((__typeof__(routine) *)dlsym(library, #routine))
#else
#define CALL(routine) routine
#endif

#ifdef OTHER
long only_here[3] = {1};
#endif
static long data = 1, bss;
/* The linker may be told to give it a segment of its own. */
static long apart __attribute__((section(".apart"))) = 3;
static long vast[(256 << 20) / sizeof(long)];
static long *const variables[] = {&data, &bss, &apart, &vast[sizeof vast / sizeof(long) / 2]};
enum { VARIABLES = sizeof variables / sizeof *variables };

static void set_all(long value) {
    for (int index = 0; index < VARIABLES; index++)
        *variables[index] = value + index;
}

static void check_all(long value) {
    for (int index = 0; index < VARIABLES; index++)
        assert(*variables[index] == value + index);
}

static void check_sparse(void) {
    struct rusage own, children;
    assert(!getrusage(RUSAGE_SELF, &own) && !getrusage(RUSAGE_CHILDREN, &children));
    assert(own.ru_maxrss < 100 << 10 && children.ru_maxrss < 100 << 10);
}

static void await_child(pid_t child) {
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
}

/* The child has the values as of the fork, whatever its parent writes next, and its own writes stay its own.
 */
static void fork_and_check(long value, int generations) {
    int order[2];
    char byte = 0;
    set_all(value);
    assert(pipe(order) == 0);
    pid_t child = fork();
    if (child == 0) {
        assert(read(order[0], &byte, 1) == 1);
        check_all(value);
        set_all(-value);
        if (generations > 1)
            fork_and_check(-value, generations - 1);
        _exit(0);
    }
    set_all(2 * value);
    assert(write(order[1], &byte, 1) == 1);
    await_child(child);
    check_all(2 * value);
}

static volatile sig_atomic_t signalled;

static void note_signal(int number) { signalled = number; }

/* A signal may reach a child before it has run at all. Its exit handlers may finalize, which must do nothing.
 */
static void signal_new_children(void) {
    signal(SIGUSR1, note_signal);
    for (int turn = 0; turn < 10; turn++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(20);
            while (!signalled)
                usleep(100);
            CALL(shmem_finalize)();
            _exit(0);
        }
        assert(kill(child, SIGUSR1) == 0);
        await_child(child);
        assert(!signalled);
    }
}

/* Each PE stores to every other's variables in turn. */
static void share(void) {
    int me = CALL(shmem_my_pe)(), pes = CALL(shmem_n_pes)();
    for (int distance = 0; distance < pes; distance++) {
        CALL(shmem_barrier_all)();
        for (int index = 0; index < VARIABLES; index++)
            *(long *)CALL(shmem_ptr)(variables[index], (me + distance) % pes) = 100 * me + index;
        CALL(shmem_barrier_all)();
        check_all(100 * ((me + pes - distance) % pes));
    }
    /* The loader has made these read-only. */
    assert(!CALL(shmem_addr_accessible)(variables, me));
}

/* Another file takes each number, but for that of the launcher's socket. */
static void replace_descriptors(void) {
    struct stat facts;
    int other = open("/dev/zero", O_RDWR), replaced = 0;
    for (int descriptor = 3; descriptor < 100; descriptor++)
        if (fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode))
            replaced += dup2(other, descriptor) == descriptor;
    assert(replaced > 0);
}

static void *idle(void *nothing) {
    pause();
    return nothing;
}

/* The first PE runs one executable, and the others another. */
static void reach_only_the_same_program(void) {
    int me = CALL(shmem_my_pe)();
    long *block = CALL(shmem_malloc)(sizeof(long));
    for (int pe = 0; pe < CALL(shmem_n_pes)(); pe++) {
        assert(CALL(shmem_addr_accessible)(block, pe));
        assert(CALL(shmem_addr_accessible)(&data, pe) == ((pe == 0) == (me == 0)));
    }
    CALL(shmem_barrier_all)();
    CALL(shmem_long_p)(&data, 0, 1);
    CALL(shmem_barrier_all)();
}

int main(int count, char **arguments) {
    assert(count == 2 && data == 1 && bss == 0 && apart == 3);
    const char *scenario = arguments[1];
    pthread_t thread;
    set_all(10);
    if (strstr(scenario, "threaded"))
        assert(pthread_create(&thread, NULL, idle, NULL) == 0);
#ifdef LOADS_LATE
    assert((library = dlopen("libunisono_shmem.so", RTLD_NOW)) && dlclose(library) == 0);
#endif
    check_all(10);
    if (strstr(scenario, "closing"))
        replace_descriptors();
    fork_and_check(20, 2);
    if (strstr(scenario, "idle"))
        return check_sparse(), 0;
    pid_t child = strstr(scenario, "child") ? fork() : 0;
    if (child)
        return await_child(child), check_all(40), 0;

#ifdef LOADS_LATE
    assert((library = dlopen("libunisono_shmem.so", RTLD_NOW)));
#endif
    CALL(shmem_init)();
    check_all(40);
    if (strstr(scenario, "mixed"))
        reach_only_the_same_program();
    CALL(shmem_long_g)(&data, 0);
    share();
    fork_and_check(30, 2);
    if (strstr(scenario, "signals"))
        signal_new_children();
    share();
    CALL(shmem_finalize)();
    fork_and_check(50, 1);
    check_sparse();
}
