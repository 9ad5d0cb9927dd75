/* A simulated CUDA runtime with two devices. Preloaded, it lets the CUDA builds of torch and MXNet
 * run on a machine with no GPU. It shows logic, never real timing.
 *
 * Kernels compute nothing. A stream is the time at which its queue will be empty, and an event is
 * the time at which its stream reaches it, so nothing has to run in the background.
 *
 * tests/gpu_support.py compiles it, with CUDA_MAJOR set to the framework's CUDA version. Jobs call
 * the sim_* functions through tests/jobs/gpu/device.py. A function that doesn't read its last
 * arguments leaves them out of its signature, which the C calling convention allows.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define DEVICE_COUNT 2
#define DEVICE_BYTES ((size_t)8 << 30)

/* The values of cudaError_t. */
typedef enum {
    SUCCESS = 0,
    OUT_OF_MEMORY = 2,
    INVALID_DEVICE = 101,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_READY = 600,
    LAUNCH_FAILURE = 719,
    NOT_ALLOWED_IN_CAPTURE = 900,
    CAPTURED_EVENT = 907,
} Status;

/* `Counters` in tests/jobs/gpu/device.py explains these fields, and must keep their order. */
typedef struct {
    int contexts[DEVICE_COUNT];
    int waits[DEVICE_COUNT];
    int profiler_starts;
    int profiler_stops;
    int live_events;
    int event_calls;
    int event_calls_in_capture;
} Counters;

typedef struct Stream Stream;

#pragma GCC visibility push(hidden)

extern __thread int current_device;
extern Counters counters;

/* Holds the one lock, which guards all shared state, until the end of the block. */
#define LOCK_SCOPE __attribute__((cleanup(unlock), unused)) int lock_guard = lock()
int lock(void);
void unlock(int *guard);

/* Keeps an error for this thread's cudaGetLastError, and returns it. */
Status fail(Status error);

/* Creates the device's context, unless it has one. Call it with the lock held. */
void use_device(int device);

/* Adds work to a stream's queue, or to the graph that the stream is capturing. */
Status enqueue(Stream *handle, double seconds);

#pragma GCC visibility pop

Status cudaStreamSynchronize(Stream *handle);

/* Defines a function that has nothing to simulate. */
#define DO_NOTHING(name) Status name(void) { return SUCCESS; }
