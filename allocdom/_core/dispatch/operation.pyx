"""`Operation`: the steps that differ from one operation to the next. The gate's `perform` takes them in order."""

from allocdom._core.dispatch.call cimport hand_over


cdef class Operation:
    """`options_size` is the size of the operation's own struct of options, which a queued call copies."""

    def __init__(self, str name, size_t options_size=0, *, host_only=False, any_domain=False, any_kind=False):
        if options_size > MAX_OPTIONS_BYTES:
            raise ValueError(f"the options of {name} take more than {MAX_OPTIONS_BYTES} bytes")
        self.name, self.options_size = name, options_size
        self.host_only, self.any_domain, self.any_kind = host_only, any_domain, any_kind

    cdef bint add_operands(self, Call* call, a, b, c, out) except -1:
        """Adds the inputs, then any outputs that the caller gave. False makes the call return NotImplemented."""
        raise NotImplementedError

    cdef int add_results(self, Call* call) except -1:
        """Checks shapes, and allocates the outputs that the caller did not give. The operands have passed the gate."""
        return 0

    cdef bint run_small(self, Call* call) noexcept:
        """Does a tiny job in one go under `bookkeeping_lock`, so that it needs no holds. It may run no Python code.

        If it returns False, `run` follows.
        """
        return False

    cdef int run(self, Call* call) except -1:
        """Does the work on the host, now or on a stream's thread."""
        raise NotImplementedError

    cdef object results(self, Call* call):
        """What the caller gets: by default the last operand."""
        return hand_over(&call.operands[call.count - 1])

    cdef dict describe_options(self, Call* call):
        """The options by name, for a back end that plans its work in Python."""
        return {}
