/* The specification's teams and contexts, against plain lists of PEs. */
#include "suite.h"

/* Checks that this PE has a team of just those members, or none if it is not among them. */
static void check_members(shmem_team_t team, const int *members, int size) {
    int ranks[MOST_PES];
    memset(ranks, -1, sizeof ranks);
    for (int rank = 0; rank < size; rank++)
        ranks[members[rank]] = rank;
    CHECK_EQUAL(team == SHMEM_TEAM_INVALID, ranks[me] < 0);
    CHECK_EQUAL(shmem_team_my_pe(team), ranks[me]);
    CHECK_EQUAL(shmem_team_n_pes(team), ranks[me] < 0 ? -1 : size);
    if (ranks[me] < 0)
        return;
    for (int pe = -1; pe <= pes; pe++) {
        CHECK_EQUAL(shmem_team_translate_pe(SHMEM_TEAM_WORLD, pe, team),
                    0 <= pe && pe < pes ? ranks[pe] : -1);
        CHECK_EQUAL(shmem_team_translate_pe(team, pe, SHMEM_TEAM_WORLD),
                    0 <= pe && pe < size ? members[pe] : -1);
    }
}

/* The same, and the members gather their numbers. */
static void check_team(shmem_team_t team, const int *members, int size) {
    int *mine = FRESH(int, 1), *all = FRESH(int, MOST_PES);
    check_members(team, members, size);
    if (team == SHMEM_TEAM_INVALID)
        return;
    *mine = me;
    CHECK_EQUAL(shmem_fcollect(team, all, mine, 1), 0);
    CHECK_BYTES(all, members, size * sizeof(int));
}

static void check_strided(shmem_team_t team, int start, int stride, int size) {
    int members[MOST_PES];
    for (int rank = 0; rank < size; rank++)
        members[rank] = start + rank * stride;
    check_team(team, members, size);
}

static shmem_team_t split(shmem_team_t parent, int start, int stride, int size) {
    shmem_team_t team = SHMEM_TEAM_WORLD;
    int status = shmem_team_split_strided(parent, start, stride, size, NULL, 0, &team);
    CHECK_EQUAL(status != 0, parent == SHMEM_TEAM_INVALID);
    return team;
}

CASE(the_predefined_teams_are_the_job_and_the_node) {
    int near[MOST_PES], count = 0;
    for (int pe = 0; pe < pes; pe++)
        if (is_near(pe))
            near[count++] = pe;
    check_strided(SHMEM_TEAM_WORLD, 0, 1, pes);
    check_team(SHMEM_TEAM_SHARED, near, count);
}

CASE(a_triplet_may_have_any_stride) {
    for (int stride = -3; stride <= 3; stride++) {
        int start = stride > 0 ? stride / 2 % pes : pes - 1;
        int size = stride == 0 ? 1 : 1 + (stride > 0 ? pes - 1 - start : start) / abs(stride);
        describe("%d, %d, %d", start, stride, size);
        shmem_team_t team = split(SHMEM_TEAM_WORLD, start, stride, size);
        check_strided(team, start, stride, size);
        shmem_team_destroy(team);
    }
}

CASE(an_invalid_triplet_gives_no_team) {
    const int triplets[][3] = {{-1, 1, 1},       {pes, 1, 1},     {0, 1, 0},
                               {0, 1, -1},       {0, 1, pes + 1}, {0, 0, 2},
                               {0, -1, 2},       {3, 3, 3},       {pes - 1, INT32_MAX, 3},
                               {0, INT32_MIN, 3}};
    for (int index = 0; index < LENGTH(triplets); index++) {
        const int *triplet = triplets[index];
        shmem_team_t team = SHMEM_TEAM_WORLD;
        describe("%d, %d, %d", triplet[0], triplet[1], triplet[2]);
        CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, triplet[0], triplet[1], triplet[2], NULL, 0,
                                       &team) != 0);
        CHECK(team == SHMEM_TEAM_INVALID);
    }
    shmem_team_t row = SHMEM_TEAM_WORLD, column = SHMEM_TEAM_WORLD;
    CHECK(shmem_team_split_2d(SHMEM_TEAM_WORLD, 0, NULL, 0, &row, NULL, 0, &column) != 0);
    CHECK(row == SHMEM_TEAM_INVALID && column == SHMEM_TEAM_INVALID);
}

CASE(the_invalid_team_is_answered_and_not_an_error) {
    shmem_team_t team = SHMEM_TEAM_WORLD;
    shmem_team_config_t config;
    shmem_ctx_t context = SHMEM_CTX_DEFAULT;
    CHECK_EQUAL(shmem_team_translate_pe(SHMEM_TEAM_INVALID, 0, SHMEM_TEAM_WORLD), -1);
    CHECK_EQUAL(shmem_team_translate_pe(SHMEM_TEAM_WORLD, 0, SHMEM_TEAM_INVALID), -1);
    CHECK(shmem_team_get_config(SHMEM_TEAM_INVALID, SHMEM_TEAM_NUM_CONTEXTS, &config) != 0);
    CHECK(shmem_team_create_ctx(SHMEM_TEAM_INVALID, 0, &context) != 0 && context == SHMEM_CTX_INVALID);
    CHECK(shmem_ctx_get_team(SHMEM_CTX_INVALID, &team) != 0 && team == SHMEM_TEAM_INVALID);
    CHECK(split(SHMEM_TEAM_INVALID, 0, 1, 1) == SHMEM_TEAM_INVALID);
    shmem_team_destroy(SHMEM_TEAM_INVALID);
    shmem_ctx_fence(SHMEM_CTX_INVALID);
    shmem_ctx_quiet(SHMEM_CTX_INVALID);
    shmem_ctx_destroy(SHMEM_CTX_INVALID);
}

/* Of 5 PEs, {0,2,4} gives {0,4}. Of 4, {3,2,1,0} gives {3,1}. */
CASE(a_child_is_numbered_in_its_parent_and_outlives_it) {
    const int parents[][3] = {{0, 2, (pes + 1) / 2}, {pes - 1, -1, pes}};
    for (int index = 0; index < LENGTH(parents); index++) {
        int start = parents[index][0], stride = parents[index][1], size = (parents[index][2] + 1) / 2;
        shmem_team_t parent = split(SHMEM_TEAM_WORLD, start, stride, parents[index][2]);
        shmem_team_t child = split(parent, 0, 2, size);
        if (child != SHMEM_TEAM_INVALID) {
            CHECK_EQUAL(shmem_team_translate_pe(child, size - 1, parent), 2 * (size - 1));
            CHECK_EQUAL(shmem_team_translate_pe(parent, 1, child), -1);
        }
        shmem_team_destroy(parent);
        check_strided(child, start, 2 * stride, size);
        shmem_team_destroy(child);
    }
}

CASE(a_grid_has_rows_and_columns) {
    const int ranges[] = {1, 2, 3, pes + 5};
    for (int index = 0; index < LENGTH(ranges); index++) {
        shmem_team_t row, column;
        shmem_team_config_t config = {.num_contexts = 3};
        describe("xrange %d", ranges[index]);
        CHECK_EQUAL(shmem_team_split_2d(SHMEM_TEAM_WORLD, ranges[index], &config, SHMEM_TEAM_NUM_CONTEXTS,
                                        &row, &config, 0, &column),
                    0);
        int width = ranges[index] < pes ? ranges[index] : pes, x = me % width, first = me - x;
        check_strided(row, first, 1, first + width <= pes ? width : pes - first);
        check_strided(column, x, width, (pes - x + width - 1) / width);
        CHECK(shmem_team_get_config(column, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0 &&
              config.num_contexts == 0);
        CHECK(shmem_team_get_config(row, SHMEM_TEAM_NUM_CONTEXTS, &config) == 0 && config.num_contexts == 3);
        shmem_team_destroy(row);
        shmem_team_destroy(column);
    }
}

/* The team is every second PE from the last one down. Destroying a context completes its operations. */
CASE(a_context_has_its_team_and_that_numbering) {
    const long options[] = {0, SHMEM_CTX_SERIALIZED, SHMEM_CTX_PRIVATE};
    int size = (pes + 1) / 2, *slots = FRESH(int, LENGTH(options));
    shmem_team_t team = split(SHMEM_TEAM_WORLD, pes - 1, -2, size), owner;
    CHECK(shmem_ctx_get_team(SHMEM_CTX_DEFAULT, &owner) == 0 && owner == SHMEM_TEAM_WORLD);
    if (team == SHMEM_TEAM_INVALID)
        return;
    int next = (shmem_team_my_pe(team) + 1) % size, before = me == pes - 1 ? (pes - 1) % 2 : me + 2;
    for (int index = 0; index < LENGTH(options); index++) {
        shmem_ctx_t context;
        CHECK_EQUAL(shmem_team_create_ctx(team, options[index], &context), 0);
        CHECK(shmem_ctx_get_team(context, &owner) == 0 && owner == team);
        shmem_put_nbi(context, &slots[index], &me, 1, next);
        shmem_ctx_destroy(context);
        CHECK_EQUAL(shmem_team_sync(team), 0);
        CHECK_EQUAL(slots[index], before);
    }
    shmem_team_destroy(team);
}
