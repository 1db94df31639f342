/* A stand-in for NVIDIA's header, with just the names that the adapter uses. Its values and layouts are not
 * NVIDIA's, so what is built against it works only with the stand-in library. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum sharp_datatype {
    SHARP_DTYPE_DOUBLE,
    SHARP_DTYPE_FLOAT,
    SHARP_DTYPE_LONG,
    SHARP_DTYPE_UNSIGNED_LONG,
    SHARP_DTYPE_INT,
    SHARP_DTYPE_UNSIGNED,
    SHARP_DTYPE_SHORT,
    SHARP_DTYPE_UNSIGNED_SHORT,
    SHARP_DTYPE_INT8,
    SHARP_DTYPE_UINT8,
};
enum sharp_reduce_op { SHARP_OP_BAND, SHARP_OP_BOR, SHARP_OP_BXOR, SHARP_OP_MAX, SHARP_OP_MIN, SHARP_OP_SUM };
enum { SHARP_COLL_ENOT_SUPP = -100 };
enum { SHARP_FEATURE_SAT = 1, SHARP_FEATURE_REPRODUCIBLE = 2 };
enum { SHARP_COLL_DISABLE_LAZY_GROUP_RESOURCE_ALLOC = 1, SHARP_COLL_HIDE_ERRORS = 2 };
enum { SHARP_AGGREGATION_NONE, SHARP_DATA_BUFFER, SHARP_MEM_TYPE_HOST };

struct sharp_coll_context;
struct sharp_coll_comm;

struct sharp_coll_config {
    unsigned flags;
    const char *ib_dev_list;
};

struct sharp_coll_init_spec {
    struct sharp_coll_config config;
    struct {
        int (*barrier)(void *);
        int (*bcast)(void *, void *, int len, int root);
        int (*gather)(void *, int root, void *mine, void *all, int len);
    } oob_colls;
    void *oob_ctx;
    uint64_t job_id;
    int world_rank, world_size, world_local_rank, enable_thread_support;
};

struct sharp_coll_comm_init_spec {
    void *oob_ctx;
    int rank, size;
};

struct sharp_coll_caps {
    struct {
        int osts_per_group, user_data_per_ost;
    } resources;
    struct {
        uint64_t dtypes, reduce_ops, feature_mask;
    } support_mask;
};

struct sharp_coll_data_desc {
    struct {
        void *mem_handle, *ptr;
        size_t length;
    } buffer;
    int type, mem_type;
};

struct sharp_coll_reduce_spec {
    struct sharp_coll_data_desc sbuf_desc, rbuf_desc;
    size_t length;
    enum sharp_datatype dtype;
    enum sharp_reduce_op op;
    int aggr_mode;
};

struct sharp_coll_bcast_spec {
    struct sharp_coll_data_desc buf_desc;
    size_t size;
    int root;
};

extern const struct sharp_coll_config sharp_coll_default_config;

const char *sharp_coll_strerror(int);
int sharp_coll_init(struct sharp_coll_init_spec *, struct sharp_coll_context **);
int sharp_coll_caps_query(struct sharp_coll_context *, struct sharp_coll_caps *);
int sharp_coll_comm_init(struct sharp_coll_context *, struct sharp_coll_comm_init_spec *,
                         struct sharp_coll_comm **);
int sharp_coll_reg_mr(struct sharp_coll_context *, void *, size_t, void **);
int sharp_coll_do_allreduce_nb(struct sharp_coll_comm *, struct sharp_coll_reduce_spec *, void **);
int sharp_coll_do_bcast_nb(struct sharp_coll_comm *, struct sharp_coll_bcast_spec *, void **);
int sharp_coll_progress(struct sharp_coll_context *);
int sharp_coll_req_test(void *);
int sharp_coll_req_free(void *);
int sharp_coll_dereg_mr(struct sharp_coll_context *, void *);
int sharp_coll_comm_destroy(struct sharp_coll_comm *);
int sharp_coll_finalize(struct sharp_coll_context *);
