/* The libcuda double: streams and events. Work runs only when it is stepped or waited for. */
#include "double.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NON_BLOCKING = 1, PATIENCE = 15000 /* naps, after which a wait for a held stream counts as a stall */ };

typedef struct { int count; Point *points; } Moment;

typedef struct Work {
    struct Work *next;
    void (*run)(void *);
    Moment after;
    Range ranges[MOST_RANGES];
    int range_count, is_gate;
    _Alignas(16) char payload[];
} Work;

struct Stream {
    Stream *next_busy;
    Work *first, *last;
    long id, queued, done;
    int device, flags, destroyed, held, capturing;
};

typedef struct { Moment moment; int device, timing, destroyed; long time; } Event;

extern pthread_mutex_t double_lock;

static Stream legacy[DEVICES] = {{.id = 1, .device = 0}, {.id = 2, .device = 1}};
static __thread Stream *per_thread[DEVICES];
static Stream *busy; /* the streams that have unfinished work */
static long last_id = DEVICES, clock_ticks;
static int captures[DEVICES], blocking_captures[DEVICES];
long double_waits; /* how often the host has blocked on unfinished work */
long double_skips_work; /* for timing the host alone */

static Stream *new_stream(int device, int flags) {
    Stream *stream = malloc(sizeof *stream);
    *stream = (Stream){.id = ++last_id, .device = device, .flags = flags};
    return stream;
}

static Stream *resolve(Stream *handle) {
    int device = double_device() > 0;
    if ((uintptr_t)handle == 2) return per_thread[device] ? per_thread[device] : (per_thread[device] = new_stream(device, 0));
    return (uintptr_t)handle < 2 ? legacy + device : handle;
}

#define RESOLVE(stream) \
    stream = resolve(stream); \
    REQUIRE(!stream->destroyed, INVALID_HANDLE, "the stream is destroyed")

static int is_legacy(Stream *stream) { return stream == legacy + stream->device; }
static int is_capturing(Stream *stream) { return is_legacy(stream) ? blocking_captures[stream->device] : stream->capturing; }
int captures_on(int device) { return device < 0 ? captures[0] + captures[1] : captures[device]; }
Point double_end_of(Stream *stream) { stream = resolve(stream); return (Point){stream, stream->queued}; }
int double_has_passed(Point point) { return !point.stream || point.stream->done >= point.position; }

static int has_passed(Moment moment) {
    for (int i = 0; i < moment.count; i++)
        if (!double_has_passed(moment.points[i])) return 0;
    return 1;
}

static void add_point(Moment *moment, Point point) {
    moment->points = realloc(moment->points, ++moment->count * sizeof point);
    moment->points[moment->count - 1] = point;
}

static Moment joined(Moment moment, Moment other) {
    for (int i = 0; i < other.count; i++) add_point(&moment, other.points[i]);
    return moment;
}

static Moment whole_device(int device) {
    Moment moment = {0};
    for (Stream *stream = busy; stream; stream = stream->next_busy)
        if (device < 0 || stream->device == device) add_point(&moment, double_end_of(stream));
    return moment;
}

/* The legacy stream and the blocking streams of its device wait for each other. */
static Moment implied_order(Stream *stream) {
    Moment moment = {0};
    for (Stream *other = stream->flags & NON_BLOCKING ? NULL : busy; other; other = other->next_busy)
        if (other->device == stream->device && !(other->flags & NON_BLOCKING) && is_legacy(other) != is_legacy(stream))
            add_point(&moment, double_end_of(other));
    return moment;
}

static int is_held(Stream *stream) { return stream->held && stream->first->is_gate; }

static int run_one(Stream *stream) {
    Work *work = stream->first;
    if (!work || is_held(stream) || !has_passed(work->after)) return 0;
    if (work->run && !double_skips_work) {
        expose_device_memory(stream->device, 1);
        work->run(work->payload);
        expose_device_memory(-1, 0);
    }
    if (!(stream->first = work->next)) {
        Stream **link = &busy;
        while (*link != stream) link = &(*link)->next_busy;
        *link = stream->next_busy;
    }
    stream->done++;
    clock_ticks++;
    free(work->after.points);
    free(work);
    return 1;
}

/* Takes the moment over. Returns 0 if a held stream was not let go in time. */
static int run_until(Moment moment) {
    int naps = 0;
    for (Point *point = moment.points; point < moment.points + moment.count; point++)
        while (!double_has_passed(*point) && naps < PATIENCE) {
            if (is_held(point->stream)) {
                pthread_mutex_unlock(&double_lock);
                usleep(200);
                pthread_mutex_lock(&double_lock);
                naps++;
            } else if (!run_one(point->stream) && !run_until(joined((Moment){0}, point->stream->first->after)))
                naps = PATIENCE;
        }
    free(moment.points);
    return naps < PATIENCE;
}

static int wait_for(const char *name, Moment moment) {
    const char *problem = double_has_gil() ? "it waits, and the caller holds the GIL" : double_ruins_capture() ? "it ruins a capture" : NULL;
    if (problem) double_violation(0, name, problem);
    double_waits += !has_passed(moment);
    return run_until(moment) ? 0 : double_violation(999, name, "it stalled behind a held stream");
}

int wait_for_device(const char *name, int device) { return wait_for(name, whole_device(device)); }

int wait_for_stream(const char *name, Stream *stream) {
    Moment moment = implied_order(resolve(stream));
    add_point(&moment, double_end_of(stream));
    return wait_for(name, moment);
}

int pending_work_touches(Range range) {
    for (Stream *stream = busy; stream; stream = stream->next_busy)
        for (Work *work = stream->first; work; work = work->next)
            for (Range *used = work->ranges; used < work->ranges + work->range_count; used++)
                if (used->start < range.start + range.size && range.start < used->start + used->size) return 1;
    return 0;
}

static Work *append(Stream *stream, size_t size) {
    Work *work = malloc(sizeof *work + size);
    work->next = NULL;
    work->run = NULL;
    work->after = implied_order(stream);
    work->range_count = work->is_gate = 0;
    if (!stream->first) {
        stream->next_busy = busy;
        busy = stream;
    }
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->queued++;
    return stream->last = work;
}

static int check_usable(const char *name, Stream *stream) {
    if (!stream->destroyed && stream->device == double_device() && !is_capturing(stream)) return 0;
    return double_violation(INVALID_HANDLE, name, "the stream is destroyed, capturing, or of another context");
}

int double_enqueue(const char *name, Stream *stream, void (*run)(void *), const void *payload, size_t size,
                   const Range *ranges, int range_count) {
    if (check_usable(name, stream = resolve(stream))) return INVALID_HANDLE;
    /* With enough work queued, any launch blocks. */
    if (double_has_gil()) return double_violation(INVALID_VALUE, name, "it may block, and the caller holds the GIL");
    Work *work = append(stream, size);
    work->run = run;
    work->range_count = range_count;
    if (size) memcpy(work->payload, payload, size);
    if (range_count) memcpy(work->ranges, ranges, range_count * sizeof *ranges);
    return 0;
}

/* For tests. */
int double_step(Stream *stream) { ENTER(); while (run_one(resolve(stream))) {} return 0; }

int double_hold(Stream *stream, int held) {
    ENTER();
    RESOLVE(stream);
    if (held) {
        for (Work *work = stream->first; work; work = work->next) work->is_gate = 0;
        append(stream, 0)->is_gate = 1;
    }
    stream->held = held;
    return 0;
}

int double_capture(Stream *stream, int capturing) {
    ENTER();
    captures[stream->device] += capturing - stream->capturing;
    blocking_captures[stream->device] += stream->flags & NON_BLOCKING ? 0 : capturing - stream->capturing;
    stream->capturing = capturing;
    return 0;
}

int cuStreamCreate(Stream **created, unsigned flags) { ENTER_IN_CONTEXT(); *created = new_stream(double_device(), flags); return 0; }
int cuStreamDestroy(Stream *stream) { ENTER(); RESOLVE(stream); stream->destroyed = 1; return 0; }
int cuStreamGetCtx(Stream *stream, void **context) { ENTER(); RESOLVE(stream); *context = context_of(stream->device); return 0; }
int cuStreamGetFlags(Stream *stream, unsigned *flags) { ENTER(); RESOLVE(stream); *flags = stream->flags; return 0; }
int cuStreamSynchronize(Stream *stream) { ENTER(); RESOLVE(stream); return wait_for_stream(__func__, stream); }

int cuStreamIsCapturing(Stream *stream, int *status) {
    ENTER();
    RESOLVE(stream);
    *status = stream->capturing;
    return is_legacy(stream) && is_capturing(stream) ? CAPTURE_IMPLICIT : 0;
}

int cuStreamQuery(Stream *stream) {
    ENTER();
    RESOLVE(stream);
    UNSAFE_IN_CAPTURE();
    REQUIRE(!is_capturing(stream), CAPTURE_UNSUPPORTED, "the stream is capturing");
    return stream->first ? NOT_READY : 0;
}

int cuStreamGetId(Stream *stream, uint64_t *id) {
    ENTER();
    RESOLVE(stream);
    REQUIRE(!is_capturing(stream), CAPTURE_UNSUPPORTED, "the stream is capturing");
    *id = stream->id;
    return 0;
}

int cuCtxSynchronize(void) {
    ENTER_IN_CONTEXT();
    REQUIRE(!captures_on(double_device()), CAPTURE_UNSUPPORTED, "it ruins a capture");
    return wait_for_device(__func__, double_device());
}

int cuStreamWaitEvent(Stream *stream, Event *event, unsigned flags) {
    ENTER_IN_CONTEXT();
    if (check_usable(__func__, stream = resolve(stream))) return INVALID_HANDLE;
    if (!has_passed(event->moment)) {
        Work *work = append(stream, 0);
        work->after = joined(work->after, event->moment);
    }
    return 0;
}

typedef struct { void (*function)(void *); void *argument; } HostCall;

static void run_host_call(void *payload) {
    expose_device_memory(-1, 0);
    ((HostCall *)payload)->function(((HostCall *)payload)->argument);
}

int cuLaunchHostFunc(Stream *stream, void (*function)(void *), void *argument) {
    ENTER_IN_CONTEXT();
    return double_enqueue(__func__, stream, run_host_call, &(HostCall){function, argument}, sizeof(HostCall), NULL, 0);
}

int cuEventCreate(Event **event, unsigned flags) {
    ENTER_IN_CONTEXT();
    *event = malloc(sizeof **event);
    **event = (Event){.device = double_device(), .timing = !(flags & 2)};
    return 0;
}

static void stamp(void *payload) { (*(Event **)payload)->time = clock_ticks; }

int cuEventRecord(Event *event, Stream *stream) {
    ENTER_IN_CONTEXT();
    if (check_usable(__func__, stream = resolve(stream))) return INVALID_HANDLE;
    REQUIRE(event->device == stream->device && !event->destroyed, INVALID_HANDLE, "the event is of another context");
    if (event->timing) double_enqueue(__func__, stream, stamp, &event, sizeof event, NULL, 0);
    free(event->moment.points);
    event->moment = implied_order(stream);
    add_point(&event->moment, double_end_of(stream));
    return 0;
}

int cuCtxRecordEvent(void *context, Event *event) {
    ENTER();
    REQUIRE(context == context_of(event->device), INVALID_HANDLE, "the event is of another context");
    REQUIRE(!captures_on(event->device), CAPTURE_UNSUPPORTED, "it ruins a capture");
    free(event->moment.points);
    event->moment = whole_device(event->device);
    return 0;
}

int cuEventDestroy(Event *event) { ENTER(); REQUIRE(!event->destroyed++, INVALID_HANDLE, "destroyed twice"); return 0; }
int cuEventQuery(Event *event) { ENTER(); UNSAFE_IN_CAPTURE(); return has_passed(event->moment) ? 0 : NOT_READY; }
int cuEventSynchronize(Event *event) { ENTER(); return wait_for(__func__, joined((Moment){0}, event->moment)); }

int cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    ENTER();
    REQUIRE(start->timing && end->timing, INVALID_HANDLE, "timing is disabled");
    *milliseconds = end->time - start->time;
    return has_passed(start->moment) && has_passed(end->moment) ? 0 : NOT_READY;
}
