/* The lives of requests and teams. */
#include <pthread.h>
#include <unistd.h>

#include "ucc_job.h"

static void persistent(void) {
    ucc_team_h team = open_world();
    for (int size = -1; size < LENGTH(block_sizes); size++) {
        struct call calls[2 * UCC_KINDS];
        ucc_coll_req_h requests[LENGTH(calls)];
        make_team_calls(calls, size < 0 ? 0 : block_sizes[size], team);
        for (int index = 0; index < LENGTH(calls); index++) {
            ucc_coll_args_t args = describe(&calls[index]);
            args.flags |= UCC_COLL_ARGS_FLAG_PERSISTENT;
            OK(ucc_collective_init(&args, &requests[index], team));
            CHECK(ucc_collective_test(requests[index]) == UCC_OPERATION_INITIALIZED);
        }
        for (int round = 0; round < 3; round++) {
            for (int index = 0; index < LENGTH(calls); index++) {
                fill(&calls[index]);
                OK(ucc_collective_post(requests[index]));
                tally[calls[index].kind]++;
            }
            for (int index = 0; index < LENGTH(calls); index++) {
                OK(await(requests[index]));
                check_result(&calls[index]);
            }
        }
        for (int index = 0; index < LENGTH(calls); index++) {
            OK(ucc_collective_finalize(requests[index]));
            free_call(&calls[index]);
        }
    }
    destroy_team(team);
}

struct completion {
    ucc_coll_req_h request;
    struct call *call;
    int *outstanding;
    pthread_t poster;
};

/* It finalizes the request, as Open MPI's does. */
static void complete(void *data, ucc_status_t status) {
    struct completion *completion = data;
    OK(status);
    CHECK(pthread_equal(completion->poster, pthread_self()));
    check_result(completion->call);
    free_call(completion->call);
    OK(ucc_collective_finalize(completion->request));
    --*completion->outstanding;
}

static void unordered_with_callbacks(void) {
    ucc_team_h team = open_world();
    for (int size = 0; size < LENGTH(block_sizes); size++) {
        struct call calls[2 * UCC_KINDS];
        struct completion completions[LENGTH(calls)];
        int outstanding = make_team_calls(calls, block_sizes[size], team);
        for (int step = 0; step < LENGTH(calls); step++) {
            int index = (step * (2 * me + 1) + me) % LENGTH(calls);
            ucc_coll_args_t args = describe(&calls[index]);
            args.mask |= UCC_COLL_ARGS_FIELD_TAG | UCC_COLL_ARGS_FIELD_CB;
            args.tag = index;
            args.cb = (ucc_coll_callback_t){complete, &completions[index]};
            completions[index] = (struct completion){NULL, &calls[index], &outstanding, pthread_self()};
            OK(ucc_collective_init_and_post(&args, &completions[index].request, team));
            count_call(&args);
        }
        while (outstanding > 0)
            progress();
    }
    destroy_team(team);
}

static void check_map(ucc_ep_map_t map, const int *members, int size) {
    map.ep_num = size;
    for (int rank = 0; rank < size; rank++)
        if (members[rank] == me) {
            ucc_team_h team =
                make_team((ucc_team_params_t){.mask = UCC_TEAM_PARAM_FIELD_EP_MAP, .ep_map = map});
            check_members(team, members, size);
            destroy_team(team);
        }
}

/* On five ranks. */
static void teams(void) {
    ucc_team_h world = open_world(), child;
    int listed[] = {3, 0, 4, 1};
    check_map((ucc_ep_map_t){.type = UCC_EP_MAP_FULL}, (int[]){0, 1, 2, 3, 4}, 5);
    check_map((ucc_ep_map_t){.type = UCC_EP_MAP_STRIDED, .strided = {4, -2}}, (int[]){4, 2, 0}, 3);
    check_map((ucc_ep_map_t){.type = UCC_EP_MAP_ARRAY, .array = {listed, sizeof(int)}}, listed, 4);
    check_map((ucc_ep_map_t){.type = UCC_EP_MAP_ARRAY, .array = {(uint64_t[]){3, 0}, 8}}, listed, 2);

    OK(ucc_team_create_from_parent(10 - me, me != 2, world, &child));
    await_team(child);
    tally[ALLGATHER]++; /* The members find each other with one. */
    destroy_team(world);
    if (me != 2)
        check_members(child, (int[]){4, 3, 1, 0}, 4);
    destroy_team(child);
}

/* On five ranks, of which 4, 2 and 0 are in the set. */
static void active_set(void) {
    ucc_team_h team = open_world();
    struct call calls[2 * UCC_KINDS];
    int count = me % 2 == 0 ? make_calls(calls, UCC_KINDS, 1001, (4 - me) / 2, 3) : 0;
    for (int index = 0; index < count; index++) {
        ucc_coll_args_t args = describe(&calls[index]);
        args.mask |= UCC_COLL_ARGS_FIELD_ACTIVE_SET;
        args.active_set = (typeof(args.active_set)){.start = 4, .stride = -2, .size = 3};
        args.root = 4 - 2 * args.root;
        OK(finish(post(args, team)));
        check_result(&calls[index]);
        free_call(&calls[index]);
    }
    run_each_collective(team, 3, 0);
    destroy_team(team);
}

static void attributes(void) {
    ucc_team_h team = open_world();
    ucc_lib_attr_t of_lib = {.mask = UCC_LIB_ATTR_FIELD_COLL_TYPES};
    OK(ucc_lib_get_attr(lib, &of_lib));
    for (int kind = 0; kind < UCC_KINDS; kind++)
        CHECK(of_lib.coll_types & coll_types[kind]);
    ucc_context_attr_t of_context = {.mask = UCC_CONTEXT_ATTR_FIELD_CTX_ADDR |
                                             UCC_CONTEXT_ATTR_FIELD_CTX_ADDR_LEN};
    OK(ucc_context_get_attr(context, &of_context));
    CHECK(of_context.ctx_addr != NULL && of_context.ctx_addr_len > 0);
    unsigned major, minor, release;
    ucc_get_version(&major, &minor, &release);
    CHECK(major == UCC_API_MAJOR && minor == UCC_API_MINOR);

    ucc_lib_config_h config;
    char printed[4096] = "";
    FILE *stream = fmemopen(printed, sizeof printed, "w");
    OK(ucc_lib_config_read(NULL, NULL, &config));
    OK(ucc_lib_config_modify(config, "UNISONO_TIMEOUT", "5s"));
    ucc_lib_config_print(config, stream, "title", UCC_CONFIG_PRINT_CONFIG | UCC_CONFIG_PRINT_HEADER);
    ucc_lib_config_release(config);
    fclose(stream);
    CHECK(strstr(printed, "# title\n") && strstr(printed, "UNISONO_TIMEOUT=5s\n"));

    int sum = 1;
    size_t size;
    ucc_coll_args_t args = allreduce(&sum, &sum, 1, UCC_DT_INT32);
    ucc_mem_map_params_t range = {&(ucc_mem_map_t){&sum, sizeof sum}, 1};
    OK(ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &range, &size, &args.dst_memh.local_memh));
    args.mask |= UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH;
    OK(finish(post(args, team)));
    CHECK(sum == ranks);
    OK(ucc_mem_unmap(&args.dst_memh.local_memh));
    destroy_team(team);
}

/* Broadcasts from a mapped buffer, whose handle is copied as callers do, and left for the caller to unmap. */
static ucc_mem_map_mem_h broadcast_mapped(void) {
    static int data[1 << 16];
    ucc_team_h team = open_world();
    size_t size;
    ucc_mem_map_mem_h handle;
    ucc_mem_map_params_t range = {&(ucc_mem_map_t){data, sizeof data}, 1};
    OK(ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &range, &size, &handle));
    ucc_mem_map_mem_h copy = memcpy(malloc(size), handle, size);
    OK(ucc_mem_map(context, UCC_MEM_MAP_MODE_IMPORT, &range, &size, &copy));
    OK(ucc_mem_unmap(&copy));
    for (int round = 0; round < 6; round++) {
        int root = round % ranks, count = LENGTH(data) - round;
        data[count - 1] = me == root ? round : -1;
        ucc_coll_args_t args = {
            .coll_type = UCC_COLL_TYPE_BCAST, .src.info = array_of(data, count, UCC_DT_INT32), .root = root};
        OK(finish(post(args, team)));
        CHECK(data[count - 1] == round);
    }
    destroy_team(team);
    return handle;
}

/* Only rank 0 unmaps, so the statistics show both states. */
static void mapped(void) {
    ucc_mem_map_mem_h handle = broadcast_mapped();
    if (me == 0)
        OK(ucc_mem_unmap(&handle));

    /* No system registers these pages. */
    size_t size;
    ucc_mem_map_t absent = {(void *)4096, 4096};
    OK(ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &(ucc_mem_map_params_t){&absent, 1}, &size, &handle));
    OK(ucc_mem_unmap(&handle));

    ucc_mem_map_params_t endless = {&(ucc_mem_map_t){absent.address, SIZE_MAX}, 1};
    CHECK(ucc_mem_map(context, UCC_MEM_MAP_MODE_EXPORT, &endless, &size, &handle) == UCC_ERR_INVALID_PARAM);
}

static void events(void) {
    ucc_team_h team = open_world();
    ucc_ee_h engine;
    OK(ucc_ee_create(team, &(ucc_ee_params_t){.ee_type = UCC_EE_CPU_THREAD}, &engine));
    int sum = 1;
    ucc_coll_args_t args = allreduce(&sum, &sum, 1, UCC_DT_INT32);
    ucc_ev_t trigger = {.ev_type = UCC_EVENT_COMPUTE_COMPLETE}, posted;
    OK(ucc_collective_init(&args, &trigger.req, team));
    OK(ucc_collective_triggered_post(engine, &trigger));
    count_call(&args);
    OK(ucc_ee_set_event(engine, &trigger));
    OK(ucc_ee_wait(engine, &posted));
    CHECK(posted.ev_type == UCC_EVENT_COLLECTIVE_POST);
    OK(finish(posted.req));
    CHECK(sum == ranks);
    OK(ucc_ee_destroy(engine));
    destroy_team(team);
}

/* The progress thread ends the call, and leaves its request in progress until we drive the context. */
static void destroy_after_background_end(void) {
    ucc_team_h team = open_world();
    int sum = 1;
    usleep(me * 100000);
    ucc_coll_req_h request = post(allreduce(&sum, &sum, 1, UCC_DT_INT32), team);
    while (*(volatile int *)&sum != ranks)
        usleep(1000);
    while (ucc_team_destroy(team) == UCC_INPROGRESS)
        continue;
    CHECK(ucc_collective_test(request) == UCC_OK);
    OK(ucc_collective_finalize(request));
}

static _Atomic bool is_posted, is_finishing, has_finished;

static void *start_unpack(void *user, void *buffer, size_t count) { return (void)user, (void)count, buffer; }
static size_t packed_size(void *state) { return (void)state, sizeof(int); }

static ucc_status_t unpack(void *state, size_t offset, const void *from, size_t length) {
    memcpy((char *)state + offset, from, length);
    return UCC_OK;
}

static void finish_slowly(void *state) {
    (void)state;
    if (!is_posted)
        return;
    is_finishing = true;
    usleep(100000);
    has_finished = true;
}

static void *progress_until_finished(void *unused) {
    while (!has_finished)
        ucc_context_progress(context);
    return unused;
}

static void finalize_during_completion(void) {
    open_context(NULL, UCC_THREAD_MULTIPLE, "ESTIMATED_NUM_EPS", MPI_COMM_WORLD);
    ucc_team_h team = make_team(team_over(MPI_COMM_WORLD));
    int value = me;
    ucc_coll_args_t args = {.coll_type = UCC_COLL_TYPE_BCAST, .root = 1};
    args.src.info = array_of(&value, 1, UCC_DT_INT32);
    if (me == 1) {
        MPI_Barrier(MPI_COMM_WORLD);
        OK(finish(post(args, team)));
    } else {
        ucc_generic_dt_ops_t ops = {.start_pack = (void *)start_unpack,
                                    .start_unpack = start_unpack,
                                    .packed_size = packed_size,
                                    .pack = (void *)abort,
                                    .unpack = unpack,
                                    .finish = finish_slowly};
        OK(ucc_dt_create_generic(&ops, NULL, &args.src.info.datatype));
        ucc_coll_req_h request = post(args, team);
        is_posted = true;
        MPI_Barrier(MPI_COMM_WORLD);
        pthread_t other;
        pthread_create(&other, NULL, progress_until_finished, NULL);
        while (!is_finishing)
            usleep(100);
        OK(ucc_collective_finalize(request));
        CHECK(has_finished && value == 1);
        pthread_join(other, NULL);
    }
    destroy_team(team);
}

SCENARIOS(SCENARIO(events), SCENARIO(destroy_after_background_end), SCENARIO(finalize_during_completion),
          SCENARIO(persistent), SCENARIO(unordered_with_callbacks), SCENARIO(teams), SCENARIO(active_set),
          SCENARIO(attributes), SCENARIO(mapped))
