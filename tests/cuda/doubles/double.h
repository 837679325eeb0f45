/* What the doubles of the driver and of the math libraries share. */
#include <stddef.h>
#include <stdint.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_READY = 600 };
enum { DEVICES = 2, MOST_RANGES = 8 };

typedef struct { uint64_t start, size; } Range;
typedef struct Stream Stream;

/* Every entry point starts with one of these. The lock is dropped when it returns. */
int double_enter(const char *name);
void double_leave(int *unused);
#define ENTER() \
    int entry_status __attribute__((cleanup(double_leave))) = double_enter(__func__); \
    if (entry_status) return entry_status
#define ENTER_IN_CONTEXT() ENTER(); REQUIRE(double_device() >= 0, INVALID_CONTEXT, "no context is current")

/* A misuse is an error for the caller, and is also kept so that it fails the test even if that is swallowed. */
int double_violation(int code, const char *function, const char *problem);
#define REQUIRE(condition, code, problem) if (!(condition)) return double_violation(code, __func__, problem)

int double_device(void);
int double_reachable(Range range, int device);
int double_enqueue(const char *name, Stream *stream, void (*run)(void *), const void *payload, size_t size,
                   const Range *ranges, int range_count);

/* For driver.c, memory.c and streams.c. */
void expose_device_memory(int device, int exposed);
int pending_work_touches(Range range);
