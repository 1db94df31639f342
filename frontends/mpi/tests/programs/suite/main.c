#include "suite.h"

int me, ranks;
char *program;

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {SCENARIO(collectives),
                                                SCENARIO(allocations),
                                                SCENARIO(datatypes),
                                                SCENARIO(random_datatypes),
                                                SCENARIO(user_sums),
                                                SCENARIO(operations),
                                                SCENARIO(operations_at_home),
                                                SCENARIO(predefined_operations),
                                                SCENARIO(requests),
                                                SCENARIO(persistence),
                                                SCENARIO(progress),
                                                SCENARIO(errors),
                                                SCENARIO(fatal_mismatch),
                                                SCENARIO(communicators),
                                                SCENARIO(foreign_communicators),
                                                SCENARIO(two_jobs),
                                                SCENARIO(sessions),
                                                SCENARIO(threads),
                                                SCENARIO(files),
                                                SCENARIO(huge_counts)};
    program = argv[0];
    if (getenv("THREAD_MULTIPLE") != NULL) {
        int provided;
        OK(MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided));
        CHECK(provided == MPI_THREAD_MULTIPLE);
    } else {
        OK(MPI_Init(&argc, &argv));
    }
    MPI_Comm_rank(WORLD, &me);
    MPI_Comm_size(WORLD, &ranks);
    for (int index = 1; index < argc; index++)
        find_scenario(argv[index], scenarios, LENGTH(scenarios))->run();
    OK(MPI_Finalize());
    print_tally();
}
