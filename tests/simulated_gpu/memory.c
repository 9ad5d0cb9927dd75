/* Memory. A device's memory is the host's, and copies happen at once and take no device time. */
#include <string.h>
#include <sys/mman.h>

#include "simulator.h"

/* Each allocation has a page in front of it that holds this. */
typedef struct {
    size_t bytes;
    int device;
} Header;

enum { HEADER_BYTES = 4096, HOST = -1 };

static size_t limit = DEVICE_BYTES;
static size_t allocated[DEVICE_COUNT];

void sim_limit_memory(size_t bytes) {
    LOCK_SCOPE;
    limit = bytes;
}

static size_t free_bytes(int device) {
    return limit > allocated[device] ? limit - allocated[device] : 0;
}

/* Mapped pages read as zeros and cost nothing until they are written, so tensors can be large. */
static Status allocate(void **pointer, size_t bytes, int device) {
    LOCK_SCOPE;
    use_device(current_device);
    if (device != HOST && bytes > free_bytes(device)) return fail(OUT_OF_MEMORY);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    Header *header = mmap(NULL, HEADER_BYTES + bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (header == MAP_FAILED) return fail(OUT_OF_MEMORY);
    *header = (Header){bytes, device};
    if (device != HOST) allocated[device] += bytes;
    *pointer = (char *)header + HEADER_BYTES;
    return SUCCESS;
}

Status cudaMalloc(void **pointer, size_t bytes) { return allocate(pointer, bytes, current_device); }

Status cudaHostAlloc(void **pointer, size_t bytes) { return allocate(pointer, bytes, HOST); }

Status cudaFree(void *pointer) {
    LOCK_SCOPE;
    if (!pointer) { /* The usual way to ask for a context. */
        use_device(current_device);
        return SUCCESS;
    }
    Header *header = (Header *)((char *)pointer - HEADER_BYTES);
    if (header->device != HOST) allocated[header->device] -= header->bytes;
    munmap(header, HEADER_BYTES + header->bytes);
    return SUCCESS;
}

Status cudaFreeHost(void *pointer) { return cudaFree(pointer); }

Status cudaMemGetInfo(size_t *available, size_t *total) {
    LOCK_SCOPE;
    use_device(current_device);
    *available = free_bytes(current_device);
    *total = limit;
    return SUCCESS;
}

/* Says of every pointer that it is ordinary host memory. */
Status cudaPointerGetAttributes(void *attributes) {
    memset(attributes, 0, 24);
    return SUCCESS;
}

Status cudaMemcpyAsync(void *to, const void *from, size_t bytes) {
    memmove(to, from, bytes);
    return SUCCESS;
}

Status cudaMemcpy(void *to, const void *from, size_t bytes) {
    memmove(to, from, bytes);
    return cudaStreamSynchronize(NULL);
}

Status cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                           size_t bytes) {
    return cudaMemcpyAsync(to, from, bytes);
}

Status cudaMemcpy2DAsync(char *to, size_t to_pitch, const char *from, size_t from_pitch,
                         size_t width, size_t height) {
    for (size_t row = 0; row < height; row++) {
        memmove(to + row * to_pitch, from + row * from_pitch, width);
    }
    return SUCCESS;
}

Status cudaMemsetAsync(void *to, int value, size_t bytes) {
    memset(to, value, bytes);
    return SUCCESS;
}
