/* All that depends on SHARP's header: the layouts of its structures, and the values of its constants.
 * shim.rs declares the other side. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <sharp/api/sharp_coll.h>

/* The folder of the library that belongs to the header, with a slash at its end. */
#ifndef SHARP_LIBRARIES
#define SHARP_LIBRARIES ""
#endif

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* In the order of `SCALARS` and `OPS` in shim.rs. */
static const enum sharp_datatype SCALARS[] = {
    SHARP_DTYPE_INT8,  SHARP_DTYPE_SHORT,          SHARP_DTYPE_INT,      SHARP_DTYPE_LONG,
    SHARP_DTYPE_UINT8, SHARP_DTYPE_UNSIGNED_SHORT, SHARP_DTYPE_UNSIGNED, SHARP_DTYPE_UNSIGNED_LONG,
    SHARP_DTYPE_FLOAT, SHARP_DTYPE_DOUBLE};
static const enum sharp_reduce_op OPS[] = {SHARP_OP_SUM,  SHARP_OP_MIN, SHARP_OP_MAX,
                                           SHARP_OP_BAND, SHARP_OP_BOR, SHARP_OP_BXOR};

struct member {
    uint64_t job;
    int rank, size, rank_in_node;
    const char *port;
    void *line;
    int (*barrier)(void *line);
    int (*broadcast)(void *line, void *buffer, int len, int root);
    int (*gather)(void *line, int root, void *mine, void *all, int len);
};

struct abilities {
    uint32_t scalars, ops, is_reproducible, is_streaming, window_bytes;
};

struct span {
    void *start;
    size_t len;
    void *region;
};

#define SYMBOLS(X)                                                                                           \
    X(default_config)                                                                                        \
    X(strerror)                                                                                              \
    X(init)                                                                                                  \
    X(caps_query)                                                                                            \
    X(comm_init)                                                                                             \
    X(reg_mr)                                                                                                \
    X(do_allreduce_nb)                                                                                       \
    X(do_bcast_nb)                                                                                           \
    X(progress)                                                                                              \
    X(req_test)                                                                                              \
    X(req_free)                                                                                              \
    X(dereg_mr)                                                                                              \
    X(comm_destroy)                                                                                          \
    X(finalize)

#define DECLARE(name) __typeof__(sharp_coll_##name) *name;
static struct {
    SYMBOLS(DECLARE)
} sharp;

static const char *load(void) {
    void *library = dlopen(SHARP_LIBRARIES "libsharp_coll.so", RTLD_NOW);
    if (library == NULL && (library = dlopen("libsharp_coll.so", RTLD_NOW)) == NULL)
        return dlerror();
#define RESOLVE(name)                                                                                        \
    if ((sharp.name = dlsym(library, "sharp_coll_" #name)) == NULL)                                          \
        return "it lacks sharp_coll_" #name;
    SYMBOLS(RESOLVE)
    return NULL;
}

static const char *describe(int status) { return sharp.strerror(status); }

static int init(const struct member *me, struct sharp_coll_context **context) {
    struct sharp_coll_init_spec spec = {
        .job_id = me->job,
        .world_rank = me->rank,
        .world_size = me->size,
        .world_local_rank = me->rank_in_node,
        .enable_thread_support = 1,
        .config = *sharp.default_config,
        .oob_colls = {.barrier = me->barrier, .bcast = me->broadcast, .gather = me->gather},
        .oob_ctx = me->line,
    };
    if (me->port != NULL)
        spec.config.ib_dev_list = me->port;
    /* Otherwise a later collective would allocate the group: it would block, and could be refused. */
    spec.config.flags |= SHARP_COLL_DISABLE_LAZY_GROUP_RESOURCE_ALLOC | SHARP_COLL_HIDE_ERRORS;
    return sharp.init(&spec, context);
}

static int query(struct sharp_coll_context *context, struct abilities *abilities) {
    struct sharp_coll_caps caps = {0};
    int status = sharp.caps_query(context, &caps);
    *abilities = (struct abilities){
        .is_reproducible = (caps.support_mask.feature_mask & SHARP_FEATURE_REPRODUCIBLE) != 0,
        .is_streaming = (caps.support_mask.feature_mask & SHARP_FEATURE_SAT) != 0,
        .window_bytes = (uint32_t)caps.resources.osts_per_group * (uint32_t)caps.resources.user_data_per_ost,
    };
    for (size_t i = 0; i < COUNT(SCALARS); i++)
        abilities->scalars |= (uint32_t)(caps.support_mask.dtypes >> SCALARS[i] & 1) << i;
    for (size_t i = 0; i < COUNT(OPS); i++)
        abilities->ops |= (uint32_t)(caps.support_mask.reduce_ops >> OPS[i] & 1) << i;
    return status;
}

static int join(struct sharp_coll_context *context, const struct member *me, struct sharp_coll_comm **comm) {
    struct sharp_coll_comm_init_spec spec = {.rank = me->rank, .size = me->size, .oob_ctx = me->line};
    return sharp.comm_init(context, &spec, comm);
}

static int pin(struct sharp_coll_context *context, void *start, size_t len, void **region) {
    return sharp.reg_mr(context, start, len, region);
}

static struct sharp_coll_data_desc descriptor(const struct span *data) {
    return (struct sharp_coll_data_desc){
        .type = SHARP_DATA_BUFFER,
        .mem_type = SHARP_MEM_TYPE_HOST,
        .buffer = {.ptr = data->start, .length = data->len, .mem_handle = data->region},
    };
}

static int allreduce(struct sharp_coll_comm *comm, const struct span *data, size_t count, size_t scalar,
                     size_t op, void **request) {
    struct sharp_coll_reduce_spec spec = {
        .sbuf_desc = descriptor(data),
        .rbuf_desc = descriptor(data),
        .dtype = SCALARS[scalar],
        .length = count,
        .op = OPS[op],
        .aggr_mode = SHARP_AGGREGATION_NONE,
    };
    return sharp.do_allreduce_nb(comm, &spec, request);
}

static int broadcast(struct sharp_coll_comm *comm, const struct span *data, int root, void **request) {
    struct sharp_coll_bcast_spec spec = {.root = root, .buf_desc = descriptor(data), .size = data->len};
    return sharp.do_bcast_nb(comm, &spec, request);
}

static int progress(struct sharp_coll_context *context) { return sharp.progress(context); }

static bool retire(void *request) {
    if (!sharp.req_test(request))
        return false;
    sharp.req_free(request);
    return true;
}

static void unpin(struct sharp_coll_context *context, void *region) { sharp.dereg_mr(context, region); }

static void leave(struct sharp_coll_comm *comm) { sharp.comm_destroy(comm); }

static void finalize(struct sharp_coll_context *context) { sharp.finalize(context); }

/* The number in its name changes whenever the interface does. */
const struct {
    int unsupported;
    __typeof__(load) *load;
    __typeof__(describe) *describe;
    __typeof__(init) *init;
    __typeof__(query) *query;
    __typeof__(join) *join;
    __typeof__(pin) *pin;
    __typeof__(allreduce) *allreduce;
    __typeof__(broadcast) *broadcast;
    __typeof__(progress) *progress;
    __typeof__(retire) *retire;
    __typeof__(unpin) *unpin;
    __typeof__(leave) *leave;
    __typeof__(finalize) *finalize;
} unisono_sharp_shim_1 = {SHARP_COLL_ENOT_SUPP,
                          load,
                          describe,
                          init,
                          query,
                          join,
                          pin,
                          allreduce,
                          broadcast,
                          progress,
                          retire,
                          unpin,
                          leave,
                          finalize};
