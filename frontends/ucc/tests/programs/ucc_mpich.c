/* The calls of MPICH's UCC layer: teams from a map and an id, and blocking calls with 64-bit counts. */
#include "ucc_job.h"

static uint64_t reversed(uint64_t rank, void *size) { return *(int *)size - 1 - rank; }

static ucc_team_h communicator(ucc_ep_map_type_t type, int rank, uint64_t id) {
    return make_team((ucc_team_params_t){
        .mask = UCC_TEAM_PARAM_FIELD_EP_MAP | UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE |
                UCC_TEAM_PARAM_FIELD_ID,
        .ep_map = {.type = type, .ep_num = ranks, .cb = {reversed, &ranks}},
        .ep = rank,
        .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG,
        .id = id,
    });
}

static ucc_team_h start(void) {
    open_context(NULL, UCC_THREAD_SINGLE, "ESTIMATED_NUM_PPN", MPI_COMM_WORLD);
    return communicator(UCC_EP_MAP_FULL, me, 0);
}

static void collectives(void) {
    ucc_team_h world = start();
    for (int size = 0; size < LENGTH(block_sizes); size++) {
        /* A freed communicator's id is used again. */
        ucc_team_h child = communicator(UCC_EP_MAP_CB, ranks - 1 - me, 2048);
        run_each_collective(world, block_sizes[size], UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY);
        run_each_collective(child, block_sizes[size], UCC_COLL_ARGS_HINT_OPTIMIZE_LATENCY);
        destroy_team(child);
    }
    destroy_team(world);
}

/* MPICH would run the call again by itself, on the ranks that saw the error. */
static void mismatch(void) {
    int numbers[8] = {0}, sums[8];
    finish(post(allreduce(numbers, sums, 4 + me, UCC_DT_INT32), start()));
    puts("the call returned");
}

SCENARIOS(SCENARIO(collectives), SCENARIO(mismatch))
