/* Jobs, groups and registrations. */
#include "standin.h"
#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { NO_MANAGER = -1, NO_GROUP = -2, NO_CALLBACK = -3 };

const struct sharp_coll_config sharp_coll_default_config = {0};
static _Atomic int jobs, groups;

bool has_fault(const char *name) {
    const char *fault = getenv("STANDIN_SHARP_FAULT");
    return fault != NULL && strcmp(fault, name) == 0;
}

/* For tests: how many jobs this process has not finalized. */
int standin_jobs(void) { return jobs; }

const char *sharp_coll_strerror(int status) {
    return status == NO_MANAGER ? "no aggregation manager"
           : status == NO_GROUP ? "no group is free"
                                : "failed";
}

int sharp_coll_init(struct sharp_coll_init_spec *spec, struct sharp_coll_context **context) {
    assert(spec->config.flags & SHARP_COLL_DISABLE_LAZY_GROUP_RESOURCE_ALLOC);
    if (has_fault("refuse"))
        return NO_MANAGER;
    while (has_fault("hang"))
        pause();
    int root = spec->world_size - 1;
    uint64_t mine[2] = {spec->job_id, spec->world_rank}, all[spec->world_size][2];
    if (spec->oob_colls.gather(spec->oob_ctx, root, mine, spec->world_rank == root ? all : NULL, sizeof mine))
        return NO_CALLBACK;
    for (int rank = 0; spec->world_rank == root && rank < spec->world_size; rank++)
        assert(all[rank][0] == spec->job_id && all[rank][1] == (uint64_t)rank);
    *context = calloc(1, sizeof **context);
    (*context)->spec = *spec;
    jobs++;
    return 0;
}

int sharp_coll_caps_query(struct sharp_coll_context *context, struct sharp_coll_caps *caps) {
    assert(context != NULL);
    *caps = (struct sharp_coll_caps){
        .resources = {.osts_per_group = DEPTH, .user_data_per_ost = 1024},
        /* It lacks one type. */
        .support_mask = {.dtypes = ~(1u << SHARP_DTYPE_INT8),
                         .reduce_ops = ~0u,
                         .feature_mask = has_fault("unordered") ? 0 : SHARP_FEATURE_REPRODUCIBLE},
    };
    return 0;
}

int sharp_coll_comm_init(struct sharp_coll_context *context, struct sharp_coll_comm_init_spec *spec,
                         struct sharp_coll_comm **comm) {
    assert(context->comm == NULL);
    const char *quota = getenv("STANDIN_SHARP_GROUPS");
    int status = spec->rank == 0 && quota != NULL && groups >= atoi(quota) ? NO_GROUP : 0;
    if (context->spec.oob_colls.bcast(spec->oob_ctx, &status, sizeof status, 0))
        return NO_CALLBACK;
    if (status != 0)
        return status;

    char name[64];
    snprintf(name, sizeof name, "/standin-sharp-%" PRIx64, context->spec.job_id);
    size_t len = spec->size * sizeof(struct port);
    int file = shm_open(name, O_RDWR | O_CREAT, 0600);
    status = context->spec.oob_colls.barrier(spec->oob_ctx);
    shm_unlink(name);
    struct port *ports = status || ftruncate(file, len)
                             ? MAP_FAILED
                             : mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (ports == MAP_FAILED)
        return NO_CALLBACK;
    *comm = context->comm = malloc(sizeof **comm);
    **comm =
        (struct sharp_coll_comm){.context = context, .rank = spec->rank, .size = spec->size, .ports = ports};
    groups++;
    return 0;
}

int sharp_coll_reg_mr(struct sharp_coll_context *context, void *start, size_t len, void **handle) {
    struct region *region = *handle = malloc(sizeof *region);
    *region = (struct region){context, start, len};
    context->regions++;
    return 0;
}

int sharp_coll_dereg_mr(struct sharp_coll_context *context, void *handle) {
    assert(((struct region *)handle)->context == context);
    for (int i = 0; context->comm != NULL && i < REQUESTS; i++)
        assert(!context->comm->requests[i].is_held);
    context->regions--;
    free(handle);
    return 0;
}

int sharp_coll_comm_destroy(struct sharp_coll_comm *comm) {
    munmap(comm->ports, comm->size * sizeof(struct port));
    comm->context->comm = NULL;
    free(comm);
    groups--;
    return 0;
}

int sharp_coll_finalize(struct sharp_coll_context *context) {
    assert(context->comm == NULL && context->regions == 0);
    /* The real one may call back here too, to gather its statistics. */
    context->spec.oob_colls.barrier(context->spec.oob_ctx);
    free(context);
    jobs--;
    return 0;
}
