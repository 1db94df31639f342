/* Passes CUDA's memory to an MPI that knows nothing of it, and would fault if it touched that. */
#include "gpu.h"
#include "suite/suite.h"

int me, ranks;

static void run_in(enum memory source, enum memory destination, enum style style, int count) {
    struct call calls[CALLS];
    make_every_call(calls, WORLD, count);
    for (struct call *call = calls; call < calls + CALLS; call++) {
        MPI_Request request;
        struct twin twin = make_twin(call, source, destination);
        RUN(call->kind, issue(&twin.call, WORLD, style, &request));
        complete(style, &request);
        merge_twin(&twin, call);
        end_call(call);
    }
}

static void with_gaps(void) {
    int numbers[] = {me, me, me, me};
    MPI_Datatype spaced = spaced_integer();
    void *copy = allocate_in(DEVICE, sizeof numbers);
    upload(DEVICE, copy, numbers, sizeof numbers);
    RUN(BROADCAST, MPI_Bcast(copy, 2, spaced, 1, WORLD));
    download(DEVICE, numbers, copy, sizeof numbers);
    CHECK(numbers[0] == 1 && numbers[1] == me && numbers[2] == 1 && numbers[3] == me);
    free_in(DEVICE, copy);
    MPI_Type_free(&spaced);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &me);
    MPI_Comm_size(WORLD, &ranks);
    open_gpu(me);
    EACH_STYLE(style) run_in(DEVICE, DEVICE, style, style == BLOCKING ? 1001 : 7);
    run_in(me == 0 ? DEVICE : PAGEABLE, me == 0 ? MANAGED : DEVICE, BLOCKING, 1001);
    with_gaps();
    MPI_Op_create(add, true, &op);
    run_in(DEVICE, DEVICE, BLOCKING, 7);
    MPI_Op_free(&op);
    MPI_Finalize();
    print_tally();
}
