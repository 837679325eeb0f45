"""Writes trace files. `allocdom.report` reads them."""

import os

from libc.errno cimport errno
from libc.string cimport memcpy

from allocdom._core.base.system cimport call_in_forked_child, precise_seconds, write_fully

MAGIC = b"ALLOCDOM-TRACE\n\0"
VERSION = 1

cdef struct Event:
    uint64_t nanoseconds, id, nbytes, address, domain
    uint32_t pool, text, kind, unused

cdef enum:
    BUFFERED_EVENTS = 1024

cdef struct Chunk:
    uint32_t tag, length
    Event events[BUFFERED_EVENTS]

cdef double FLUSH_SECONDS = 0.05  # so that a crash loses little

cdef Chunk chunk
cdef int buffered = 0, output = -1, write_error = 0
cdef uint32_t sessions = 0
cdef double started, flushed
cdef dict text_numbers = {}


cdef void stop_in_child() noexcept nogil:
    recording.session = 0


call_in_forked_child(stop_in_child)


cdef void put(const void* data, size_t size) noexcept:
    global write_error
    if not write_error and not write_fully(output, data, size):
        write_error = errno


cdef void flush() noexcept:
    global buffered
    memcpy(&chunk.tag, b"EVTS", 4)
    chunk.length = buffered * sizeof(Event)
    put(&chunk, 8 + chunk.length)
    buffered = 0


cdef uint32_t number_of(str text) except? 0:
    number = text_numbers.get(text)
    if number is None:
        number = text_numbers[text] = len(text_numbers) + 1
        encoded = text.encode("utf-8", "backslashreplace")
        framed = b"TEXT" + len(encoded).to_bytes(4, "little") + encoded
        put(<const char*>framed, len(framed))
    return number


cdef void record(
    EventType kind, uint64_t id, uint64_t nbytes, uint64_t address, uint64_t domain, uint32_t pool, object text
) noexcept:
    global buffered, flushed
    cdef uint32_t number = 0 if text is None else number_of(text)
    cdef double now = precise_seconds()
    chunk.events[buffered] = Event(
        <uint64_t>((now - started) * 1e9), id, nbytes, address, domain, pool, number, kind, 0
    )
    buffered += 1
    if buffered == BUFFERED_EVENTS or now - flushed > FLUSH_SECONDS or kind >= REFUSAL:
        flush()
        flushed = now


cdef int start_recording(int descriptor, bint sites) except -1:
    global output, write_error, buffered, sessions, started, flushed
    output, write_error, buffered = descriptor, 0, 0
    text_numbers.clear()
    header = MAGIC + VERSION.to_bytes(4, "little")
    put(<const char*>header, len(header))
    started = flushed = precise_seconds()
    sessions += 1
    recording.session, recording.sites = sessions, sites
    return 0


cdef int stop_recording() except -1:
    record(END, 0, 0, 0, 0, 0, None)
    recording.session = 0
    if write_error:
        raise OSError(write_error, f"the trace is cut short: {os.strerror(write_error)}")
    return 0
