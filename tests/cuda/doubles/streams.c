/* The libcuda double: streams and events. Work runs only when it is stepped or waited for. */
#include "double.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct Point { Stream *stream; long position; } Point;
typedef struct { int count; Point *points; } Moment;

typedef struct Work {
    struct Work *next;
    void (*run)(void *);
    Moment after;
    Range ranges[MOST_RANGES];
    int range_count;
    _Alignas(16) char payload[];
} Work;

struct Stream {
    Stream *next;
    Work *first, *last;
    long id, queued, done;
    int device, destroyed, held, capturing;
};

typedef struct { Moment moment; int device, timing, destroyed; long time; } Event;

extern pthread_mutex_t double_lock;
void *context_of(int device);

static Stream legacy[DEVICES] = {{legacy + 1, .id = 1, .device = 0}, {NULL, .id = 2, .device = 1}};
static Stream *streams = legacy;
static long last_id = DEVICES, clock_ticks;
long double_waits; /* how often the host has blocked on unfinished work */

static Stream *resolve(Stream *handle) { return (uintptr_t)handle <= 2 ? legacy + (double_device() > 0) : handle; }

static int has_passed(Moment moment) {
    for (int i = 0; i < moment.count; i++)
        if (moment.points[i].stream->done < moment.points[i].position) return 0;
    return 1;
}

static Moment copy_of(Point *points, int count) {
    return (Moment){count, memcpy(malloc((count + 1) * sizeof *points), points, count * sizeof *points)};
}

static int run_one(Stream *stream) {
    Work *work = stream->first;
    if (!work || stream->held || !has_passed(work->after)) return 0;
    if (work->run) {
        expose_device_memory(stream->device, 1);
        work->run(work->payload);
        expose_device_memory(-1, 0);
    }
    stream->first = work->next;
    stream->done++;
    clock_ticks++;
    free(work->after.points);
    free(work);
    return 1;
}

static void run_until(Moment given) {
    Moment moment = copy_of(given.points, given.count);
    for (Point *point = moment.points; point < moment.points + moment.count; point++)
        while (point->stream->done < point->position) {
            if (point->stream->held) {
                pthread_mutex_unlock(&double_lock);
                usleep(200);
                pthread_mutex_lock(&double_lock);
            } else if (!run_one(point->stream))
                run_until(point->stream->first->after);
        }
    free(moment.points);
}

static int wait_for(Moment moment) {
    double_waits += !has_passed(moment);
    run_until(moment);
    return 0;
}

static Moment whole_device(int device) {
    Moment moment = {0, NULL};
    for (Stream *stream = streams; stream; stream = stream->next)
        if ((device < 0 || stream->device == device) && stream->first) {
            moment.points = realloc(moment.points, ++moment.count * sizeof(Point));
            moment.points[moment.count - 1] = (Point){stream, stream->queued};
        }
    return moment;
}

int pending_work_touches(Range range) {
    for (Stream *stream = streams; stream; stream = stream->next)
        for (Work *work = stream->first; work; work = work->next)
            for (Range *used = work->ranges; used < work->ranges + work->range_count; used++)
                if (used->start < range.start + range.size && range.start < used->start + used->size) return 1;
    return 0;
}

int double_enqueue(const char *name, Stream *handle, void (*run)(void *), const void *payload, size_t size,
                   const Range *ranges, int range_count) {
    Stream *stream = resolve(handle);
    if (stream->destroyed || stream->device != double_device() || stream->capturing)
        return double_violation(INVALID_HANDLE, name, "the stream is destroyed, capturing, or of another context");
    Work *work = calloc(1, sizeof *work + size);
    work->run = run;
    work->range_count = range_count;
    if (size) memcpy(work->payload, payload, size);
    if (range_count) memcpy(work->ranges, ranges, range_count * sizeof *ranges);
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    stream->queued++;
    return 0;
}

/* For tests. */
int double_step(Stream *stream) { ENTER(); while (run_one(resolve(stream))) {} return 0; }
int double_hold(Stream *stream, int held) { ENTER(); stream->held = held; return 0; }
int double_capture(Stream *stream, int capturing) { ENTER(); stream->capturing = capturing; return 0; }

int cuStreamCreate(Stream **created, unsigned flags) {
    ENTER_IN_CONTEXT();
    *created = malloc(sizeof **created);
    **created = (Stream){streams, .id = ++last_id, .device = double_device()};
    streams = *created;
    return 0;
}

int cuStreamDestroy(Stream *stream) { ENTER(); REQUIRE(!stream->destroyed++, INVALID_HANDLE, "destroyed twice"); return 0; }
int cuStreamIsCapturing(Stream *stream, int *status) { ENTER(); *status = resolve(stream)->capturing; return 0; }
int cuStreamGetCtx(Stream *stream, void **context) { ENTER(); *context = context_of(resolve(stream)->device); return 0; }
int cuStreamSynchronize(Stream *handle) { ENTER(); return wait_for((Moment){1, &(Point){resolve(handle), resolve(handle)->queued}}); }

int cuCtxSynchronize(void) {
    ENTER_IN_CONTEXT();
    Moment moment = whole_device(double_device());
    wait_for(moment);
    free(moment.points);
    return 0;
}

int cuStreamGetId(Stream *handle, uint64_t *id) {
    ENTER();
    REQUIRE(!resolve(handle)->capturing && !resolve(handle)->destroyed, 900, "the stream is capturing or destroyed");
    *id = resolve(handle)->id;
    return 0;
}

int cuStreamWaitEvent(Stream *handle, Event *event, unsigned flags) {
    ENTER_IN_CONTEXT();
    int status = double_enqueue(__func__, handle, NULL, NULL, 0, NULL, 0);
    if (!status) resolve(handle)->last->after = copy_of(event->moment.points, event->moment.count);
    return status;
}

int cuEventCreate(Event **event, unsigned flags) {
    ENTER_IN_CONTEXT();
    *event = malloc(sizeof **event);
    **event = (Event){.device = double_device(), .timing = !(flags & 2)};
    return 0;
}

static void stamp(void *payload) { (*(Event **)payload)->time = clock_ticks; }

int cuEventRecord(Event *event, Stream *handle) {
    ENTER_IN_CONTEXT();
    Stream *stream = resolve(handle);
    REQUIRE(event->device == stream->device && !event->destroyed, INVALID_HANDLE, "the event is of another context");
    int status = double_enqueue(__func__, handle, event->timing ? stamp : NULL, &event, sizeof event, NULL, 0);
    free(event->moment.points);
    event->moment = copy_of(&(Point){stream, stream->queued}, 1);
    return status;
}

int cuCtxRecordEvent(void *context, Event *event) {
    ENTER();
    REQUIRE(context == context_of(event->device), INVALID_HANDLE, "the event is of another context");
    free(event->moment.points);
    event->moment = whole_device(event->device);
    return 0;
}

int cuEventDestroy(Event *event) { ENTER(); REQUIRE(!event->destroyed++, INVALID_HANDLE, "destroyed twice"); return 0; }
int cuEventQuery(Event *event) { ENTER(); return has_passed(event->moment) ? 0 : NOT_READY; }
int cuEventSynchronize(Event *event) { ENTER(); return wait_for(event->moment); }

int cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    ENTER();
    REQUIRE(start->timing && end->timing, INVALID_HANDLE, "timing is disabled");
    *milliseconds = end->time - start->time;
    return has_passed(start->moment) && has_passed(end->moment) ? 0 : NOT_READY;
}
