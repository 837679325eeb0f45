/* The libcuda double: entry points, failure injection, devices, contexts and modules. */
#define _GNU_SOURCE
#include "double.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

pthread_mutex_t double_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
long double_calls;
char double_violations[4096], double_failed_call[64];
int double_attributes[DEVICES][256];

/* The call that fails: the `countdown`th whose name starts with `fail_prefix`. */
char double_fail_prefix[64];
long double_fail_countdown;
int double_fail_code, double_fail_persists;

/* After an error of the kind that ruins a context, every later call fails with it. */
int double_sticky_error;

static int contexts[DEVICES], initialized, forked;
static int (*gil_is_held)(void);
static __thread int *context_stack[32], depth, capture_mode;

static void note_fork(void) {
    forked = 1;
    double_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

static int is_sticky(int code) { return code == 700 || code == 702 || code == 710 || (code >= 714 && code <= 719); }

static int is_cleanup(const char *name) {
    const char *words[] = {"Free", "Unmap", "Release", "Destroy", "Unregister", "Pop", "ErrorName", "CaptureMode"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (strstr(name, words[i])) return 1;
    return 0;
}

int double_enter(const char *name) {
    pthread_mutex_lock(&double_lock);
    double_calls++;
    if (!initialized || forked) return double_violation(3, name, "CUDA is not initialized in this process");
    if (double_sticky_error && !strstr(name, "Current") && strncmp(name, "double_", 7)) return double_sticky_error;
    if (double_fail_countdown <= 0) return 0;
    /* Nothing can make up for a failed clean-up, so those fail only when they are asked for by name. */
    int matches = double_fail_prefix[0] ? !strncmp(name, double_fail_prefix, strlen(double_fail_prefix)) : !is_cleanup(name);
    if (!matches || --double_fail_countdown) return 0;
    double_fail_countdown = double_fail_persists;
    snprintf(double_failed_call, sizeof double_failed_call, "%s", name);
    if (is_sticky(double_fail_code)) double_sticky_error = double_fail_code;
    return double_fail_code;
}

void double_leave(int *unused) { pthread_mutex_unlock(&double_lock); }

int double_violation(int code, const char *function, const char *problem) {
    size_t used = strlen(double_violations);
    snprintf(double_violations + used, sizeof double_violations - used, "%s: %s\n", function, problem);
    return code;
}

int double_device(void) { return depth ? context_stack[depth - 1] - contexts : -1; }
int double_has_gil(void) { return gil_is_held(); }
int double_ruins_capture(void) { return capture_mode != 2 && captures_on(-1); }
int double_context_depth(void) { return depth + capture_mode; }
int context_device(void *context) { return (int *)context - contexts; }
void *context_of(int device) { return contexts + device; }

int cuInit(unsigned flags) {
    if (initialized) return forked ? 3 : 0;
    initialized = 1;
    pthread_atfork(NULL, NULL, note_fork);
    gil_is_held = dlsym(RTLD_DEFAULT, "PyGILState_Check");
    for (int device = 0; device < DEVICES; device++) {
        int *attributes = double_attributes[device];
        attributes[1] = 1024;
        attributes[8] = 48 << 10;
        attributes[16] = 2;
        attributes[75] = 9;
        attributes[83] = 1;
        /* The second GPU has neither virtual memory calls nor concurrent managed access. */
        attributes[89] = attributes[102] = device == 0;
    }
    return 0;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    /* At these versions a function has another signature than the one written here. */
    static const struct { const char *name; int version; } changes[] = {
        {"cuCtxGetDevice", 13000}, {"cuCtxSynchronize", 13000}, {"cuStreamGetCtx", 12050},
        {"cuMemAdvise", 12020}, {"cuMemPrefetchAsync", 12020},
    };
    const char *hidden = getenv("DOUBLE_HIDES");
    Dl_info self;
    dladdr(cuInit, &self);
    *function = dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), strcmp(name, "cuGetProcAddress") ? name : "cuGetProcAddress_v2");
    for (size_t i = 0; i < sizeof changes / sizeof *changes; i++)
        if (!strcmp(name, changes[i].name) && version >= changes[i].version) *function = NULL;
    if (hidden && strstr(hidden, name)) *function = NULL;
    if (status) *status = !*function;
    return 0;
}

int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { ENTER(); *count = DEVICES; return 0; }

int cuGetErrorName(int code, const char **name) {
    *name = code == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : "CUDA_ERROR_FROM_THE_DOUBLE";
    return 0;
}

int cuDeviceGet(int *device, int ordinal) {
    ENTER();
    REQUIRE(ordinal >= 0 && ordinal < DEVICES, 101, "no such device");
    *device = ordinal;
    return 0;
}

int cuDeviceGetName(char *name, int length, int device) { ENTER(); snprintf(name, length, "Double %d", device); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { ENTER(); *value = double_attributes[device][which]; return 0; }
int cuDeviceCanAccessPeer(int *can, int device, int peer) { ENTER(); *can = device != peer; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { ENTER(); *context = contexts + device; return 0; }
int cuCtxGetCurrent(void **context) { ENTER(); *context = depth ? context_stack[depth - 1] : NULL; return 0; }
int cuCtxGetDevice(int *device) { ENTER_IN_CONTEXT(); *device = double_device(); return 0; }
int cuCtxPopCurrent(void **context) { ENTER_IN_CONTEXT(); *context = context_stack[--depth]; return 0; }

int cuCtxPushCurrent(int *context) {
    ENTER();
    REQUIRE(context >= contexts && context < contexts + DEVICES && depth < 32, INVALID_CONTEXT, "bad context");
    context_stack[depth++] = context;
    return 0;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return 0;
}

/* A module is a shared library that the NVRTC double compiled for the host. */
enum { MOST_PARAMETERS = 16, DEFAULT_SHARED = 48 << 10, MOST_SHARED = 227 << 10, MAX_DYNAMIC_SHARED = 8 };
typedef struct { void (*call)(void **parameters); size_t count, sizes[MOST_PARAMETERS]; } Compiled;
typedef struct { Compiled *compiled; unsigned *place; int device, shared; } Function;
typedef struct { Function *function; unsigned shape[6], offsets[MOST_PARAMETERS]; _Alignas(16) char values[4096]; } KernelLaunch;

void run_grid(void (*call)(void **), void **parameters, const unsigned *shape, unsigned *place);

int cuModuleLoadData(void **module, const char *path) {
    ENTER_IN_CONTEXT();
    REQUIRE((*module = dlopen(path, RTLD_NOW)), 200, dlerror());
    return wait_for_device(__func__, double_device());
}

int cuModuleGetFunction(Function **function, void *module, const char *name) {
    ENTER_IN_CONTEXT();
    char symbol[256];
    snprintf(symbol, sizeof symbol, "compiled_%s", name);
    if (!dlsym(module, symbol)) return 500;
    *function = malloc(sizeof **function);
    **function = (Function){dlsym(module, symbol), dlsym(module, "place"), double_device(), DEFAULT_SHARED};
    return 0;
}

int cuFuncGetParamInfo(Function *function, size_t index, size_t *offset, size_t *size) {
    ENTER();
    if (index >= function->compiled->count) return INVALID_VALUE;
    *size = function->compiled->sizes[index];
    return 0;
}

int cuFuncSetAttribute(Function *function, int attribute, int value) {
    ENTER();
    if (attribute != MAX_DYNAMIC_SHARED || value > MOST_SHARED) return INVALID_VALUE;
    function->shared = value;
    return 0;
}

static void run_kernel(void *payload) {
    KernelLaunch *launch = payload;
    void *parameters[MOST_PARAMETERS];
    for (size_t i = 0; i < launch->function->compiled->count; i++) parameters[i] = launch->values + launch->offsets[i];
    run_grid(launch->function->compiled->call, parameters, launch->shape, launch->function->place);
}

int cuLaunchKernel(Function *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, Stream *stream, void **parameters, void **extra) {
    ENTER_IN_CONTEXT();
    REQUIRE(function->device == double_device(), INVALID_HANDLE, "the function belongs to another context");
    if (!(gx && gy && gz && bx && by && bz) || bx * by * bz > 1024 || gy > 65535 || gz > 65535) return INVALID_VALUE;
    if (shared > function->shared) return INVALID_VALUE;
    KernelLaunch launch;
    Range ranges[MOST_RANGES];
    size_t used = 0;
    int count = 0;
    launch.function = function;
    memcpy(launch.shape, (unsigned[]){gx, gy, gz, bx, by, bz}, sizeof launch.shape);
    for (size_t i = 0; i < function->compiled->count; i++) {
        size_t size = function->compiled->sizes[i];
        memcpy(launch.values + used, parameters[i], size);
        Range range = {size == 8 ? *(uint64_t *)(launch.values + used) : 0, 1};
        if (range.start >> 32 && count < MOST_RANGES && double_reachable(range, double_device())) ranges[count++] = range;
        launch.offsets[i] = used;
        used += (size + 15) & ~15;
    }
    return double_enqueue(__func__, stream, run_kernel, &launch, offsetof(KernelLaunch, values) + used, ranges, count);
}
