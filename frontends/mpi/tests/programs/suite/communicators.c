/* Communicators of every constructor, and those that are left to MPI. */
#include "suite.h"

/* Runs collectives on a new communicator, and frees it. */
static void use(MPI_Comm comm, enum style style) {
    if (comm == MPI_COMM_NULL)
        return;
    run_each_collective(comm, style, 5);
    OK(MPI_Comm_free(&comm));
}

/* The styles take turns. */
#define USE(constructor, ...)                                                                                \
    do {                                                                                                     \
        MPI_Comm made;                                                                                       \
        OK(constructor(__VA_ARGS__, &made));                                                                 \
        use(made, __COUNTER__ % (LAST_STYLE + 1));                                                           \
    } while (0)

/* The even and the odd ranks. */
static MPI_Comm between_halves(void) {
    MPI_Comm half, between;
    MPI_Comm_split(WORLD, me % 2, me, &half);
    OK(MPI_Intercomm_create(half, 0, WORLD, !(me % 2), 0, &between));
    MPI_Comm_free(&half);
    return between;
}

static void copies_and_subsets(void) {
    MPI_Group world, last_two;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 2, (int[]){ranks - 1, ranks - 2}, &last_two);
    USE(MPI_Comm_dup, WORLD);
    USE(MPI_Comm_dup, MPI_COMM_SELF);
    USE(MPI_Comm_dup_with_info, WORLD, MPI_INFO_NULL);
    USE(MPI_Comm_split, WORLD, me % 2, me);
    USE(MPI_Comm_split, WORLD, me == 0 ? MPI_UNDEFINED : 0, -me);
    USE(MPI_Comm_split_type, WORLD, MPI_COMM_TYPE_SHARED, -me, MPI_INFO_NULL);
    USE(MPI_Comm_create, WORLD, last_two);
    if (me >= ranks - 2)
        USE(MPI_Comm_create_group, WORLD, last_two, 3);
    /* Some ranks have now made more communicators than others. */
    USE(MPI_Comm_dup, WORLD);
    MPI_Comm between = between_halves();
    USE(MPI_Intercomm_merge, between, me % 2 == 0);
    USE(MPI_Intercomm_merge, between, me % 2 == 0);
    MPI_Comm_free(&between);
    MPI_Group_free(&world), MPI_Group_free(&last_two);
}

static void topologies(void) {
    MPI_Comm grid;
    int next = (me + 1) % ranks, previous = (me + ranks - 1) % ranks, ends[MOST_RANKS], edges[MOST_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        ends[rank] = rank + 1, edges[rank] = (rank + 1) % ranks;
    OK(MPI_Cart_create(WORLD, 2, (int[]){ranks, 1}, (int[]){1, 0}, true, &grid));
    USE(MPI_Cart_sub, grid, (int[]){true, false});
    use(grid, BLOCKING);
    USE(MPI_Graph_create, WORLD, ranks, ends, edges, true);
    USE(MPI_Dist_graph_create, WORLD, 1, &me, (int[]){1}, &next, (int[]){1}, MPI_INFO_NULL, true);
    USE(MPI_Dist_graph_create_adjacent, WORLD, 1, &previous, (int[]){1}, 1, &next, (int[]){1}, MPI_INFO_NULL,
        true);
}

/* Ranks begin to copy two communicators of the same members in different orders, and use the copies so too.
 */
static void copies_in_any_order(void) {
    MPI_Comm parents[2], copies[2];
    MPI_Request requests[2];
    struct call sums[2];
    MPI_Comm_dup(WORLD, &parents[0]), MPI_Comm_dup(WORLD, &parents[1]);
    for (int step = 0, which = me % 2; step < 2; step++, which = !which)
#if MPI_VERSION >= 4
        if (which == 1)
            OK(MPI_Comm_idup_with_info(parents[which], MPI_INFO_NULL, &copies[which], &requests[which]));
        else
#endif
            OK(MPI_Comm_idup(parents[which], &copies[which], &requests[which]));
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    for (int step = 0, which = me % 2; step < 2; step++, which = !which)
        sums[which] = begin_sum(copies[which], 1 + which, &requests[which]);
    OK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    for (int which = 0; which < 2; which++) {
        end_call(&sums[which]);
        use(parents[which], BLOCKING), use(copies[which], BLOCKING);
    }
}

/* The next communicator is likely to get the handle of the freed one. */
static void requests_outlive_communicators(void) {
    MPI_Comm copy;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &copy);
    struct call sum = begin_sum(copy, MANY, &request);
    OK(MPI_Comm_free(&copy));
    USE(MPI_Comm_split, WORLD, 0, -me);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    check_call(&sum);
#ifdef HAS_PERSISTENT
    fill(&sum);
    MPI_Comm_dup(WORLD, &copy);
    RUN(ALLREDUCE, issue(&sum, copy, PERSISTENT, &request));
    OK(MPI_Comm_free(&copy));
    complete(PERSISTENT, &request);
#endif
    end_call(&sum);
}

static int run_when_deleted(MPI_Comm comm, int key, void *value, void *state) {
    (void)key, (void)value, (void)state;
    run_each_collective(comm == MPI_COMM_SELF ? WORLD : comm, NON_BLOCKING, 3);
    return MPI_SUCCESS;
}

/* Libraries clean up in such callbacks. That of MPI_COMM_SELF runs in MPI_Finalize. */
static void collectives_in_callbacks(void) {
    int key;
    MPI_Comm copy;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, run_when_deleted, &key, NULL);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_set_attr(copy, key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    use(copy, BLOCKING);
    MPI_Comm_free_keyval(&key);
}

void communicators(void) {
    run_each_collective(MPI_COMM_SELF, BLOCKING, 5);
    copies_and_subsets();
    topologies();
    copies_in_any_order();
    requests_outlive_communicators();
    collectives_in_callbacks();
}

/* All collectives from here on are left to MPI. */

void foreign_communicators(void) {
    MPI_Comm between = between_halves(), copy, ring;
    MPI_Comm_dup(between, &copy);
    int others, one = 1, neighbours[2];
    MPI_Comm_remote_size(between, &others);
    EACH_STYLE(style) {
        int sum = 0;
        RUN_IN_STYLE(ALLREDUCE, Allreduce, allreduce, &one, &sum, 1, MPI_INT, MPI_SUM,
                     style % 2 ? copy : between);
        CHECK(sum == others);
    }
    int number = me + 1;
    RUN(BROADCAST, MPI_Bcast(&number, 1, MPI_INT, me % 2 ? 0 : me == 0 ? MPI_ROOT : MPI_PROC_NULL, between));
    CHECK(number == (me % 2 ? 1 : me + 1));
    MPI_Cart_create(WORLD, 1, &ranks, &one, false, &ring);
    OK(MPI_Neighbor_allgather(&me, 1, MPI_INT, neighbours, 1, MPI_INT, ring));
    CHECK(neighbours[0] == (me + ranks - 1) % ranks && neighbours[1] == (me + 1) % ranks);
    MPI_Comm_free(&ring), MPI_Comm_free(&copy), MPI_Comm_free(&between);
}

void two_jobs(void) {
    MPI_Comm between, merged;
    MPI_Comm_get_parent(&between);
    bool is_child = between != MPI_COMM_NULL;
    if (!is_child)
        OK(MPI_Comm_spawn(program, (char *[]){"two_jobs", NULL}, 1, MPI_INFO_NULL, 0, WORLD, &between,
                          MPI_ERRCODES_IGNORE));
    OK(MPI_Intercomm_merge(between, is_child, &merged));
    USE(MPI_Comm_dup, merged);
    use(merged, BLOCKING);
    OK(MPI_Comm_disconnect(&between));
}

void sessions(void) {
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    MPI_Session session;
    MPI_Group group;
    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &group));
    USE(MPI_Comm_create_from_group, group, "suite", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_Group_free(&group);
    OK(MPI_Session_finalize(&session));
#endif
}
