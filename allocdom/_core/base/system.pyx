"""Every call to the operating system."""

import os

from cpython.exc cimport PyErr_SetFromErrno
from cpython.object cimport PyObject
from libc.errno cimport EINTR, errno
from libc.limits cimport INT_MAX
from libc.stdlib cimport free
from libc.string cimport memset
from posix.fcntl cimport F_RDLCK, F_UNLCK, F_WRLCK, fcntl, flock
from posix.mman cimport (
    MADV_DONTNEED, MADV_FREE, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_PRIVATE,
    MAP_SHARED, PROT_NONE, PROT_READ, PROT_WRITE, madvise, mincore, mmap, mprotect, munmap,
)
from posix.resource cimport RLIM_INFINITY, RLIMIT_AS, getrlimit, rlimit
from posix.stdlib cimport posix_memalign
from posix.time cimport CLOCK_MONOTONIC
from posix.unistd cimport write


cdef extern from "atomics.h":
    bint cpu_has_avx2()
    bint cpu_has_avx512()
    void force_unlock(PyObject* object) nogil

cdef extern from "<fcntl.h>":
    enum: F_OFD_SETLK, F_ADD_SEALS, F_SEAL_SHRINK, F_SEAL_GROW

cdef extern from "<unistd.h>" nogil:
    int getpagesize()

cdef extern from "<linux/futex.h>":
    enum: FUTEX_WAIT_PRIVATE, FUTEX_WAKE_PRIVATE

cdef extern from "<linux/membarrier.h>":
    enum: MEMBARRIER_CMD_PRIVATE_EXPEDITED, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED

cdef extern from "<linux/memfd.h>":
    enum: MFD_CLOEXEC, MFD_ALLOW_SEALING

cdef extern from "<sys/syscall.h>" nogil:
    enum: SYS_futex, SYS_membarrier, SYS_memfd_create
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
    int pthread_key_create(pthread_key_t*, void (*)(void*) noexcept nogil)
    void* pthread_getspecific(pthread_key_t)
    int pthread_setspecific(pthread_key_t, void*)

# Any object would do. An immortal one spares every section two changes to its reference count.
bookkeeping_lock = Ellipsis

cdef pthread_key_t workspace_key
if pthread_key_create(&workspace_key, free):
    raise OSError("no thread-local key is left")


cdef uintptr_t reserve_addresses(size_t size, size_t alignment, size_t huge_size) noexcept nogil:
    """Address space with no memory behind it yet, or 0. Its first `huge_size` bytes get huge pages."""
    cdef void* mapping = mmap(NULL, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if mapping == MAP_FAILED:
        return 0
    cdef size_t lead = -<uintptr_t>mapping & (alignment - 1)
    cdef uintptr_t start = <uintptr_t>mapping + lead
    if lead:
        munmap(mapping, lead)
    munmap(<void*>(start + size), alignment - lead)
    if huge_size:
        use_huge_pages(start, huge_size, True)
    return start


cdef bint commit_pages(uintptr_t address, size_t size) noexcept nogil:
    # The kernel accounts for pages when they turn writable, so an absurd request fails here.
    return mprotect(<void*>address, size, PROT_READ | PROT_WRITE) == 0


cdef void discard_pages(uintptr_t address, size_t size) noexcept nogil:
    """Lowers resident memory. The pages read as zero afterwards."""
    if madvise(<void*>address, size, MADV_DONTNEED):
        # Locked pages refuse the advice, and must still come back as zeros.
        memset(<void*>address, 0, size)


cdef void use_huge_pages(uintptr_t address, size_t size, bint wanted) noexcept nogil:
    madvise(<void*>address, size, MADV_HUGEPAGE if wanted else MADV_NOHUGEPAGE)


cdef void split_huge_page(uintptr_t unused_page) noexcept nogil:
    """Discarding part of a huge page only unmaps that part: the kernel keeps it until memory runs short."""
    madvise(<void*>unused_page, getpagesize(), MADV_FREE)


cdef bint any_page_is_resident(uintptr_t address, size_t size) noexcept nogil:
    """For at most 2 MiB that start at a page. A page that is swapped out is not resident."""
    cdef unsigned char states[512]
    cdef unsigned char seen = 0
    cdef size_t i
    if mincore(<void*>address, size, states):
        return True
    for i in range((size + getpagesize() - 1) // getpagesize()):
        seen |= states[i]
    return seen & 1


cdef void release_addresses(uintptr_t address, size_t size) noexcept nogil:
    munmap(<void*>address, size)


cdef void forbid_pages(uintptr_t address, size_t size) noexcept nogil:
    madvise(<void*>address, size, MADV_DONTNEED)
    mprotect(<void*>address, size, PROT_NONE)


cdef size_t page_size() noexcept nogil:
    return getpagesize()


cdef uintptr_t map_file(int descriptor, size_t size, size_t alignment) noexcept nogil:
    cdef uintptr_t address = reserve_addresses(size, alignment, 0)
    if (
        address
        and mmap(<void*>address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor, 0) == MAP_FAILED
    ):
        release_addresses(address, size)
        return 0
    return address


cdef bint lock_range(int descriptor, size_t start, size_t length, int level) noexcept nogil:
    """Sets the file description's lock to none (0), read (1) or write (2), without waiting."""
    cdef flock lock
    memset(&lock, 0, sizeof(lock))
    lock.l_type = F_WRLCK if level == 2 else F_RDLCK if level == 1 else F_UNLCK
    lock.l_start, lock.l_len = start, length
    return fcntl(descriptor, F_OFD_SETLK, &lock) == 0


cdef bint write_fully(int descriptor, const void* data, size_t size) noexcept nogil:
    cdef Py_ssize_t written
    while size:
        written = write(descriptor, data, size)
        if written < 0 and errno != EINTR:
            return False
        data, size = <const char*>data + max(written, 0), size - max(written, 0)
    return True


def new_memory_file(size_t size):
    """A descriptor for memory that is really there, so that touching it cannot raise SIGBUS."""
    # conda's Python has no os.memfd_create.
    cdef int descriptor = syscall(SYS_memfd_create, <const char*>b"allocdom", MFD_CLOEXEC | MFD_ALLOW_SEALING)
    if descriptor < 0:
        PyErr_SetFromErrno(OSError)
    try:
        os.posix_fallocate(descriptor, 0, size)
    except BaseException:
        os.close(descriptor)
        raise
    fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW)
    return descriptor


def reopen(int descriptor):
    """A new file description for the same file. Locks belong to descriptions."""
    return os.open(f"/proc/self/fd/{descriptor}", os.O_RDWR | os.O_CLOEXEC)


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


cdef pthread_t start_joinable_thread(ThreadMain main, void* argument) noexcept nogil:
    """Starts a thread that takes no signals, so that Ctrl-C reaches Python. Returns 0 on failure."""
    cdef pthread_t thread
    cdef sigset_t everything, previous
    sigfillset(&everything)
    pthread_sigmask(SIG_SETMASK, &everything, &previous)
    cdef bint started = pthread_create(&thread, NULL, main, argument) == 0
    pthread_sigmask(SIG_SETMASK, &previous, NULL)
    return thread if started else 0


cdef bint start_thread(ThreadMain main, void* argument) noexcept nogil:
    """The same, for a thread that nobody waits for."""
    cdef pthread_t thread = start_joinable_thread(main, argument)
    return thread and pthread_detach(thread) == 0


cdef bint fence_all_threads() noexcept nogil:
    """Makes every running thread of the process pass a memory fence. False if the system will not."""
    syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0)  # slow only the first time
    return syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0


cdef void call_in_forked_child(ForkHandler handler) noexcept nogil:
    call_around_forks(NULL, NULL, handler)


cdef void unlock_bookkeeping() noexcept nogil:
    """Without the GIL, a thread that was paused for the fork may have been handed the lock while it waited."""
    force_unlock(<PyObject*>bookkeeping_lock)


call_in_forked_child(unlock_bookkeeping)


cdef void* thread_workspace(size_t size) noexcept nogil:
    """This thread's block of `size` bytes (the same at every call), freed when it ends. NULL on failure."""
    cdef void* workspace = pthread_getspecific(workspace_key)
    if workspace == NULL:
        if posix_memalign(&workspace, 4096, size):
            return NULL
        pthread_setspecific(workspace_key, workspace)
    return workspace


def instruction_sets():
    """The kernel variants that this CPU can run, slowest first."""
    if os.uname().machine == "aarch64":
        return ("neon",)
    return ("baseline",) + ("avx2",) * cpu_has_avx2() + ("avx512",) * cpu_has_avx512()


cdef dict fields_of(str path):
    with open(path) as lines:
        return {key.strip(): value.strip() for key, _, value in [line.partition(":") for line in lines]}


def describe_memory():
    """The total and the available memory, in bytes."""
    fields = fields_of("/proc/meminfo")
    return tuple([1024 * int(fields[key].split()[0]) for key in ("MemTotal", "MemAvailable")])


def cpu_name():
    return fields_of("/proc/cpuinfo").get("model name", os.uname().machine)
