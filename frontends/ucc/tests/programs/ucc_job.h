/* A job on UCC's interface. MPI only starts the ranks and serves as the out-of-band channel. */
#pragma once

#include <mpi.h>
#include <sched.h>
#include <ucc/api/ucc.h>

#include "model.h"

#define OK(call) CHECK((call) == UCC_OK)

static int me, ranks;
static ucc_lib_h lib;
static ucc_context_h context;
/* What the functions below say of each buffer. */
static ucc_memory_type_t memory_type = UCC_MEMORY_TYPE_HOST;

static inline ucc_status_t oob_start(void *mine, void *all, size_t size, void *comm, void **request) {
    *request = malloc(sizeof(MPI_Request));
    MPI_Iallgather(mine, size, MPI_BYTE, all, size, MPI_BYTE, comm, *request);
    return UCC_OK;
}

static inline ucc_status_t oob_test(void *request) {
    int is_done;
    MPI_Test(request, &is_done, MPI_STATUS_IGNORE);
    return is_done ? UCC_OK : UCC_INPROGRESS;
}

static inline ucc_status_t oob_free(void *request) {
    free(request);
    return UCC_OK;
}

static inline ucc_oob_coll_t oob_over(MPI_Comm comm) {
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    return (ucc_oob_coll_t){oob_start, oob_test, oob_free, comm, size, rank};
}

/* `hint` is a setting of UCC's that the caller passes the number of ranks in. */
static inline void open_context(const char *prefix, ucc_thread_mode_t mode, const char *hint, MPI_Comm comm) {
    ucc_lib_config_h lib_config;
    OK(ucc_lib_config_read(prefix, NULL, &lib_config));
    OK(ucc_init(&(ucc_lib_params_t){.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE, .thread_mode = mode}, lib_config,
                &lib));
    ucc_lib_config_release(lib_config);
    ucc_lib_attr_t attributes = {.mask = UCC_LIB_ATTR_FIELD_THREAD_MODE};
    OK(ucc_lib_get_attr(lib, &attributes));
    CHECK(attributes.thread_mode == mode);

    ucc_context_config_h config;
    OK(ucc_context_config_read(lib, NULL, &config));
    OK(ucc_context_config_modify(config, NULL, hint, (char[]){'0' + ranks, 0}));
    ucc_context_params_t params = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = oob_over(comm)};
    OK(ucc_context_create(lib, &params, config, &context));
    ucc_context_config_release(config);
}

static inline void progress(void) {
    OK(ucc_context_progress(context));
    sched_yield();
}

static inline ucc_team_h await_team(ucc_team_h team) {
    ucc_status_t status;
    while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS)
        progress();
    OK(status);
    return team;
}

static inline ucc_team_h make_team(ucc_team_params_t params) {
    ucc_team_h team;
    OK(ucc_team_create_post(&context, 1, &params, &team));
    return await_team(team);
}

static inline ucc_team_params_t team_over(MPI_Comm comm) {
    ucc_oob_coll_t oob = oob_over(comm);
    return (ucc_team_params_t){.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE |
                                       UCC_TEAM_PARAM_FIELD_OOB,
                               .ep = oob.oob_ep,
                               .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG,
                               .oob = oob};
}

/* Opens the context as a program of no known kind, and makes a team of all ranks. */
static inline ucc_team_h open_world(void) {
    open_context(NULL, UCC_THREAD_SINGLE, "ESTIMATED_NUM_EPS", MPI_COMM_WORLD);
    return make_team(team_over(MPI_COMM_WORLD));
}

static inline void destroy_team(ucc_team_h team) {
    ucc_status_t status;
    while ((status = ucc_team_destroy(team)) == UCC_INPROGRESS)
        ;
    OK(status);
}

static inline ucc_status_t await(ucc_coll_req_h request) {
    while (ucc_collective_test(request) == UCC_INPROGRESS)
        progress();
    return ucc_collective_test(request);
}

static inline ucc_status_t finish(ucc_coll_req_h request) {
    ucc_status_t status = await(request);
    OK(ucc_collective_finalize(request));
    return status;
}

static const ucc_coll_type_t coll_types[] = {
    UCC_COLL_TYPE_BARRIER,        UCC_COLL_TYPE_BCAST,           UCC_COLL_TYPE_REDUCE,
    UCC_COLL_TYPE_ALLREDUCE,      UCC_COLL_TYPE_GATHER,          UCC_COLL_TYPE_GATHERV,
    UCC_COLL_TYPE_SCATTER,        UCC_COLL_TYPE_SCATTERV,        UCC_COLL_TYPE_ALLGATHER,
    UCC_COLL_TYPE_ALLGATHERV,     UCC_COLL_TYPE_ALLTOALL,        UCC_COLL_TYPE_ALLTOALLV,
    UCC_COLL_TYPE_REDUCE_SCATTER, UCC_COLL_TYPE_REDUCE_SCATTERV, UCC_COLL_TYPE_FANIN,
    UCC_COLL_TYPE_FANOUT,
};

static inline void count_call(const ucc_coll_args_t *args) {
    for (int kind = 0; kind < UCC_KINDS; kind++)
        tally[kind] += coll_types[kind] == args->coll_type;
}

static inline ucc_coll_req_h post(ucc_coll_args_t args, ucc_team_h team) {
    ucc_coll_req_h request;
    OK(ucc_collective_init_and_post(&args, &request, team));
    count_call(&args);
    return request;
}

static inline ucc_status_t try_trigger(ucc_ee_h engine, ucc_coll_req_h request) {
    return ucc_collective_triggered_post(engine,
                                         &(ucc_ev_t){.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = request});
}

/* The event of the post must be there at once, and no other. */
static inline void trigger(ucc_ee_h engine, ucc_coll_req_h request) {
    ucc_ev_t *event;
    OK(try_trigger(engine, request));
    OK(ucc_ee_get_event(engine, &event));
    CHECK(event->ev_type == UCC_EVENT_COLLECTIVE_POST && event->req == request);
    OK(ucc_ee_ack_event(engine, event));
    CHECK(ucc_ee_get_event(engine, &event) == UCC_ERR_NOT_FOUND);
}

static inline ucc_coll_buffer_info_t array_of(void *buffer, size_t count, ucc_datatype_t datatype) {
    return (ucc_coll_buffer_info_t){buffer, count, datatype, memory_type};
}

static inline ucc_coll_args_t allreduce(void *from, void *into, size_t count, ucc_datatype_t datatype) {
    return (ucc_coll_args_t){.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                             .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                             .src.info = array_of(from, count, datatype),
                             .dst.info = array_of(into, count, datatype),
                             .op = UCC_OP_SUM};
}

/* What a rank need not pass is left as rubbish, since callers do not initialise it. */
static inline ucc_coll_args_t describe(struct call *call) {
    ucc_coll_args_t args;
    memset(&args, 0xA5, sizeof args);
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = call->in_place ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0;
    args.coll_type = coll_types[call->kind];
    args.root = call->root;
    if (reduces(call->kind))
        args.op = UCC_OP_SUM;
    enum kind kind = call->kind;
    struct buffer *source = &call->source, *destination = &call->destination;
    bool in_place = is_in_place(call);
    if (kind == BROADCAST || (in_place && is_reduce_scatter(kind)))
        source = destination = kind == BROADCAST ? destination : source;

    if (kind == BROADCAST || (sends(call, call->me) && (!in_place || is_scatter(kind)))) {
        if (is_displaced(kind) && has_wide_source(kind))
            args.src.info_v =
                (ucc_coll_buffer_info_v_t){source->data, (void *)source->counts,
                                           (void *)source->displacements, UCC_DT_INT32, memory_type};
        else
            args.src.info = array_of(source->data, source->length, UCC_DT_INT32);
    }
    if (kind == BROADCAST || !receives(call) || (in_place && is_scatter(kind)))
        return args;
    if (kind == REDUCE_SCATTERV)
        args.dst.info_v = (ucc_coll_buffer_info_v_t){destination->data, (void *)source->counts, NULL,
                                                     UCC_DT_INT32, memory_type};
    else if (is_displaced(kind) && has_wide_destination(kind))
        args.dst.info_v =
            (ucc_coll_buffer_info_v_t){destination->data, (void *)destination->counts,
                                       (void *)destination->displacements, UCC_DT_INT32, memory_type};
    else
        args.dst.info = array_of(destination->data, destination->length, UCC_DT_INT32);
    return args;
}

/* Room for one call's counts and displacements in 64 bits. */
struct wide_lists {
    uint64_t counts[2][MOST_RANKS], displacements[2][MOST_RANKS];
};

/* With `is_absolute`, a displaced buffer becomes bytes at a null base, and its displacements addresses. */
static inline void widen(ucc_coll_args_t *args, const struct call *call, struct wide_lists *lists,
                         bool is_absolute) {
    ucc_coll_buffer_info_v_t *sides[] = {&args->src.info_v, &args->dst.info_v};
    args->flags |= UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
    for (int side = 0; side < 2; side++) {
        ucc_coll_buffer_info_v_t *info = sides[side];
        const struct buffer *buffer =
            (void *)info->counts == call->source.counts ? &call->source : &call->destination;
        if ((void *)info->counts != buffer->counts)
            continue;
        bool in_bytes = is_absolute && is_displaced(call->kind);
        uint64_t unit = in_bytes ? sizeof(int32_t) : 1, base = in_bytes ? (uintptr_t)info->buffer : 0;
        for (int rank = 0; rank < call->ranks; rank++) {
            lists->counts[side][rank] = buffer->counts[rank] * unit;
            lists->displacements[side][rank] = base + buffer->displacements[rank] * unit;
        }
        info->counts = lists->counts[side];
        info->displacements = lists->displacements[side];
        if (in_bytes) {
            info->buffer = NULL;
            info->datatype = UCC_DT_UINT8;
        }
    }
}

/* In UCC, a reduce-scatter in place leaves the result in the rank's own block. */
static inline void check_result(struct call *call) {
    if (call->in_place && is_reduce_scatter(call->kind))
        take_result_from_source(call, call->source.displacements[call->me]);
    check_call(call);
}

static inline int make_team_calls(struct call *calls, int count, ucc_team_h team) {
    ucc_team_attr_t attributes = {.mask = UCC_TEAM_ATTR_FIELD_EP | UCC_TEAM_ATTR_FIELD_SIZE};
    OK(ucc_team_get_attr(team, &attributes));
    return make_calls(calls, UCC_KINDS, count, attributes.ep, attributes.size);
}

/* Each collective, one at a time, with 64-bit lists. */
static inline void run_each_collective(ucc_team_h team, int count, uint64_t flags) {
    struct call calls[2 * UCC_KINDS];
    make_team_calls(calls, count, team);
    for (struct call *call = calls; call < calls + LENGTH(calls); call++) {
        struct wide_lists lists;
        ucc_coll_args_t args = describe(call);
        widen(&args, call, &lists, false);
        args.flags |= flags;
        OK(finish(post(args, team)));
        check_result(call);
        free_call(call);
    }
}

/* Asserts that the team holds these ranks of the job in this order, and that it works. */
static inline void check_members(ucc_team_h team, const int *members, int size) {
    int found[MOST_RANKS];
    ucc_coll_args_t args = {.coll_type = UCC_COLL_TYPE_ALLGATHER,
                            .src.info = array_of(&me, 1, UCC_DT_INT32),
                            .dst.info = array_of(found, size, UCC_DT_INT32)};
    OK(finish(post(args, team)));
    CHECK(memcmp(found, members, size * sizeof *found) == 0);
    run_each_collective(team, 5, 0);
}

/* The scenario opens the context, and destroys its teams. */
static inline int run_job(int argc, char **argv, const struct scenario *scenarios, int count) {
    CHECK(strstr(ucc_get_version_string(), "Unisono") != NULL);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    run_scenario(argv[1], scenarios, count);
    OK(ucc_context_destroy(context));
    OK(ucc_finalize(lib));
    return MPI_Finalize();
}

#define SCENARIOS(...)                                                                                       \
    int main(int argc, char **argv) {                                                                        \
        static const struct scenario scenarios[] = {__VA_ARGS__};                                            \
        return run_job(argc, argv, scenarios, LENGTH(scenarios));                                            \
    }
