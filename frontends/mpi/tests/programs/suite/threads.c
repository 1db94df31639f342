/* Needs MPI_THREAD_MULTIPLE. */
#include <pthread.h>

#include "suite.h"

static void *run_on_own_communicators(void *parent) {
    for (int round = 0; round < 3; round++) {
        MPI_Comm copy;
        OK(MPI_Comm_dup(*(MPI_Comm *)parent, &copy));
        EACH_STYLE(style) run_each_collective(copy, style, block_sizes[(style + round) % 2]);
        OK(MPI_Comm_free(&copy));
    }
    return NULL;
}

static void *wait_for(void *request) {
    OK(MPI_Wait(request, MPI_STATUS_IGNORE));
    return NULL;
}

/* The communicators are left for MPI_Finalize. */
void threads(void) {
    MPI_Comm comms[3];
    pthread_t workers[LENGTH(comms)], waiter;
    MPI_Request request;
    for (int index = 0; index < LENGTH(comms); index++)
        MPI_Comm_dup(WORLD, &comms[index]);
    for (int index = 0; index < LENGTH(comms); index++)
        pthread_create(&workers[index], NULL, run_on_own_communicators, &comms[index]);
    struct call sum = begin_sum(WORLD, MANY, &request);
    pthread_create(&waiter, NULL, wait_for, &request);
    pthread_join(waiter, NULL);
    end_call(&sum);
    for (int index = 0; index < LENGTH(comms); index++)
        pthread_join(workers[index], NULL);
}
