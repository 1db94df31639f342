/* Valid as C99, C11 and C++. It also stands in for a profiling tool, by wrapping one routine. */
#include <assert.h>
#include <pshmem.h>
#include <shmem.h>
#include <shmemx.h>
#include <stdio.h>

/* The specification allows these handles as initialisers. */
static shmem_team_t team = SHMEM_TEAM_WORLD;
static shmem_ctx_t context = SHMEM_CTX_DEFAULT;
static int token, barriers;

void shmem_barrier_all(void) {
    barriers++;
    pshmem_barrier_all();
}

int main(void) {
    shmem_init();
    int me = shmem_team_my_pe(team), pes = shmem_n_pes();
    shmem_ctx_int_p(context, &token, me, (me + 1) % pes);
    shmem_barrier_all();
    assert((token + 1) % pes == me && barriers == 1);
    printf("PE %d of %d has its token\n", me, pes);
    shmem_finalize();
    return 0;
}
