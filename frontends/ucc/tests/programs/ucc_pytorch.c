/* PyTorch's calls on tensors in host memory. */
#include "pytorch.h"

static void submit_each_collective(ucc_team_h team, ucc_ee_h engine, int count) {
    struct call calls[2 * UCC_KINDS];
    struct wide_lists lists[LENGTH(calls)];
    make_team_calls(calls, count, team);
    for (int index = 0; index < LENGTH(calls); index++)
        submit(describe_tensors(&calls[index], &lists[index]), team, engine);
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
