#include "types.h"

void run_trials(const struct trial *trials, int count) {
    /* On a team in reverse order, a call that drops its context goes to another PE. */
    shmem_team_t reversed;
    shmem_ctx_t context;
    shmem_team_config_t config = {.num_contexts = 1};
    CHECK_EQUAL(shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, &config, SHMEM_TEAM_NUM_CONTEXTS,
                                         &reversed),
                0);
    CHECK_EQUAL(shmem_team_create_ctx(reversed, 0, &context), 0);
    for (int index = 0; index < count; index++) {
        void *remote = fresh(TRIAL_BYTES);
        if (index % pes != me)
            continue;
        describe("%s", trials[index].name);
        if (trials[index].has_context)
            trials[index].run(context, remote, pes - 1 - right);
        else
            trials[index].run(SHMEM_CTX_DEFAULT, remote, right);
    }
    shmem_ctx_destroy(context);
    shmem_team_destroy(reversed);
}
