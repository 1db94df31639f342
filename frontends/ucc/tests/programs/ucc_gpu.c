/* UCC's interface on CUDA's memory, streams and graphs. */
#include "gpu.h"
#include "pytorch.h"
#include "refusal.h"

enum { COUNT = 1001, BYTES = COUNT * sizeof(int32_t) };

static ucc_team_h team;
static CUstream stream;
static ucc_ee_h engine;
/* The first two are pinned, and the others on the device. */
static int32_t *input, *output, *terms, *sums;

static void open_stream(ucc_team_h world) {
    team = world;
    open_gpu(me);
    memory_type = UCC_MEMORY_TYPE_CUDA;
    input = allocate_in(PINNED, BYTES), output = allocate_in(PINNED, BYTES);
    terms = allocate_in(DEVICE, BYTES), sums = allocate_in(DEVICE, BYTES);
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    OK(ucc_ee_create(team, &(ucc_ee_params_t){UCC_EE_CUDA_STREAM, stream, sizeof stream}, &engine));
}

static void close_stream(void) {
    OK(ucc_ee_destroy(engine));
    destroy_team(team);
}

static ucc_coll_args_t persistent_sum(void) {
    ucc_coll_args_t args = allreduce(terms, sums, COUNT, UCC_DT_INT32);
    args.flags = UCC_COLL_ARGS_FLAG_PERSISTENT;
    return args;
}

static ucc_coll_req_h init(ucc_coll_args_t args) {
    ucc_coll_req_h request;
    OK(ucc_collective_init(&args, &request, team));
    return request;
}

static void enqueue_sum(ucc_coll_req_h request) {
    CUDA(cuMemcpyAsync(terms, input, BYTES, stream));
    trigger(engine, request);
    CUDA(cuMemcpyAsync(output, sums, BYTES, stream));
}

static void await_sums(int round) {
    CUDA(cuStreamSynchronize(stream));
    check_sums(output, COUNT, ranks, round);
    tally[ALLREDUCE]++;
}

static void begin_capture(void) { CUDA(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)); }

static CUgraphExec end_capture(void) {
    CUgraph graph;
    CUgraphExec executable;
    CUDA(cuStreamEndCapture(stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

static CUgraphExec capture_sum(ucc_coll_req_h request) {
    begin_capture();
    enqueue_sum(request);
    return end_capture();
}

static _Thread_local int callbacks;

static void count_callback(void *last_status, ucc_status_t status) {
    *(ucc_status_t *)last_status = status;
    callbacks++;
}

static ucc_coll_args_t with_callback(ucc_coll_args_t args, ucc_status_t *last_status) {
    args.mask |= UCC_COLL_ARGS_FIELD_CB;
    args.cb = (ucc_coll_callback_t){count_callback, last_status};
    return args;
}

static void stream_order(void) {
    open_stream(open_world());
    _Atomic uint32_t *released = allocate_in(PINNED, sizeof *released);
    *released = 0;
    ucc_status_t reported;
    ucc_coll_req_h request = init(with_callback(persistent_sum(), &reported));
    for (int round = 1; round <= 3; round++) {
        CUDA(cuStreamWaitValue32_v2(stream, released, round, CU_STREAM_WAIT_VALUE_GEQ));
        enqueue_sum(request);
        MPI_Barrier(MPI_COMM_WORLD);
        CHECK(ucc_collective_test(request) == UCC_INPROGRESS &&
              cuStreamQuery(stream) == CUDA_ERROR_NOT_READY);
        write_terms(input, COUNT, me, round);
        *released = round;
        await_sums(round);
        /* Only progress reports the end, and so on this thread. */
        CHECK(ucc_collective_test(request) == UCC_INPROGRESS);
        OK(await(request));
        CHECK(callbacks == round && reported == UCC_OK);
    }
    /* A request that its stream has passed may be finalized unreported. */
    enqueue_sum(request);
    await_sums(3);
    OK(ucc_collective_finalize(request));
    OK(finish(post(persistent_sum(), team)));
    close_stream();
}

/* Open MPI's prefix gives the team a shelf, and the context starts without a lock. */
static void shelved_beside_a_stream(void) {
    open_context("OMPI", UCC_THREAD_SINGLE, "ESTIMATED_NUM_EPS", MPI_COMM_WORLD);
    open_stream(make_team(team_over(MPI_COMM_WORLD)));
    memory_type = UCC_MEMORY_TYPE_UNKNOWN;
    for (int round = 0; round < 100; round++) {
        int32_t term, sum;
        write_terms(&term, 1, me, round);
        write_terms(input, COUNT, me, round);
        ucc_coll_req_h before = post(allreduce(&term, &sum, 1, UCC_DT_INT32), team);
        ucc_coll_req_h request = init(allreduce(terms, sums, COUNT, UCC_DT_INT32));
        enqueue_sum(request);
        OK(finish(before));
        OK(finish(post((ucc_coll_args_t){.coll_type = UCC_COLL_TYPE_BARRIER}, team)));
        check_sums(&sum, 1, ranks, round);
        OK(finish(request));
        await_sums(round);
    }
    close_stream();
}

static void graph(void) {
    open_stream(open_world());
    ucc_status_t reported;
    ucc_coll_req_h request = init(with_callback(persistent_sum(), &reported));
    CUgraphExec executable = capture_sum(request);
    for (int round = 0; round < 4; round++) {
        OK(ucc_collective_test(request));
        write_terms(input, COUNT, me, round);
        CUDA(cuGraphLaunch(executable, stream));
        await_sums(round);
        OK(finish(post(persistent_sum(), team)));
    }
    REFUSED(ucc_collective_post(request), INVALID_PARAM, "part of a CUDA graph");
    REFUSED(try_trigger(engine, request), INVALID_PARAM, "part of a CUDA graph");
    REFUSED(ucc_team_destroy(team), INVALID_PARAM, "finalize that first");
    OK(finish(request));
    CHECK(callbacks == 0);

    /* The graph now passes over the collective, and the team is unharmed. */
    write_terms(input, COUNT, me, 4);
    CUDA(cuGraphLaunch(executable, stream));
    CUDA(cuStreamSynchronize(stream));
    check_sums(output, COUNT, ranks, 3);
    OK(finish(post(persistent_sum(), team)));
    close_stream();
}

/* Serves as each callback of a type that packs to nothing. */
static size_t zero(void) { return 0; }

static void uncapturable(void) {
    open_stream(open_world());
    void *any = zero;
    ucc_generic_dt_ops_t ops = {.start_pack = any,
                                .start_unpack = any,
                                .packed_size = any,
                                .pack = any,
                                .unpack = any,
                                .finish = any};
    ucc_coll_args_t broadcast = persistent_sum();
    broadcast.coll_type = UCC_COLL_TYPE_BCAST;
    OK(ucc_dt_create_generic(&ops, NULL, &broadcast.src.info.datatype));
    ucc_coll_req_h packed = init(broadcast), once = init(allreduce(terms, sums, COUNT, UCC_DT_INT32));
    begin_capture();
    REFUSED(try_trigger(engine, packed), NOT_SUPPORTED, "pack callbacks");
    REFUSED(try_trigger(engine, once), INVALID_PARAM, "UCC_COLL_ARGS_FLAG_PERSISTENT");
    end_capture();
    OK(ucc_collective_finalize(packed));

    write_terms(input, COUNT, me, 0);
    enqueue_sum(once);
    await_sums(0);
    OK(finish(once));
    close_stream();
}

/* Only rank 0 launches. Its stream goes on once the call has timed out. */
static void failed_launch(void) {
    open_stream(open_world());
    ucc_status_t reported;
    ucc_coll_args_t args = with_callback(persistent_sum(), &reported);
    args.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
    args.timeout = 0.1;
    ucc_coll_req_h request = init(args);
    CUgraphExec executable = capture_sum(request);
    if (me == 0) {
        /* The wait for a launch does not count. */
        usleep(200000);
        progress();
        OK(ucc_collective_test(request));
        CUDA(cuGraphLaunch(executable, stream));
        CUDA(cuStreamSynchronize(stream));
        tally[ALLREDUCE]++;
        progress();
        CHECK(ucc_collective_test(request) == UCC_ERR_TIMED_OUT);
        CHECK(callbacks == 1 && reported == UCC_ERR_TIMED_OUT);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    OK(ucc_collective_finalize(request));
    close_stream();
}

/* With no engine, the calls are posted plainly. */
static void submit_each_collective(ucc_ee_h through, int count) {
    struct call calls[2 * UCC_KINDS];
    struct twin twins[LENGTH(calls)];
    struct wide_lists lists[LENGTH(calls)];
    make_team_calls(calls, count, team);
    for (int index = 0; index < LENGTH(calls); index++)
        twins[index] = make_twin(&calls[index], DEVICE, DEVICE);
    CUDA(cuStreamSynchronize(NULL));
    for (int index = 0; index < LENGTH(calls); index++)
        submit(describe_tensors(&twins[index].call, &lists[index]), team, through);
    if (through == NULL)
        wait_for_all();
    CUDA(cuStreamSynchronize(stream));
    for (int index = 0; index < LENGTH(calls); index++) {
        merge_twin(&twins[index], &calls[index]);
        check_result(&calls[index]);
        free_call(&calls[index]);
    }
    wait_for_all();
}

static void pytorch(void) {
    start(MPI_COMM_WORLD);
    open_stream(make_team(team_over(MPI_COMM_WORLD)));
    for (int size = 0; size < LENGTH(block_sizes); size++)
        submit_each_collective(engine, block_sizes[size]);
    stop(team);
    OK(ucc_ee_destroy(engine));
}

/* A displaced buffer's base is null, and what a rank does not use is rubbish. */
static void unknown_memory(void) {
    start(MPI_COMM_WORLD);
    open_stream(make_team(team_over(MPI_COMM_WORLD)));
    memory_type = UCC_MEMORY_TYPE_UNKNOWN;
    ucc_mem_map_mem_h handle;
    ucc_mem_map_params_t params = {.segments = &(ucc_mem_map_t){terms, BYTES}, .n_segments = 1};
    OK(ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &params, &(size_t){0}, &handle));
    submit_each_collective(NULL, 0);
    submit_each_collective(NULL, 1001);
    OK(ucc_mem_unmap(&handle));
    OK(ucc_ee_destroy(engine));
    stop(team);
}

SCENARIOS(SCENARIO(stream_order), SCENARIO(shelved_beside_a_stream), SCENARIO(graph), SCENARIO(uncapturable),
          SCENARIO(failed_launch), SCENARIO(pytorch), SCENARIO(unknown_memory))
