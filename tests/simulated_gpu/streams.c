/* Streams, events and graphs. */
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#include "simulator.h"

typedef struct {
    unsigned long long id;
    double seconds; /* How long a launch of the graph takes. */
} Graph;

struct Stream {
    int device;
    double busy_until;
    Graph *capture;          /* The graph that it is capturing, if any. */
    double captured_seconds; /* Its position in that graph. */
    Stream *next;
};

typedef struct {
    int device;
    bool has_timing;
    bool is_recorded;
    Graph *capture; /* The graph that it was last recorded in, if any. */
    double time;    /* When its stream reaches it, or its position in that graph. */
} Event;

static Stream default_streams[DEVICE_COUNT] = {{.device = 0}, {.device = 1}};
static Stream *created_streams;
static int captures_under_way;
static bool events_fail;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static double later(double a, double b) { return a > b ? a : b; }

/* Blocks until `end`. Call it without the lock, so that other threads can go on. */
static Status sleep_until(double end) {
    for (double left; (left = end - now()) > 0;) {
        struct timespec pause = {(time_t)left, (left - (time_t)left) * 1e9};
        nanosleep(&pause, NULL);
    }
    return SUCCESS;
}

static void count_wait(int device) {
    use_device(device);
    counters.waits[device]++;
}

/* Streams */

/* The handles 0, cudaStreamLegacy and cudaStreamPerThread mean the device's default stream. */
static Stream *find_stream(Stream *handle) {
    return (uintptr_t)handle <= 2 ? &default_streams[current_device] : handle;
}

/* Where the stream's next piece of work begins: a time, or a position in the captured graph. */
static double queue_end(Stream *stream) {
    return stream->capture ? stream->captured_seconds : later(stream->busy_until, now());
}

static void extend_queue(Stream *stream, double end) {
    double *old_end = stream->capture ? &stream->captured_seconds : &stream->busy_until;
    *old_end = later(*old_end, end);
}

Status enqueue(Stream *handle, double seconds) {
    LOCK_SCOPE;
    Stream *stream = find_stream(handle);
    use_device(stream->device);
    extend_queue(stream, queue_end(stream) + seconds);
    return SUCCESS;
}

Status cudaStreamCreate(Stream **handle) {
    LOCK_SCOPE;
    use_device(current_device);
    *handle = malloc(sizeof(Stream));
    **handle = (Stream){.device = current_device, .next = created_streams};
    created_streams = *handle;
    return SUCCESS;
}

Status cudaStreamCreateWithFlags(Stream **handle) { return cudaStreamCreate(handle); }

Status cudaStreamCreateWithPriority(Stream **handle) { return cudaStreamCreate(handle); }

/* A destroyed stream stays on the list, because the device still has to finish its work. */
DO_NOTHING(cudaStreamDestroy)

Status cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -1;
    return SUCCESS;
}

Status cudaStreamQuery(Stream *handle) {
    LOCK_SCOPE;
    Stream *stream = find_stream(handle);
    if (stream->capture) return fail(NOT_ALLOWED_IN_CAPTURE);
    return stream->busy_until > now() ? NOT_READY : SUCCESS;
}

Status cudaStreamSynchronize(Stream *handle) {
    double end;
    {
        LOCK_SCOPE;
        Stream *stream = find_stream(handle);
        count_wait(stream->device);
        if (stream->capture) return fail(NOT_ALLOWED_IN_CAPTURE);
        end = stream->busy_until;
    }
    return sleep_until(end);
}

Status cudaDeviceSynchronize(void) {
    double end;
    {
        LOCK_SCOPE;
        count_wait(current_device);
        end = default_streams[current_device].busy_until;
        for (Stream *stream = created_streams; stream; stream = stream->next) {
            if (stream->device != current_device) continue;
            if (stream->capture) return fail(NOT_ALLOWED_IN_CAPTURE);
            end = later(end, stream->busy_until);
        }
    }
    return sleep_until(end);
}

/* Events */

void sim_fail_events(bool on) {
    LOCK_SCOPE;
    events_fail = on;
}

/* Counts a call that records or reads an event, and tells whether it may go on. */
static bool begin_event_call(void) {
    counters.event_calls++;
    if (captures_under_way) counters.event_calls_in_capture++;
    return !events_fail;
}

Status cudaEventCreateWithFlags(Event **event, unsigned flags) {
    enum { DISABLE_TIMING = 2 };
    LOCK_SCOPE;
    if (events_fail) return fail(LAUNCH_FAILURE);
    use_device(current_device);
    counters.live_events++;
    *event = malloc(sizeof(Event));
    **event = (Event){.device = current_device, .has_timing = !(flags & DISABLE_TIMING)};
    return SUCCESS;
}

Status cudaEventCreate(Event **event) { return cudaEventCreateWithFlags(event, 0); }

Status cudaEventDestroy(Event *event) {
    LOCK_SCOPE;
    counters.live_events--;
    free(event);
    return SUCCESS;
}

Status cudaEventRecord(Event *event, Stream *handle) {
    LOCK_SCOPE;
    if (!begin_event_call()) return fail(LAUNCH_FAILURE);
    Stream *stream = find_stream(handle);
    if (stream->device != event->device) return fail(INVALID_HANDLE);
    event->is_recorded = true;
    event->capture = stream->capture;
    event->time = queue_end(stream);
    return SUCCESS;
}

Status cudaEventRecordWithFlags(Event *event, Stream *handle) {
    return cudaEventRecord(event, handle);
}

Status cudaEventQuery(Event *event) {
    LOCK_SCOPE;
    if (!begin_event_call()) return fail(LAUNCH_FAILURE);
    if (event->capture) return fail(CAPTURED_EVENT);
    return event->time > now() ? NOT_READY : SUCCESS;
}

Status cudaEventSynchronize(Event *event) {
    double end;
    {
        LOCK_SCOPE;
        if (!begin_event_call()) return fail(LAUNCH_FAILURE);
        if (event->capture) return fail(CAPTURED_EVENT);
        count_wait(event->device);
        end = event->time;
    }
    return sleep_until(end);
}

Status cudaEventElapsedTime(float *ms, Event *start, Event *end) {
    LOCK_SCOPE;
    if (!begin_event_call()) return fail(LAUNCH_FAILURE);
    if (start->capture || end->capture) return fail(CAPTURED_EVENT);
    if (!start->is_recorded || !end->is_recorded) return fail(INVALID_HANDLE);
    if (!start->has_timing || !end->has_timing) return fail(INVALID_HANDLE);
    if (start->device != end->device) return fail(INVALID_HANDLE);
    if (later(start->time, end->time) > now()) return NOT_READY;
    /* A fault to plant, also in a program that a job starts: a clock that runs at this rate. */
    const char *rate = getenv("SIMULATED_GPU_EVENT_CLOCK_RATE");
    *ms = (end->time - start->time) * 1e3 * (rate ? atof(rate) : 1);
    return SUCCESS;
}

static bool is_being_captured(Graph *graph) {
    for (Stream *stream = created_streams; stream; stream = stream->next) {
        if (stream->capture == graph) return true;
    }
    return false;
}

Status cudaStreamWaitEvent(Stream *handle, Event *event) {
    LOCK_SCOPE;
    Stream *stream = find_stream(handle);
    if (event->capture && !stream->capture) { /* The stream joins the event's capture. */
        if (stream == &default_streams[stream->device]) return fail(NOT_ALLOWED_IN_CAPTURE);
        if (!is_being_captured(event->capture)) return fail(CAPTURED_EVENT);
        stream->capture = event->capture;
        stream->captured_seconds = 0;
    }
    if (event->capture == stream->capture) extend_queue(stream, event->time);
    return SUCCESS;
}

/* Graphs. They are never freed, so an event or an executable graph can just point to one. */

Status cudaStreamBeginCapture(Stream *handle) {
    static unsigned long long last_id;
    LOCK_SCOPE;
    Stream *stream = find_stream(handle);
    if (stream == &default_streams[stream->device]) return fail(NOT_ALLOWED_IN_CAPTURE);
    if (stream->capture) return fail(ILLEGAL_STATE);
    stream->capture = malloc(sizeof(Graph));
    *stream->capture = (Graph){.id = ++last_id};
    stream->captured_seconds = 0;
    captures_under_way++;
    return SUCCESS;
}

Status cudaStreamEndCapture(Stream *handle, Graph **graph) {
    LOCK_SCOPE;
    Stream *origin = find_stream(handle);
    if (!origin->capture) return fail(ILLEGAL_STATE);
    *graph = origin->capture;
    (*graph)->seconds = origin->captured_seconds;
    for (Stream *stream = created_streams; stream; stream = stream->next) {
        if (stream->capture == *graph) stream->capture = NULL;
    }
    captures_under_way--;
    return SUCCESS;
}

Status cudaStreamGetCaptureInfo(Stream *handle, int *status, unsigned long long *id,
                                Graph **graph) {
    LOCK_SCOPE;
    Graph *capture = find_stream(handle)->capture;
    *status = capture != NULL;
    if (id) *id = capture ? capture->id : 0;
    if (graph) *graph = capture;
    return SUCCESS;
}

Status cudaStreamIsCapturing(Stream *handle, int *status) {
    return cudaStreamGetCaptureInfo(handle, status, NULL, NULL);
}

Status cudaGraphGetNodes(Graph *graph, void *nodes, size_t *count) {
    *count = 1; /* torch warns about a graph with none. */
    return SUCCESS;
}

Status cudaGraphInstantiateWithFlags(Graph **executable, Graph *graph) {
    *executable = graph;
    return SUCCESS;
}

Status cudaGraphLaunch(Graph *graph, Stream *handle) { return enqueue(handle, graph->seconds); }

DO_NOTHING(cudaGraphDestroy)
DO_NOTHING(cudaGraphExecDestroy)
DO_NOTHING(cudaThreadExchangeStreamCaptureMode)
