/* A libsharp_coll.so for tests, whose switch is memory that the processes of one machine share.
 *
 * It aborts on misuse, reads and writes buffers only some polls after a request was posted, and never
 * completes a request that differs between members. STANDIN_SHARP_GROUPS limits the groups of a process, and
 * STANDIN_SHARP_FAULT is one of these:
 *
 *   refuse     sharp_coll_init fails at once, without telling the others
 *   hang       sharp_coll_init never returns
 *   saturate   sums of 8-bit unsigned integers do not wrap
 *   garble     a bit of each result is wrong
 *   unordered  it does not claim to be reproducible */
#pragma once
#include <sharp/api/sharp_coll.h>
#include <stdatomic.h>
#include <stdbool.h>

enum { DEPTH = 8, REQUESTS = 32, MOST_BYTES = 512 << 10 };

/* What must be equal on all members. A negative root stands for an allreduce. */
struct operation {
    size_t bytes;
    int root;
    enum sharp_datatype type;
    enum sharp_reduce_op op;
};

/* One member's part of the switch. */
struct port {
    _Atomic uint64_t sent, received;
    struct cell {
        struct operation operation;
        _Alignas(8) char data[MOST_BYTES];
    } cells[DEPTH];
};

struct request {
    struct sharp_coll_comm *comm;
    struct operation operation;
    void *source, *destination;
    int delay;
    bool is_held, is_complete;
};

struct sharp_coll_comm {
    struct sharp_coll_context *context;
    int rank, size;
    struct port *ports;
    uint64_t posted;
    struct request requests[REQUESTS];
};

struct sharp_coll_context {
    struct sharp_coll_init_spec spec;
    struct sharp_coll_comm *comm;
    int regions;
};

struct region {
    struct sharp_coll_context *context;
    char *start;
    size_t len;
};

bool has_fault(const char *name);
