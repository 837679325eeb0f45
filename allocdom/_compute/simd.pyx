"""The SIMD kernels. setup.py compiles this one source for each instruction set and precision."""

from cpython.pycapsule cimport PyCapsule_New

from allocdom._compute.kernels cimport *  # no-cython-lint: the included files use these
from allocdom._core.threads cimport spread, team_size  # no-cython-lint

include "vectors.pxi"
include "complex_parts.pxi"
include "pack.pxi"
include "matmul.pxi"
include "narrow.pxi"
include "panels.pxi"
include "lanes.pxi"
include "cholesky_lanes.pxi"
include "cholesky_blocked.pxi"
include "solve.pxi"
include "substitution.pxi"
include "triangles.pxi"
include "lu.pxi"
include "logdet.pxi"
include "elementary.pxi"
include "halves.pxi"
include "softmax.pxi"
include "norms.pxi"
include "rows.pxi"

cdef Kernels table = Kernels(
    # Found by measuring. Narrower vectors leave it all to BLAS.
    panels_up_to=1100 if sizeof(vec) == 64 else 512 if sizeof(vec) == 32 else 0,
    width=WIDTH, report=report, pack=pack, scan=scan, copy_triangle=copy_triangle, matmul=matmul,
    matmul_panels=matmul_panels, cholesky_lanes=cholesky_lanes, cholesky_blocked=cholesky_blocked,
    solve_lanes=solve_lanes, solve_triangles=solve_triangles, factor_lu=factor_lu, substitute_many=substitute_many,
    log_determinants=log_determinants, transform_rows=transform_rows,
)

kernels = PyCapsule_New(&table, b"allocdom.kernels", NULL)
