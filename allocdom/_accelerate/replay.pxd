from allocdom._cpu.batch cimport Batch
from allocdom._cpu.kernels cimport Job

# One call of an inner loop, as NumPy describes it.
cdef struct LoopCall:
    void* loop
    char** args
    const Py_ssize_t* lengths  # the batch's, and then the core dimensions'
    const Py_ssize_t* steps
    int length_count, step_count

# What became of an earlier call like this one.
cdef enum Precedent:
    UNKNOWN, LEFT_TO_NUMPY, REPLAYED


cdef void remember_run(LoopCall* call, Batch* batch, const int* arguments) noexcept nogil
cdef void remember_refusal(LoopCall* call) noexcept nogil
cdef Precedent replay(LoopCall* call, Job* job) noexcept nogil
