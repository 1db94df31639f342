/* The calls of PyTorch's ProcessGroupUCC: one thread posts, and another drives and finalizes. */
#include <pthread.h>
#include <semaphore.h>

#include "ucc_job.h"

static struct {
    ucc_coll_req_h requests[4096];
    int posted, waited;
    sem_t work, done;
    pthread_t thread;
} queue;

static void *drive(void *unused) {
    for (ucc_coll_req_h *next = queue.requests; sem_wait(&queue.work) == 0 && *next != NULL; next++) {
        OK(finish(*next));
        sem_post(&queue.done);
    }
    return unused;
}

static void enqueue(ucc_coll_req_h request) {
    CHECK(queue.posted < LENGTH(queue.requests));
    queue.requests[queue.posted++] = request;
    sem_post(&queue.work);
}

static void wait_for_all(void) {
    for (; queue.waited < queue.posted; queue.waited++)
        sem_wait(&queue.done);
}

/* The context belongs to the first group that a process uses, and later groups share it. */
static void start(MPI_Comm first_group) {
    open_context("TORCH", UCC_THREAD_MULTIPLE, "ESTIMATED_NUM_EPS", first_group);
    sem_init(&queue.work, 0, 0);
    sem_init(&queue.done, 0, 0);
    pthread_create(&queue.thread, NULL, drive, NULL);
}

static void stop(ucc_team_h team) {
    enqueue(NULL);
    pthread_join(queue.thread, NULL);
    destroy_team(team);
}

/* Tensors on a stream go through an execution engine, whose event must be there at once. */
static void submit(ucc_coll_args_t args, ucc_team_h team, ucc_ee_h engine) {
    args.mask |= UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags |= UCC_COLL_ARGS_FLAG_TIMEOUT;
    args.timeout = 1800;
    ucc_coll_req_h request;
    OK(ucc_collective_init(&args, &request, team));
    if (engine == NULL) {
        OK(ucc_collective_post(request));
    } else {
        ucc_ev_t *event;
        OK(ucc_collective_triggered_post(engine,
                                         &(ucc_ev_t){.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = request}));
        OK(ucc_ee_get_event(engine, &event));
        CHECK(event->ev_type == UCC_EVENT_COLLECTIVE_POST && event->req == request);
        OK(ucc_ee_ack_event(engine, event));
        CHECK(ucc_ee_get_event(engine, &event) == UCC_ERR_NOT_FOUND);
    }
    count_call(&args);
    enqueue(request);
}

static void submit_each_collective(ucc_team_h team, ucc_ee_h engine, int count) {
    struct call calls[2 * KINDS];
    struct wide_lists lists[LENGTH(calls)];
    make_team_calls(calls, count, team);
    for (int index = 0; index < LENGTH(calls); index++) {
        struct call *call = &calls[index];
        ucc_coll_args_t args = describe(call);
        widen(&args, call, &lists[index], true);
        /* Every rank passes its one tensor as both buffers. */
        if (call->kind == REDUCE && call->in_place)
            args.src.info = args.dst.info = receives(call) ? args.dst.info : args.src.info;
        submit(args, team, engine);
    }
    wait_for_all();
    for (int index = 0; index < LENGTH(calls); index++) {
        check_result(&calls[index]);
        free_call(&calls[index]);
    }
}

static void collectives(void) {
    start(MPI_COMM_WORLD);
    ucc_team_h team = make_team(team_over(MPI_COMM_WORLD));
    ucc_ee_h engine;
    OK(ucc_ee_create(team, &(ucc_ee_params_t){.ee_type = UCC_EE_CPU_THREAD}, &engine));
    for (int size = 0; size < LENGTH(block_sizes); size++) {
        submit_each_collective(team, NULL, block_sizes[size]);
        submit_each_collective(team, engine, block_sizes[size]);
    }
    /* PyTorch destroys the engine after its team. */
    stop(team);
    OK(ucc_ee_destroy(engine));
}

static void groups(MPI_Comm first, MPI_Comm second) {
    start(first);
    ucc_team_h teams[] = {make_team(team_over(first)), make_team(team_over(second))};
    for (int round = 0; round < 4; round++)
        submit_each_collective(teams[round % 2], NULL, 1001);
    destroy_team(teams[0]);
    stop(teams[1]);
}

static MPI_Comm half(void) {
    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, me % 2, -me, &comm);
    return comm;
}

static void world_then_subgroup(void) { groups(MPI_COMM_WORLD, half()); }
static void subgroup_then_world(void) { groups(half(), MPI_COMM_WORLD); }

/* A message is a tagged broadcast on the active set of its two ranks. */
static void transfer(struct call *call, ucc_team_h team, int from, int to, int tag, int count) {
    *call = make_call((struct call){
        .kind = BROADCAST, .count = count, .root = from, .me = me, .ranks = ranks, .salt = to * 10 + tag});
    ucc_coll_args_t args = describe(call);
    args.mask = UCC_COLL_ARGS_FIELD_ACTIVE_SET | UCC_COLL_ARGS_FIELD_TAG;
    args.tag = tag;
    args.active_set.start = from;
    args.active_set.stride = to - from;
    args.active_set.size = 2;
    submit(args, team, NULL);
}

static void send_and_receive(void) {
    static const int tags[] = {0, 0, 7};
    start(MPI_COMM_WORLD);
    ucc_team_h team = make_team(team_over(MPI_COMM_WORLD));
    for (int distance = 1; distance < ranks; distance++) {
        struct call calls[2][LENGTH(tags)];
        /* Messages of one tag keep their order, and the last is received first. */
        for (int index = 0; index < LENGTH(tags); index++)
            transfer(&calls[0][index], team, me, (me + distance) % ranks, tags[index], block_sizes[index]);
        for (int step = 0; step < LENGTH(tags); step++) {
            int index = (step + 2) % LENGTH(tags);
            transfer(&calls[1][index], team, (me + ranks - distance) % ranks, me, tags[index],
                     block_sizes[index]);
        }
        submit_each_collective(team, NULL, 3);
        for (int index = 0; index < 2 * LENGTH(tags); index++) {
            check_call(&calls[index % 2][index / 2]);
            free_call(&calls[index % 2][index / 2]);
        }
    }
    stop(team);
}

SCENARIOS(SCENARIO(collectives), SCENARIO(world_then_subgroup), SCENARIO(subgroup_then_world),
          SCENARIO(send_and_receive))
