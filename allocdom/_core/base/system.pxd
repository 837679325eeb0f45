from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uintptr_t
from posix.time cimport CLOCK_MONOTONIC_COARSE, clock_gettime, timespec


cdef extern from "atomics.h" nogil:
    int atomic_get(int* word)
    void atomic_set(int* word, int value)
    int atomic_add(int* word, int value)
    int atomic_or(int* word, int value)
    int atomic_swap(int* word, int value)
    int unfenced_get(int* word)
    void unfenced_set(int* word, int value)
    void cpu_relax()
    void trim_malloc()
    # These do something only under AddressSanitizer.
    void mark_unusable(uintptr_t address, size_t size)
    void mark_usable(uintptr_t address, size_t size)

cdef extern from * nogil:
    # Hints that keep a fast path in one straight line.
    bint likely(bint condition)
    bint unlikely(bint condition)

cdef extern from "python_versions.h":
    bint is_uniquely_referenced "PyUnstable_Object_IsUniquelyReferenced"(PyObject* value)

cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned long pthread_t
    pthread_t current_thread "pthread_self"()
    int join_thread "pthread_join"(pthread_t thread, void** result)
    ctypedef struct pthread_mutex_t:  # All zeros is unlocked.
        pass
    int lock_mutex "pthread_mutex_lock"(pthread_mutex_t* mutex)
    int unlock_mutex "pthread_mutex_unlock"(pthread_mutex_t* mutex)
    int call_around_forks "pthread_atfork"(void (*before)(), void (*in_parent)(), void (*in_child)())

# All bookkeeping runs in a critical section on this object, which costs nothing where there is a GIL.
# Like the GIL it is given up by any call that blocks, so state must be whole before Python code runs.
cdef object bookkeeping_lock

ctypedef void* (*ThreadMain)(void*) noexcept nogil
ctypedef void (*ForkHandler)() noexcept nogil

cdef uintptr_t reserve_addresses(size_t size, size_t alignment, size_t huge_size) noexcept nogil
cdef bint commit_pages(uintptr_t address, size_t size) noexcept nogil
cdef void discard_pages(uintptr_t address, size_t size) noexcept nogil
cdef void use_huge_pages(uintptr_t address, size_t size, bint wanted) noexcept nogil
cdef void split_huge_page(uintptr_t unused_page) noexcept nogil
cdef bint any_page_is_resident(uintptr_t address, size_t size) noexcept nogil
cdef void release_addresses(uintptr_t address, size_t size) noexcept nogil
cdef void forbid_pages(uintptr_t address, size_t size) noexcept nogil
cdef bint addresses_are_scarce() noexcept nogil
cdef size_t page_size() noexcept nogil
cdef uintptr_t map_file(int descriptor, size_t size, size_t alignment) noexcept nogil
cdef bint lock_range(int descriptor, size_t start, size_t length, int level) noexcept nogil
cdef bint write_fully(int descriptor, const void* data, size_t size) noexcept nogil

cdef double precise_seconds() noexcept nogil
cdef void sleep_while_equal(int* word, int value, double seconds) noexcept nogil
cdef void wake_sleepers(int* word) noexcept nogil
cdef bint start_thread(ThreadMain main, void* argument) noexcept nogil
cdef pthread_t start_joinable_thread(ThreadMain main, void* argument) noexcept nogil
cdef bint fence_all_threads() noexcept nogil
cdef void call_in_forked_child(ForkHandler handler) noexcept nogil
cdef void* thread_workspace(size_t size) noexcept nogil


cdef inline void* cache_aligned(void* room) noexcept nogil:
    """The next cache line in room that has 64 bytes to spare."""
    return <void*>((<uintptr_t>room + 64) & ~<uintptr_t>63)


cdef inline int64_t coarse_nanoseconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now)
    return now.tv_sec * 1000000000 + now.tv_nsec
