/* What the files of the suite share. They are linked into one program, which main.c describes. */
#pragma once

#include <shmem.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

enum { MOST_PES = 9 };

enum occasion { IN_EVERY_JOB = 1, IN_FULL_JOBS = 2, IN_THREADED_JOBS = 4, BY_NAME = 8, AS_MAIN = 16 };
void enlist(enum occasion occasion, const char *name, void (*run)(void));
#define ENLIST(occasion, name)                                                                               \
    static void name(void);                                                                                  \
    __attribute__((constructor)) static void enlist_##name(void) { enlist(occasion, #name, name); }          \
    static void name(void)

/* All PEs run it between two barriers, at every size of job and on every transport. */
#define CASE(name) ENLIST(IN_EVERY_JOB, name)
/* A case that goes through all types, which a slow machine may leave out. */
#define SPELLING_CASE(name) ENLIST(IN_FULL_JOBS, name)
/* A case under SHMEM_THREAD_MULTIPLE. */
#define THREADED_CASE(name) ENLIST(IN_THREADED_JOBS, name)
/* A case that runs only when it is named. */
#define SCENARIO(name) ENLIST(BY_NAME, name)
/* A scenario that starts and ends the library itself. */
#define PROGRAM(name) ENLIST(AS_MAIN, name)

/* This PE, the size of the job, and the PE's neighbours on a ring. */
extern int me, pes, left, right;

/* A failed check prints this, to tell the turns of a loop or the expansions of a macro apart. */
void describe(const char *format, ...) __attribute__((format(printf, 1, 2)));
void check(bool holds, const char *condition, const char *file, int line);
void check_equal(long long found, long long wanted, const char *what, const char *file, int line);
void check_bytes(const void *found, const void *wanted, size_t size, const char *file, int line);
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define CHECK_EQUAL(found, wanted) check_equal(found, wanted, #found, __FILE__, __LINE__)
#define CHECK_BYTES(found, wanted, size) check_bytes(found, wanted, size, __FILE__, __LINE__)

/* Whether the job's settings put that PE in this one's shared memory. */
bool is_near(int pe);

/* The same seeded bytes on every PE, and others for each number. */
#define MOST_NOISE (8 * MIB)
const unsigned char *noise(int number);

/* Symmetric memory that is ready on all PEs, with no barrier, and lasts until the case ends. It is full of
 * POISON, lies on the heap or among the static variables, and has guard bytes. All PEs make the same calls.
 */
void *fresh(size_t size);
#define FRESH(type, count) ((type *)fresh((count) * sizeof(type)))
enum { POISON = 0xA5 };
bool is_poison(const void *bytes, size_t size);

/* As `fresh`, but zeroed, and with a barrier. */
void *zeroed(size_t size);
#define ZEROED(type, count) ((type *)zeroed((count) * sizeof(type)))

void open_arenas(void);
/* Checks the guards, and takes back what `fresh` gave. */
void recycle_arenas(void);
