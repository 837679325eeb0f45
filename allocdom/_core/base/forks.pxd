# Both need the GIL. They nest, and each pair must run on one thread.
cdef int hold_off_forks() except -1
cdef void allow_forks() noexcept
