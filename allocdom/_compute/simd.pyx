"""The SIMD kernels. setup.py compiles this one source for each instruction set and precision."""

from cpython.pycapsule cimport PyCapsule_New

from allocdom._compute.kernels cimport KERNEL_BYTES, Job, Kernels, Stack, as_stored, by_rows, flip

include "vectors.pxi"
include "pack.pxi"
include "matmul.pxi"
include "lanes.pxi"
include "cholesky.pxi"

cdef Kernels table = Kernels(
    width=WIDTH, report=report, pack=pack, scan=scan, copy_triangle=copy_triangle, matmul=matmul,
    cholesky_lanes=cholesky_lanes, cholesky_blocked=cholesky_blocked,
)

kernels = PyCapsule_New(&table, b"allocdom.kernels", NULL)
