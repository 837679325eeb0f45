"""Every call to the operating system."""

import os

from libc.limits cimport INT_MAX
from libc.stdlib cimport free
from libc.string cimport memset
from posix.mman cimport (
    MADV_DONTNEED, MADV_HUGEPAGE, MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE,
    madvise, mmap, mprotect, munmap,
)
from posix.resource cimport RLIM_INFINITY, RLIMIT_AS, getrlimit, rlimit
from posix.stdlib cimport posix_memalign
from posix.time cimport CLOCK_MONOTONIC


cdef extern from "atomics.h":
    bint cpu_has_avx2()
    bint cpu_has_avx512()

cdef extern from "<linux/futex.h>":
    enum: FUTEX_WAIT_PRIVATE, FUTEX_WAKE_PRIVATE

cdef extern from "<sys/syscall.h>" nogil:
    enum: SYS_futex
    long syscall(long number, ...)

cdef extern from "<signal.h>" nogil:
    ctypedef struct sigset_t:
        pass
    enum: SIG_SETMASK
    int sigfillset(sigset_t*)
    int pthread_sigmask(int, const sigset_t*, sigset_t*)

cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned int pthread_key_t
    int pthread_create(pthread_t*, void*, ThreadMain, void*)
    int pthread_detach(pthread_t)
    int pthread_atfork(ForkHandler, ForkHandler, ForkHandler)
    int pthread_key_create(pthread_key_t*, void (*)(void*) noexcept nogil)
    void* pthread_getspecific(pthread_key_t)
    int pthread_setspecific(pthread_key_t, void*)

# Any object would do. An immortal one spares every section two changes to its reference count.
books = Ellipsis

cdef pthread_key_t workspace_key
if pthread_key_create(&workspace_key, free):
    raise OSError("no thread-local key is left")


cdef uintptr_t reserve_addresses(size_t size, size_t alignment, bint huge_pages) noexcept nogil:
    """Address space with no memory behind it yet, or 0."""
    cdef void* mapping = mmap(NULL, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if mapping == MAP_FAILED:
        return 0
    cdef size_t lead = -<uintptr_t>mapping & (alignment - 1)
    cdef uintptr_t start = <uintptr_t>mapping + lead
    if lead:
        munmap(mapping, lead)
    munmap(<void*>(start + size), alignment - lead)
    if huge_pages:
        madvise(<void*>start, size, MADV_HUGEPAGE)
    return start


cdef bint commit_pages(uintptr_t address, size_t size) noexcept nogil:
    # The kernel accounts for pages when they turn writable, so an absurd request fails here.
    return mprotect(<void*>address, size, PROT_READ | PROT_WRITE) == 0


cdef void discard_pages(uintptr_t address, size_t size) noexcept nogil:
    """Lowers resident memory. The pages read as zero afterwards."""
    if madvise(<void*>address, size, MADV_DONTNEED):
        # Locked pages refuse the advice, and must still come back as zeros.
        memset(<void*>address, 0, size)


cdef void release_addresses(uintptr_t address, size_t size) noexcept nogil:
    munmap(<void*>address, size)


cdef bint addresses_are_scarce() noexcept nogil:
    cdef rlimit limit
    return getrlimit(RLIMIT_AS, &limit) != 0 or limit.rlim_cur != RLIM_INFINITY


cdef double precise_seconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef void sleep_while_equal(int* word, int value, double seconds) noexcept nogil:
    """May return early: on a signal, or for no reason."""
    cdef timespec timeout
    timeout.tv_sec = <long>seconds
    timeout.tv_nsec = <long>((seconds - timeout.tv_sec) * 1e9)
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, &timeout)


cdef void wake_sleepers(int* word) noexcept nogil:
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX)


cdef bint start_thread(ThreadMain main, void* argument) noexcept nogil:
    """Starts a detached thread that takes no signals, so that Ctrl-C reaches Python."""
    cdef pthread_t thread
    cdef sigset_t everything, previous
    sigfillset(&everything)
    pthread_sigmask(SIG_SETMASK, &everything, &previous)
    cdef bint started = pthread_create(&thread, NULL, main, argument) == 0
    pthread_sigmask(SIG_SETMASK, &previous, NULL)
    if started:
        pthread_detach(thread)
    return started


cdef void call_in_forked_child(ForkHandler handler) noexcept nogil:
    pthread_atfork(NULL, NULL, handler)


cdef void* thread_workspace(size_t size) noexcept nogil:
    """This thread's block of `size` bytes (the same at every call), freed when it ends. NULL on failure."""
    cdef void* workspace = pthread_getspecific(workspace_key)
    if workspace == NULL:
        if posix_memalign(&workspace, 4096, size):
            return NULL
        pthread_setspecific(workspace_key, workspace)
    return workspace


def usable_cores():
    return len(os.sched_getaffinity(0))


def instruction_sets():
    """The kernel variants that this CPU can run, slowest first."""
    if os.uname().machine == "aarch64":
        return ("neon",)
    return ("baseline",) + ("avx2",) * cpu_has_avx2() + ("avx512",) * cpu_has_avx512()


def describe_host():
    """The CPU's name, and the total and available memory in bytes."""
    def fields(path):
        with open(path) as lines:
            return {key.strip(): value.strip() for key, _, value in [line.partition(":") for line in lines]}

    memory = fields("/proc/meminfo")
    total, available = [1024 * int(memory[key].split()[0]) for key in ("MemTotal", "MemAvailable")]
    return fields("/proc/cpuinfo").get("model name", os.uname().machine), total, available
