/* Devices, contexts, errors, the profiler and the counters. */
#include <pthread.h>
#include <string.h>

#include "simulator.h"

__thread int current_device;
Counters counters;

static __thread Status last_error;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

int lock(void) { return pthread_mutex_lock(&mutex); }

void unlock(int *guard) { pthread_mutex_unlock(&mutex); }

static void before_fork(void) { lock(); }

static void after_fork(void) { unlock(NULL); }

/* A child must not inherit the lock from a thread that it doesn't have. */
__attribute__((constructor)) static void handle_forks(void) {
    pthread_atfork(before_fork, after_fork, after_fork);
}

void sim_read_counters(Counters *copy) {
    LOCK_SCOPE;
    *copy = counters;
}

/* Errors */

Status fail(Status error) { return last_error = error; }

Status cudaPeekAtLastError(void) { return last_error; }

Status cudaGetLastError(void) {
    Status error = last_error;
    last_error = SUCCESS;
    return error;
}

/* Devices and contexts */

void use_device(int device) { counters.contexts[device] = 1; }

static bool exists(int device) { return device >= 0 && device < DEVICE_COUNT; }

Status cudaGetDeviceCount(int *count) {
    *count = DEVICE_COUNT;
    return SUCCESS;
}

Status cuDeviceGetCount(int *count) { return cudaGetDeviceCount(count); }

Status cudaGetDevice(int *device) {
    *device = current_device;
    return SUCCESS;
}

Status cudaSetDevice(int device) {
    if (!exists(device)) return fail(INVALID_DEVICE);
    LOCK_SCOPE;
    current_device = device;
    if (CUDA_MAJOR >= 12) use_device(device); /* Before 12, the first real use created it. */
    return SUCCESS;
}

Status cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    if (!exists(device)) return INVALID_DEVICE;
    LOCK_SCOPE;
    *flags = 0;
    *is_active = counters.contexts[device];
    return SUCCESS;
}

Status cuCtxGetCurrent(void **context) {
    LOCK_SCOPE;
    int *has_context = &counters.contexts[current_device];
    *context = *has_context ? has_context : NULL;
    return SUCCESS;
}

Status cudaDriverGetVersion(int *version) {
    *version = 13000;
    return SUCCESS;
}

Status cuDriverGetVersion(int *version) { return cudaDriverGetVersion(version); }

Status cuDeviceGetName(char *name) {
    strcpy(name, "Simulated GPU");
    return SUCCESS;
}

Status cudaDeviceCanAccessPeer(int *can_access) {
    *can_access = false;
    return SUCCESS;
}

Status cudaDeviceGetAttribute(int *value) {
    *value = 1024; /* The frameworks only ask for limits, and any generous one will do. */
    return SUCCESS;
}

/* Fills in the fields of cudaDeviceProp that the frameworks need, by their offsets. */
Status cudaGetDeviceProperties(char *properties) {
    const bool is_11 = CUDA_MAJOR == 11;
#define FIELD(type, offset) (*(type *)(properties + (offset)))
    memset(properties, 0, is_11 ? 728 : 1008);
    cuDeviceGetName(properties);
    FIELD(size_t, 288) = DEVICE_BYTES; /* totalGlobalMem */
    FIELD(size_t, 296) = 48 << 10;     /* sharedMemPerBlock */
    FIELD(int, 308) = 32;              /* warpSize */
    FIELD(int, 320) = 1024;            /* maxThreadsPerBlock */
    for (int axis = 0; axis < 3; axis++) {
        FIELD(int, 324 + 4 * axis) = 1024;    /* maxThreadsDim */
        FIELD(int, 336 + 4 * axis) = 1 << 30; /* maxGridSize */
    }
    FIELD(int, 360) = 9;                /* major */
    FIELD(int, is_11 ? 388 : 384) = 4;  /* multiProcessorCount */
    if (!is_11) FIELD(int, 604) = 2048; /* maxThreadsPerMultiProcessor */
#undef FIELD
    return SUCCESS;
}

DO_NOTHING(cuInit)

/* The profiler */

Status cudaProfilerStart(void) {
    LOCK_SCOPE;
    use_device(current_device);
    counters.profiler_starts++;
    return SUCCESS;
}

Status cudaProfilerStop(void) {
    LOCK_SCOPE;
    use_device(current_device);
    counters.profiler_stops++;
    return SUCCESS;
}

Status cuProfilerStart(void) { return cudaProfilerStart(); }

Status cuProfilerStop(void) { return cudaProfilerStop(); }
