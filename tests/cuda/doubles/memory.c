/* The libcuda double: memory and copies. Device addresses fault, except while queued work runs. */
#define _GNU_SOURCE
#include "double.h"
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum Kind { DEVICE, PINNED, MANAGED, REGISTERED, RESERVED, MAPPED, HANDLE };
enum { GRANULE = 2 << 20, CAPACITY = 1 << 30, MOST_BLOCKS = 4096 };

typedef struct { Range range; enum Kind kind; int device; unsigned accessible; /* a bit for each device */ } Block;

static Block blocks[MOST_BLOCKS];
int double_block_count;
static uint64_t last_handle;

static Block *block_at(uint64_t address, unsigned kinds) {
    for (Block *block = blocks; block < blocks + double_block_count; block++)
        if (kinds >> block->kind & 1 && address - block->range.start < block->range.size) return block;
    return NULL;
}

static Block *memory_at(uint64_t address) { return block_at(address, ~(1u << RESERVED | 1u << HANDLE)); }
static int on_device(const Block *block) { return block->kind == DEVICE || block->kind == MAPPED; }
static int on_host(const Block *block) { return block->kind == PINNED || block->kind == REGISTERED; }

static void add(enum Kind kind, uint64_t start, uint64_t size, int device) {
    if (double_block_count == MOST_BLOCKS) abort();
    blocks[double_block_count++] = (Block){{start, size}, kind, device, kind == MAPPED ? 0 : kind == DEVICE ? 1u << device : ~0u};
}

static uint64_t free_bytes(int device) {
    uint64_t used = 0;
    for (Block *block = blocks; block < blocks + double_block_count; block++)
        if (on_device(block) && block->device == device) used += block->range.size;
    return CAPACITY - used;
}

static uint64_t fresh_pages(uint64_t at, uint64_t size, int protection) {
    char *pages = mmap((void *)at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
    memset(pages, 0xFF, size < 1 << 18 ? size : 1 << 18); /* New memory is not zero. */
    mprotect(pages, size, protection);
    return (uint64_t)pages;
}

/* With device -1, any GPU's memory will do. Only neighbouring mappings join up: two slabs do not. */
int double_reachable(Range range, int device) {
    for (uint64_t at = range.start; at < range.start + range.size;) {
        Block *block = memory_at(at);
        if (!block || !block->accessible || (device >= 0 && !(block->accessible >> device & 1))) return 0;
        if (at != range.start && block->kind != MAPPED) return 0;
        at = block->range.start + block->range.size;
    }
    return 1;
}

void expose_device_memory(int device, int exposed) {
    for (Block *block = blocks; block < blocks + double_block_count; block++)
        if (on_device(block) && (device < 0 ? block->accessible : block->accessible >> device & 1))
            mprotect((void *)block->range.start, block->range.size, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

static int allocate(enum Kind kind, uint64_t *address, size_t size) {
    REQUIRE(size, INVALID_VALUE, "size 0");
    MAY_BLOCK();
    UNSAFE_IN_CAPTURE();
    if (size > (kind == DEVICE ? free_bytes(double_device()) : 4ull * CAPACITY)) return OUT_OF_MEMORY;
    *address = fresh_pages(0, size, kind == DEVICE ? PROT_NONE : PROT_READ | PROT_WRITE);
    add(kind, *address, size, double_device());
    return 0;
}

static int release(const char *name, unsigned kinds, uint64_t address, uint64_t size) {
    Block *block = block_at(address, kinds);
    if (!block || block->range.start != address || (size && size != block->range.size))
        return double_violation(INVALID_VALUE, name, "not a whole live allocation");
    if (block->kind != HANDLE && pending_work_touches(block->range))
        return double_violation(INVALID_VALUE, name, "queued work still uses it");
    if (block->kind != HANDLE && block->kind != RESERVED) {
        int status = wait_for_device(name, block->device);
        if (status) return status;
        block = block_at(address, kinds); /* Other threads may have moved it. */
    }
    if (block->kind == MAPPED)
        mmap((void *)address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    else if (block->kind != REGISTERED && block->kind != HANDLE)
        munmap((void *)address, block->range.size);
    *block = blocks[--double_block_count];
    return 0;
}

int cuMemGetInfo(size_t *free, size_t *total) { ENTER_IN_CONTEXT(); *free = free_bytes(double_device()); *total = CAPACITY; return 0; }
int cuMemAlloc(uint64_t *address, size_t size) { ENTER_IN_CONTEXT(); return allocate(DEVICE, address, size); }
int cuMemHostAlloc(uint64_t *address, size_t size, unsigned flags) { ENTER_IN_CONTEXT(); return allocate(PINNED, address, size); }
int cuMemAllocManaged(uint64_t *address, size_t size, unsigned flags) { ENTER_IN_CONTEXT(); return allocate(MANAGED, address, size); }
int cuMemFree(uint64_t address) { ENTER_IN_CONTEXT(); return release(__func__, 1 << DEVICE | 1 << MANAGED, address, 0); }
int cuMemFreeHost(uint64_t address) { ENTER_IN_CONTEXT(); return release(__func__, 1 << PINNED, address, 0); }
int cuMemHostUnregister(uint64_t address) { ENTER_IN_CONTEXT(); return release(__func__, 1 << REGISTERED, address, 0); }
int cuMemRelease(uint64_t handle) { ENTER(); return release(__func__, 1 << HANDLE, handle, 0); }
int cuMemUnmap(uint64_t address, size_t size) { ENTER(); return release(__func__, 1 << MAPPED, address, size); }
int cuMemGetAllocationGranularity(size_t *size, const int *properties, int option) { ENTER(); *size = GRANULE; return 0; }
int cuMemHostGetDevicePointer(uint64_t *pointer, uint64_t address, unsigned flags) { ENTER_IN_CONTEXT(); *pointer = address; return 0; }

int cuMemHostRegister(uint64_t address, size_t size, unsigned flags) {
    ENTER_IN_CONTEXT();
    if (memory_at(address) || memory_at(address + size - 1)) return 712;
    add(REGISTERED, address, size, double_device());
    return 0;
}

int cuMemAddressReserve(uint64_t *address, size_t size, size_t alignment, uint64_t hint, uint64_t flags) {
    ENTER();
    REQUIRE(size && size % GRANULE == 0 && !flags, INVALID_VALUE, "bad size");
    uint64_t start = (uint64_t)mmap(NULL, size + GRANULE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if ((void *)start == MAP_FAILED) return OUT_OF_MEMORY;
    add(RESERVED, *address = (start + GRANULE - 1) / GRANULE * GRANULE, size, -1);
    return 0;
}

int cuMemAddressFree(uint64_t address, size_t size) {
    ENTER();
    for (Block *block = blocks; block < blocks + double_block_count; block++)
        REQUIRE(block->kind != MAPPED || block->range.start - address >= size, INVALID_VALUE, "still mapped");
    return release(__func__, 1 << RESERVED, address, size);
}

int cuMemCreate(uint64_t *handle, size_t size, const int *properties, uint64_t flags) {
    ENTER();
    REQUIRE(properties[0] == 1 && properties[2] == 1 && size && size % GRANULE == 0, INVALID_VALUE, "bad properties");
    if (size > free_bytes(properties[3])) return OUT_OF_MEMORY;
    add(HANDLE, *handle = ++last_handle << 32, size, properties[3]);
    return 0;
}

int cuMemMap(uint64_t address, size_t size, size_t offset, uint64_t handle, uint64_t flags) {
    ENTER();
    Block *memory = block_at(handle, 1 << HANDLE);
    REQUIRE(memory && !offset && size == memory->range.size && address % GRANULE == 0, INVALID_VALUE, "bad arguments");
    for (uint64_t at = address; at < address + size; at += GRANULE)
        REQUIRE(block_at(at, 1 << RESERVED) && !memory_at(at), INVALID_VALUE, "not a free reserved range");
    add(MAPPED, fresh_pages(address, size, PROT_NONE), size, memory->device);
    return 0;
}

int cuMemSetAccess(uint64_t address, size_t size, const int *access, size_t count) {
    ENTER();
    MAY_BLOCK();
    for (uint64_t at = address; at < address + size; at += GRANULE)
        for (const int *entry = access; entry < access + 3 * count; entry += 3) {
            Block *block = block_at(at, 1 << MAPPED);
            REQUIRE(block && entry[0] == 1 && entry[1] < DEVICES && entry[2] == 3, INVALID_VALUE, "bad access");
            block->accessible |= 1u << entry[1];
        }
    return 0;
}

int cuPointerGetAttribute(int *value, int attribute, uint64_t address) {
    ENTER();
    Block *block = memory_at(address);
    if (!block) return INVALID_VALUE;
    *value = attribute == 2 ? 2 - on_host(block) : attribute == 8 ? block->kind == MANAGED : block->device;
    return 0;
}

typedef struct { uint64_t target, source, target_pitch, source_pitch, width, height; } Copy;

static void run_copy(void *payload) {
    Copy *copy = payload;
    expose_device_memory(-1, 1);
    for (uint64_t row = 0; row < copy->height; row++)
        memcpy((char *)copy->target + row * copy->target_pitch, (char *)copy->source + row * copy->source_pitch, copy->width);
}

static int enqueue_copy(const char *name, Copy copy, int device, Stream *stream) {
    Range ranges[] = {{copy.target, (copy.height - 1) * copy.target_pitch + copy.width},
                      {copy.source, (copy.height - 1) * copy.source_pitch + copy.width}};
    /* The real driver takes pageable memory, but may block on it. */
    if (!double_reachable(ranges[0], device) || !double_reachable(ranges[1], device))
        return double_violation(INVALID_VALUE, name, "pageable, remote or out of range");
    int status = double_enqueue(name, stream, run_copy, &copy, sizeof copy, ranges, 2);
    return !status && on_host(memory_at(copy.target)) && on_host(memory_at(copy.source)) ? wait_for_stream(name, stream) : status;
}

int cuMemcpyAsync(uint64_t target, uint64_t source, size_t size, Stream *stream) {
    ENTER_IN_CONTEXT();
    REQUIRE(target + size <= source || source + size <= target, INVALID_VALUE, "overlap");
    return enqueue_copy(__func__, (Copy){target, source, 0, 0, size, 1}, -1, stream);
}

int cuMemcpyPeerAsync(uint64_t target, void *to, uint64_t source, void *from, size_t size, Stream *stream) {
    ENTER_IN_CONTEXT();
    REQUIRE(double_reachable((Range){target, size}, context_device(to)), INVALID_VALUE, "wrong target context");
    REQUIRE(double_reachable((Range){source, size}, context_device(from)), INVALID_VALUE, "wrong source context");
    return enqueue_copy(__func__, (Copy){target, source, 0, 0, size, 1}, -1, stream);
}

typedef struct { size_t x, y; int type; uint64_t host, device, array; size_t pitch; } Side;
typedef struct { Side source, target; size_t width, height; } Copy2D;

int cuMemcpy2DAsync(const Copy2D *c, Stream *stream) {
    ENTER_IN_CONTEXT();
    REQUIRE(c->source.type == 4 && c->target.type == 4, INVALID_VALUE, "only unified addresses are modelled");
    REQUIRE(c->width <= c->source.pitch && c->width <= c->target.pitch, INVALID_VALUE, "a pitch is too small");
    REQUIRE((c->source.pitch | c->target.pitch) >> 31 == 0, INVALID_VALUE, "a pitch is too large");
    Copy copy = {c->target.device, c->source.device, c->target.pitch, c->source.pitch, c->width, c->height};
    return enqueue_copy(__func__, copy, double_device(), stream);
}

static void run_memset(void *payload) {
    Copy *fill = payload;
    for (uint64_t i = 0; i < fill->width; i++) ((uint32_t *)fill->target)[i] = fill->source;
}

int cuMemsetD32Async(uint64_t target, unsigned value, size_t count, Stream *stream) {
    ENTER_IN_CONTEXT();
    Range range = {target, 4 * count};
    REQUIRE(target % 4 == 0 && double_reachable(range, double_device()), INVALID_VALUE, "bad range");
    return double_enqueue(__func__, stream, run_memset, &(Copy){target, value, 0, 0, count}, sizeof(Copy), &range, 1);
}

int64_t double_last_hint[4];

static int note_hint(uint64_t address, size_t size, int advice, int device) {
    REQUIRE(block_at(address, 1 << MANAGED) && double_reachable((Range){address, size}, -1), INVALID_VALUE, "not managed");
    memcpy(double_last_hint, (int64_t[]){address, size, advice, device}, sizeof double_last_hint);
    return 0;
}

int cuMemAdvise(uint64_t address, size_t size, int advice, int device) { ENTER(); return note_hint(address, size, advice, device); }
int cuMemPrefetchAsync(uint64_t address, size_t size, int device, Stream *stream) { ENTER_IN_CONTEXT(); return note_hint(address, size, 0, device); }
