from libc.stdint cimport uint32_t, uint64_t


# docs/inspection.md gives the meaning of each field for each of these.
cdef enum EventType:
    DOMAIN, POOL, ALLOCATE, FREE, RESERVED, STREAM_READ_EVENT, STREAM_WRITE_EVENT, REFUSAL, END

cdef struct Recording:
    uint32_t session  # 0 while nothing is recorded
    bint sites

cdef Recording recording

# These run under `bookkeeping_lock`, while `recording.session` is not 0.
cdef void record(
    EventType kind, uint64_t id, uint64_t nbytes, uint64_t address, uint64_t domain, uint32_t pool, object text
) noexcept
cdef int start_recording(int descriptor, bint sites) except -1
cdef int stop_recording() except -1
