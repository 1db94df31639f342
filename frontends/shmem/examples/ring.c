// Each PE sends its number to the next, and takes a ticket from PE 0.

#include <shmem.h>
#include <stdio.h>

static uint64_t arrived;
static long tickets;

int main(void) {
    shmem_init();
    int me = shmem_my_pe(), next = (me + 1) % shmem_n_pes();
    int *inbox = shmem_malloc(sizeof *inbox);

    shmem_put_signal(inbox, &me, 1, &arrived, 1, SHMEM_SIGNAL_SET, next);
    shmem_signal_wait_until(&arrived, SHMEM_CMP_EQ, 1);
    printf("PE %d heard from PE %d, and has ticket %ld\n", me, *inbox, shmem_atomic_fetch_inc(&tickets, 0));

    shmem_free(inbox);
    shmem_finalize();
}
