"""The SIMD kernels. setup.py compiles this one source for each instruction set and precision."""

from cpython.pycapsule cimport PyCapsule_New

from allocdom._compute.kernels cimport *  # no-cython-lint: the included files use these

include "vectors.pxi"
include "pack.pxi"
include "matmul.pxi"
include "lanes.pxi"
include "cholesky.pxi"
include "solve.pxi"
include "elementary.pxi"
include "halves.pxi"
include "rows.pxi"

cdef Kernels table = Kernels(
    width=WIDTH, report=report, pack=pack, scan=scan, copy_triangle=copy_triangle, matmul=matmul,
    cholesky_lanes=cholesky_lanes, cholesky_blocked=cholesky_blocked, solve_lanes=solve_lanes, solve_small=solve_small,
    log_determinants=log_determinants, transform_rows=transform_rows, combine_rows=combine_rows,
)

kernels = PyCapsule_New(&table, b"allocdom.kernels", NULL)
