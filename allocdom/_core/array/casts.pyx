# cflags: -O3
"""The commonest casts. NumPy does the others, but takes longer to begin than a small one takes here."""

cimport numpy as cnp
from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t

cnp.import_array()

ctypedef fused Source:
    uint8_t
    int16_t
    int32_t
    int64_t
    float
    double

ctypedef fused Target:
    int32_t
    int64_t
    float
    double


cdef void cast_line(Source** data, Py_ssize_t* count, Py_ssize_t* steps, Target* unused) noexcept nogil:
    cdef Source* source = data[0]
    cdef Target* target = <Target*>data[1]
    cdef Py_ssize_t length = count[0], source_step = steps[0], target_step = steps[1], i
    if source_step == sizeof(Source) and target_step == sizeof(Target):
        for i in range(length):
            target[i] = <Target>source[i]
    else:
        for i in range(length):
            (<Target*>(<char*>target + i * target_step))[0] = <Target>(<Source*>(<char*>source + i * source_step))[0]


cdef inline Line cast_from(Source* unused, int target_dtype) noexcept:
    if target_dtype == cnp.NPY_DOUBLE:
        return <Line>cast_line[Source, double]
    if target_dtype == cnp.NPY_FLOAT:
        return <Line>cast_line[Source, float]
    if target_dtype == cnp.NPY_INT64:
        return <Line>cast_line[Source, int64_t]
    return <Line>cast_line[Source, int32_t] if target_dtype == cnp.NPY_INT32 else NULL


cdef Line cast_between(int source_dtype, int target_dtype) noexcept:
    """For aligned elements. NULL if there is none."""
    if source_dtype == cnp.NPY_DOUBLE:
        return cast_from(<double*>NULL, target_dtype)
    if source_dtype == cnp.NPY_FLOAT:
        return cast_from(<float*>NULL, target_dtype)
    if source_dtype == cnp.NPY_INT64:
        return cast_from(<int64_t*>NULL, target_dtype)
    if source_dtype == cnp.NPY_INT32:
        return cast_from(<int32_t*>NULL, target_dtype)
    if source_dtype == cnp.NPY_INT16:
        return cast_from(<int16_t*>NULL, target_dtype)
    return cast_from(<uint8_t*>NULL, target_dtype) if source_dtype == cnp.NPY_UINT8 else NULL
