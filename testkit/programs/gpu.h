/* Puts the model's buffers in CUDA's kinds of memory. */
#pragma once

#include "driver.h"
#include "model.h"

#define CUDA(call) CHECK((call) == 0)

enum memory { DEVICE, MANAGED, PINNED, PAGEABLE, MEMORIES };

static inline void open_gpu(int rank) {
    int count;
    CUcontext context;
    CUDA(cuInit(0));
    CUDA(cuDeviceGetCount(&count));
    CUDA(cuDevicePrimaryCtxRetain(&context, rank % count));
    CUDA(cuCtxSetCurrent(context));
}

static inline void *allocate_in(enum memory memory, size_t bytes) {
    void *address;
    if (memory == PAGEABLE)
        return malloc(bytes);
    CUDA(memory == DEVICE    ? cuMemAlloc_v2(&address, bytes)
         : memory == MANAGED ? cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL)
                             : cuMemAllocHost_v2(&address, bytes));
    return address;
}

static inline void free_in(enum memory memory, void *address) {
    if (memory == PAGEABLE)
        free(address);
    else
        CUDA(memory == PINNED ? cuMemFreeHost(address) : cuMemFree_v2(address));
}

/* The copy to a device may still be under way when this returns. */
static inline void upload(enum memory memory, void *into, const void *from, size_t bytes) {
    if (memory == DEVICE)
        CUDA(cuMemcpyHtoD_v2(into, from, bytes));
    else
        memcpy(into, from, bytes);
}

static inline void download(enum memory memory, void *into, const void *from, size_t bytes) {
    if (memory == DEVICE)
        CUDA(cuMemcpyDtoH_v2(into, from, bytes));
    else
        memcpy(into, from, bytes);
}

static inline size_t guarded_bytes(const struct buffer *buffer) {
    return (buffer->length + 2 * GUARD) * sizeof(int32_t);
}

/* A call with copies of its buffers, guards and all. */
struct twin {
    struct call call;
    enum memory memories[2];
};

static inline struct buffer *side_of(struct call *call, int side) {
    return side == 0 ? &call->source : &call->destination;
}

static inline struct twin make_twin(const struct call *call, enum memory source, enum memory destination) {
    struct twin twin = {*call, {source, destination}};
    for (int side = 0; side < 2; side++) {
        struct buffer *buffer = side_of(&twin.call, side);
        int32_t *copy = allocate_in(twin.memories[side], guarded_bytes(buffer));
        upload(twin.memories[side], copy, buffer->data - GUARD, guarded_bytes(buffer));
        buffer->data = copy + GUARD;
    }
    return twin;
}

/* Copies its buffers back to the call, and frees them. */
static inline void merge_twin(struct twin *twin, struct call *call) {
    for (int side = 0; side < 2; side++) {
        struct buffer *buffer = side_of(call, side);
        int32_t *copy = side_of(&twin->call, side)->data - GUARD;
        download(twin->memories[side], buffer->data - GUARD, copy, guarded_bytes(buffer));
        free_in(twin->memories[side], copy);
    }
}

/* Inputs of a sum, which differ by round. */
static inline void write_terms(int32_t *terms, int count, int rank, int round) {
    for (int index = 0; index < count; index++)
        terms[index] = index + 1000 * round + rank;
}

static inline void check_sums(const int32_t *sums, int count, int ranks, int round) {
    for (int index = 0; index < count; index++)
        CHECK(sums[index] == (index + 1000 * round) * ranks + ranks * (ranks - 1) / 2);
}
