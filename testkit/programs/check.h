/* Assertions, scenarios, and the calls that a program expects to find in Unisono's statistics. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

static inline _Noreturn void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: check failed: %s\n", file, line, condition);
    abort();
}

enum kind {
    BARRIER,
    BROADCAST,
    REDUCE,
    ALLREDUCE,
    GATHER,
    GATHERV,
    SCATTER,
    SCATTERV,
    ALLGATHER,
    ALLGATHERV,
    ALLTOALL,
    ALLTOALLV,
    REDUCE_SCATTER,
    REDUCE_SCATTERV,
    FANIN,
    FANOUT,
    SCAN,
    EXSCAN,
    KINDS,
    UCC_KINDS = SCAN
};

/* As the statistics have them. */
static const char *const kind_names[KINDS] = {
    "barrier",        "broadcast",       "reduce",    "allreduce",  "gather",   "gatherv",
    "scatter",        "scatterv",        "allgather", "allgatherv", "alltoall", "alltoallv",
    "reduce_scatter", "reduce_scatterv", "fanin",     "fanout",     "scan",     "exscan",
};

/* The calls that this rank handed to Unisono. All files of a program share it. */
__attribute__((weak)) _Atomic int tally[KINDS];

struct scenario {
    const char *name;
    void (*run)(void);
};
#define SCENARIO(function) {#function, function}

/* Beside the statistics, since mpirun may join half a line of one stream to the next line of the other. */
static inline void print_tally(void) {
    for (int kind = 0; kind < KINDS; kind++)
        if (tally[kind] > 0)
            fprintf(stderr, "counted=%s calls=%d\n", kind_names[kind], tally[kind]);
}

static inline const struct scenario *find_scenario(const char *name, const struct scenario *scenarios,
                                                   int count) {
    for (; count > 0 && strcmp(name, scenarios->name) != 0; count--)
        scenarios++;
    CHECK(count > 0);
    return scenarios;
}

static inline void run_scenario(const char *name, const struct scenario *scenarios, int count) {
    find_scenario(name, scenarios, count)->run();
    print_tally();
}
