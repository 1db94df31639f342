/* Stubs, restricted teams, creation by the members alone and the 3D split, against plain lists of PEs. */
#include "suite.h"
#include <shmemx.h>

enum {
    FULL = 0,
    POINT_TO_POINT = SHMEMX_TEAM_POINT_TO_POINT,
    BARRIERS = SHMEMX_TEAM_BARRIERS,
    STUB = SHMEMX_TEAM_STUB
};

/* A team, and who should be in it. */
typedef struct {
    shmem_team_t team;
    long usage;
    int size, members[MOST_PES];
} model;

static int place_in(const model *team, int pe) {
    for (int rank = 0; rank < team->size; rank++)
        if (team->members[rank] == pe)
            return rank;
    return -1;
}

static model world(void) {
    model all = {.team = SHMEM_TEAM_WORLD};
    for (; all.size < pes; all.size++)
        all.members[all.size] = all.size;
    return all;
}

static void check_translation(const model *from, const model *into) {
    for (int rank = -1; rank <= from->size; rank++)
        CHECK_EQUAL(shmem_team_translate_pe(from->team, rank, into->team),
                    0 <= rank && rank < from->size ? place_in(into, from->members[rank]) : -1);
}

/* Uses the team as far as its usage goes. */
static void check_model(const model *it) {
    static int job_number, gathered[MOST_PES];
    int rank = place_in(it, me);
    CHECK_EQUAL(shmem_team_my_pe(it->team), rank);
    CHECK_EQUAL(shmem_team_n_pes(it->team), it->size);
    CHECK_EQUAL(shmemx_team_usage(it->team), it->usage);
    job_number = me;
    if (it->usage == FULL || it->usage == BARRIERS)
        CHECK_EQUAL(shmem_team_sync(it->team), 0);
    if (it->usage == FULL) {
        CHECK_EQUAL(shmem_int_fcollect(it->team, gathered, &job_number, 1), 0);
        CHECK_BYTES(gathered, it->members, it->size * sizeof(int));
    }
}

/* All members of a team draw the same numbers. */
static int draw(uint64_t *dice, int bound) {
    *dice = *dice * 6364136223846793005u + 1442695040888963407u;
    return (int)(*dice >> 33) % bound;
}

static long draw_usage(uint64_t *dice) {
    return (long[]){FULL, FULL, STUB, STUB, BARRIERS, POINT_TO_POINT}[draw(dice, 6)];
}

/* By the standard split, by a triplet that only the members pass, or by a list with two of them swapped. */
static model pick_some(const model *parent, uint64_t *dice) {
    int start = draw(dice, parent->size), stride = (int[]){1, 1, -1, 2, -2, 3}[draw(dice, 6)];
    int way = draw(dice, 3), ranks[MOST_PES];
    model child = {.team = SHMEM_TEAM_INVALID, .usage = draw_usage(dice)};
    for (int rank = start; 0 <= rank && rank < parent->size; rank += stride)
        ranks[child.size++] = rank;
    if (way == 2) {
        int other = draw(dice, child.size), first = ranks[0];
        ranks[0] = ranks[other], ranks[other] = first;
    }
    for (int rank = 0; rank < child.size; rank++)
        child.members[rank] = parent->members[ranks[rank]];
    bool has_team = place_in(&child, me) >= 0 || (way != 0 && child.usage == STUB);
    int status = 0;
    if (way == 0)
        status =
            shmem_team_split_strided(parent->team, start, stride, child.size, NULL, child.usage, &child.team);
    else if (way == 1 && has_team)
        status = shmemx_team_create_strided(parent->team, start, stride, child.size, NULL, child.usage,
                                            &child.team);
    else if (has_team)
        status = shmemx_team_create_listed(parent->team, ranks, child.size, NULL, child.usage, &child.team);
    CHECK_EQUAL(status, 0);
    CHECK_EQUAL(child.team != SHMEM_TEAM_INVALID, has_team);
    return child;
}

/* Checks the lines of a 2D or 3D split, and keeps one. */
static model pick_a_line(const model *parent, uint64_t *dice, int axes) {
    int x = 1 + draw(dice, 4), y = axes == 2 ? MOST_PES : 1 + draw(dice, 3), z = 1 + draw(dice, 3);
    int kept = draw(dice, axes), mine = place_in(parent, me);
    model lines[3] = {0};
    for (int axis = 0; axis < axes; axis++)
        lines[axis].usage = draw_usage(dice);
#define AXIS(axis) NULL, lines[axis].usage, &lines[axis].team
    CHECK_EQUAL(axes == 2 ? shmem_team_split_2d(parent->team, x, AXIS(0), AXIS(1))
                          : shmemx_team_split_3d(parent->team, x, y, z, AXIS(0), AXIS(1), AXIS(2)),
                0);
    for (int rank = 0; rank < parent->size && rank < x * y * z; rank++) {
        bool shares[3] = {rank % x == mine % x, rank / x % y == mine / x % y, rank / x / y == mine / x / y};
        for (int axis = 0; axis < axes; axis++)
            if (shares[(axis + 1) % 3] && shares[(axis + 2) % 3])
                lines[axis].members[lines[axis].size++] = parent->members[rank];
    }
    for (int axis = 0; axis < axes; axis++) {
        CHECK_EQUAL(lines[axis].team != SHMEM_TEAM_INVALID, 0 <= mine && mine < x * y * z);
        if (axis != kept && lines[axis].team != SHMEM_TEAM_INVALID) {
            check_model(&lines[axis]);
            shmem_team_destroy(lines[axis].team);
        }
    }
    return lines[kept];
}

CASE(nested_splits_of_every_kind_match_plain_lists) {
    for (int round = 0; round < 12; round++) {
        uint64_t dice = 100 * pes + round;
        model all = world(), parent = all;
        for (int depth = 0; depth < 4 && parent.team != SHMEM_TEAM_INVALID; depth++) {
            describe("round %d, depth %d", round, depth);
            /* No other PE can tell how often a stub is made. */
            for (int times = 0; times < me; times++) {
                shmem_team_t stub;
                CHECK_EQUAL(shmemx_team_create_strided(parent.team, 0, 1, parent.size, NULL, STUB, &stub), 0);
                shmem_team_destroy(stub);
            }
            int axes = draw(&dice, 4);
            model child = axes < 2 ? pick_some(&parent, &dice) : pick_a_line(&parent, &dice, axes);
            if (child.team != SHMEM_TEAM_INVALID) {
                check_translation(&child, &parent), check_translation(&parent, &child);
                check_translation(&child, &all), check_translation(&all, &child);
            }
            if (depth > 0)
                shmem_team_destroy(parent.team);
            if (child.team != SHMEM_TEAM_INVALID)
                check_model(&child);
            parent = child;
        }
        shmem_team_destroy(parent.team);
    }
}

CASE(crossing_teams_are_made_by_their_members_with_no_barrier) {
    model teams[] = {{.size = 3, .members = {0, 1, 2}}, {.size = 3, .members = {0, 3, 6}}};
    for (int turn = 0; turn < 4 && pes >= 7; turn++) {
        model *it = &teams[(int[]){0, 1, 1, 0}[turn]];
        if (place_in(it, me) >= 0) {
            CHECK_EQUAL(
                shmemx_team_create_strided(SHMEM_TEAM_WORLD, 0, it->members[1], 3, NULL, 0, &it->team), 0);
            check_model(it);
            shmem_team_destroy(it->team);
        }
    }
}

static shmem_team_t everybody(long usage) {
    shmem_team_t team;
    CHECK_EQUAL(shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, NULL, usage, &team), 0);
    return team;
}

CASE(destroying_a_point_to_point_team_completes_its_puts) {
    unsigned char *inbox = FRESH(unsigned char, 64 * KIB);
    shmem_team_t team = everybody(POINT_TO_POINT);
    shmem_ctx_t ctx;
    CHECK_EQUAL(shmem_team_create_ctx(team, 0, &ctx), 0);
    shmem_ctx_putmem_nbi(ctx, inbox, noise(me), 64 * KIB, pes - 1 - right);
    shmem_team_destroy(team);
    CHECK_BYTES(inbox, noise(left), 64 * KIB);
}

CASE(each_axis_has_its_own_configuration) {
    shmem_team_config_t configs[] = {{1}, {2}, {3}}, told;
    long masks[] = {SHMEM_TEAM_NUM_CONTEXTS | BARRIERS, STUB, SHMEM_TEAM_NUM_CONTEXTS};
    shmem_team_t teams[3];
#define CONFIGURED(axis) &configs[axis], masks[axis], &teams[axis]
    CHECK_EQUAL(
        shmemx_team_split_3d(SHMEM_TEAM_WORLD, 2, 2, INT32_MAX, CONFIGURED(0), CONFIGURED(1), CONFIGURED(2)),
        0);
    for (int axis = 0; axis < 3; axis++) {
        CHECK_EQUAL(shmem_team_get_config(teams[axis], SHMEM_TEAM_NUM_CONTEXTS, &told), 0);
        CHECK_EQUAL(told.num_contexts, axis == 1 ? 0 : axis + 1);
        shmem_team_destroy(teams[axis]);
    }
    CHECK(shmemx_team_split_3d(SHMEM_TEAM_WORLD, 1, 0, 1, CONFIGURED(0), CONFIGURED(1), CONFIGURED(2)) != 0);
    CHECK(teams[0] == SHMEM_TEAM_INVALID && teams[1] == SHMEM_TEAM_INVALID && teams[2] == SHMEM_TEAM_INVALID);
}

CASE(a_bad_list_or_one_without_the_caller_gives_no_team) {
    const int lists[][2] = {{me, me}, {me, pes}, {me, -1}, {left, right}};
    for (int which = 0; which < LENGTH(lists); which++) {
        shmem_team_t team = SHMEM_TEAM_WORLD;
        CHECK(shmemx_team_create_listed(SHMEM_TEAM_WORLD, lists[which], 2, NULL, 0, &team) != 0);
        CHECK(team == SHMEM_TEAM_INVALID);
    }
}

static long word;

SCENARIO(reduction_on_a_team_for_barriers) { shmem_long_sum_reduce(everybody(BARRIERS), &word, &word, 1); }

SCENARIO(sync_on_a_point_to_point_team) { shmem_team_sync(everybody(POINT_TO_POINT)); }

SCENARIO(broadcast_on_a_stub) { shmem_long_broadcast(everybody(STUB), &word, &word, 1, 0); }

SCENARIO(context_of_a_stub) { shmem_team_create_ctx(everybody(STUB), 0, &(shmem_ctx_t){0}); }

SCENARIO(team_with_two_usages) { everybody(STUB | BARRIERS); }

SCENARIO(mask_without_a_configuration) { everybody(SHMEM_TEAM_NUM_CONTEXTS); }

SCENARIO(active_set_without_the_caller) {
    static long sync[SHMEM_BARRIER_SYNC_SIZE];
    shmem_barrier(right, 0, 1, sync);
}
