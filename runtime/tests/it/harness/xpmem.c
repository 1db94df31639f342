/* A stand-in for libxpmem, for tests on machines without its kernel module.
 *
 * Only an arena can be attached. It is a memfd at one address in every process, and a peer opens it
 * through /proc. Bad arguments are refused as the real library refuses them, with -1 and errno. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The base fits in the smallest address space that aarch64 has, 39 bits. */
#define ARENA_BASE (UINT64_C(1) << 37)
#define ARENA_BYTES (UINT64_C(1) << 30)

enum { READ_ONLY = 1, READ_WRITE = 2, PERMIT_BY_MODE = 1, MOST_ATTACHMENTS = 4096 };

struct place {
    int64_t permit;
    off_t offset;
};

static int arena = -1;
static size_t used_bytes, live_buffers;
static struct {
    void *address;
    size_t size;
} attachments[MOST_ATTACHMENTS];

static int refuse(int error) {
    errno = error;
    return -1;
}

static void *refuse_address(int error) { return (void *)(intptr_t)refuse(error); }

static int is_page_aligned(uintptr_t number) { return number % (uintptr_t)getpagesize() == 0; }

__attribute__((constructor)) static void map_arena(void) {
    void *base = (void *)ARENA_BASE;
    arena = memfd_create("xpmem-arena", MFD_CLOEXEC);
    if (ftruncate(arena, ARENA_BYTES) != 0 ||
        mmap(base, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, arena, 0) != base) {
        perror("cannot map the arena");
        abort();
    }
}

void *standin_allocate(size_t size) {
    if (size > ARENA_BYTES - used_bytes)
        return NULL;
    live_buffers++;
    used_bytes += size;
    return (void *)(ARENA_BASE + used_bytes - size);
}

void standin_free(void) {
    if (--live_buffers == 0)
        used_bytes = 0;
}

void standin_unmap_all(void) {
    if (ftruncate(arena, 0) != 0)
        abort();
}

/* A segment's id holds its process, its descriptor and its mode. */
int64_t xpmem_make(void *address, size_t size, int permit_type, void *permit_value) {
    uintptr_t mode = (uintptr_t)permit_value;
    if (permit_type != PERMIT_BY_MODE || mode & ~(uintptr_t)0777 || address != NULL || size != SIZE_MAX)
        return refuse(EINVAL);
    return (int64_t)getpid() << 32 | (int64_t)arena << 9 | (int64_t)mode;
}

int xpmem_remove(int64_t segment) { return segment >> 32 == getpid() ? 0 : refuse(EACCES); }

/* A permit's id is a descriptor of the peer's arena. */
int64_t xpmem_get(int64_t segment, int flags, int permit_type, void *permit_value) {
    if (segment <= 0 || (flags != READ_ONLY && flags != READ_WRITE) || permit_type != PERMIT_BY_MODE ||
        permit_value != NULL)
        return refuse(EINVAL);
    int needed = flags == READ_ONLY ? 0400 : 0600;
    if ((segment & needed) != needed)
        return refuse(EACCES);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%u", (int)(segment >> 32), (uint32_t)segment >> 9);
    return open(path, O_RDONLY | O_CLOEXEC);
}

int xpmem_release(int64_t permit) { return close((int)permit); }

void *xpmem_attach(struct place place, size_t size, void *address) {
    uint64_t offset = (uint64_t)place.offset - ARENA_BASE;
    if (place.permit <= 0 || size == 0 || address != NULL || !is_page_aligned(place.offset))
        return refuse_address(EINVAL);
    if (offset >= ARENA_BYTES || size > ARENA_BYTES - offset)
        return refuse_address(EFAULT);
    for (int row = 0; row < MOST_ATTACHMENTS; row++) {
        if (attachments[row].size == 0) {
            attachments[row].address = mmap(NULL, size, PROT_READ, MAP_SHARED, (int)place.permit, offset);
            attachments[row].size = attachments[row].address == MAP_FAILED ? 0 : size;
            return attachments[row].address;
        }
    }
    return refuse_address(ENOMEM);
}

int xpmem_detach(void *address) {
    for (int row = 0; row < MOST_ATTACHMENTS; row++) {
        size_t size = attachments[row].size;
        if (size != 0 && attachments[row].address == address) {
            attachments[row].size = 0;
            return munmap(address, size);
        }
    }
    return refuse(EINVAL);
}
