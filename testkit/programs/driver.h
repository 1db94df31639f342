/* The little of CUDA's driver that the tests call. Each function returns zero on success. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct context *CUcontext;
typedef struct stream *CUstream;
typedef struct graph *CUgraph;
typedef struct executable *CUgraphExec;

enum {
    CUDA_ERROR_NOT_READY = 600,
    CU_MEM_ATTACH_GLOBAL = 1,
    CU_STREAM_NON_BLOCKING = 1,
    CU_STREAM_WAIT_VALUE_GEQ = 0,
    CU_STREAM_CAPTURE_MODE_GLOBAL = 0,
};

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDevicePrimaryCtxRetain(CUcontext *context, int device);
int cuCtxSetCurrent(CUcontext context);

/* A device's address is declared as a pointer, which is passed as a CUdeviceptr is. */
int cuMemAlloc_v2(void **address, size_t bytes);
int cuMemAllocManaged(void **address, size_t bytes, unsigned flags);
int cuMemAllocHost_v2(void **address, size_t bytes);
int cuMemFree_v2(void *address);
int cuMemFreeHost(void *address);
int cuMemcpyHtoD_v2(void *into, const void *from, size_t bytes);
int cuMemcpyDtoH_v2(void *into, const void *from, size_t bytes);
int cuMemcpyAsync(void *into, const void *from, size_t bytes, CUstream stream);

int cuStreamCreate(CUstream *stream, unsigned flags);
int cuStreamQuery(CUstream stream);
int cuStreamSynchronize(CUstream stream);
int cuStreamWaitValue32_v2(CUstream stream, void *word, uint32_t value, unsigned flags);
int cuStreamBeginCapture_v2(CUstream stream, int mode);
int cuStreamEndCapture(CUstream stream, CUgraph *graph);
int cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags);
int cuGraphLaunch(CUgraphExec executable, CUstream stream);

/* The stand-in's own: how often this process has called a function. */
uint64_t standin_count(const char *name);
