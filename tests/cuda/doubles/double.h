/* What the doubles of the driver and of the math libraries share. */
#include <stddef.h>
#include <stdint.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_READY = 600 };
enum { CAPTURE_UNSUPPORTED = 900, CAPTURE_IMPLICIT = 906 };
enum { DEVICES = 2, MOST_RANGES = 8 };

typedef struct { uint64_t start, size; } Range;
typedef struct Stream Stream;
typedef struct { Stream *stream; long position; } Point;

#ifndef AS_STATUS
#define AS_STATUS(code) (code)
#endif

/* Every entry point starts with one of these. The lock is dropped when it returns. */
int double_enter(const char *name);
void double_leave(int *unused);
#define ENTER() \
    int entry_status __attribute__((cleanup(double_leave))) = double_enter(__func__); \
    if (entry_status) return AS_STATUS(entry_status)
#define ENTER_IN_CONTEXT() ENTER(); REQUIRE(double_device() >= 0, INVALID_CONTEXT, "no context is current")

/* A misuse is an error for the caller, and is also kept so that it fails the test even if that is swallowed. */
int double_violation(int code, const char *function, const char *problem);
#define REQUIRE(condition, code, problem) if (!(condition)) return double_violation(code, __func__, problem)

/* Calls that may block must not hold up Python's other threads. */
int double_has_gil(void);
#define MAY_BLOCK() REQUIRE(!double_has_gil(), INVALID_VALUE, "it may block, and the caller holds the GIL")

/* Allocations, queries and waits ruin a capture on any thread, unless the caller has relaxed its capture mode. */
int double_ruins_capture(void);
#define UNSAFE_IN_CAPTURE() REQUIRE(!double_ruins_capture(), CAPTURE_UNSUPPORTED, "it ruins a capture")

int double_device(void);
Point double_end_of(Stream *stream);
int double_has_passed(Point point);
int double_reachable(Range range, int device);
int double_enqueue(const char *name, Stream *stream, void (*run)(void *), const void *payload, size_t size,
                   const Range *ranges, int range_count);

/* For driver.c, memory.c and streams.c. */
void expose_device_memory(int device, int exposed);
int pending_work_touches(Range range);
int wait_for_device(const char *name, int device);
int wait_for_stream(const char *name, Stream *stream);
int captures_on(int device);
int context_device(void *context);
void *context_of(int device);
