"""The SIMD kernels. setup.py compiles this one source for each instruction set and precision."""

from cpython.pycapsule cimport PyCapsule_New

from allocdom._cpu.kernels cimport *  # no-cython-lint: the included files use these
from allocdom._core.base.threads cimport spread, team_size  # no-cython-lint

include "../vectors.pxi"
include "../complex_parts.pxi"
include "../pack.pxi"
include "matmul.pxi"
include "narrow_matmul.pxi"
include "panel_matmul.pxi"
include "../lanes/lanes.pxi"
include "../lanes/cholesky.pxi"
include "cholesky.pxi"
include "../lanes/solve.pxi"
include "trsm.pxi"
include "trsv.pxi"
include "lu.pxi"
include "logdet.pxi"
include "../rows/elementary.pxi"
include "../rows/float16.pxi"
include "../rows/softmax.pxi"
include "../rows/norms.pxi"
include "../rows/rows.pxi"

cdef Kernels table = Kernels(
    # Found by measuring. Narrower vectors leave it all to BLAS.
    panels_up_to=1100 if sizeof(vec) == 64 else 512 if sizeof(vec) == 32 else 0,
    width=WIDTH, report=report, pack=pack, scan=scan, copy_triangle=copy_triangle, matmul=matmul,
    matmul_panels=matmul_panels, cholesky_lanes=cholesky_lanes, cholesky_blocked=cholesky_blocked,
    solve_lanes=solve_lanes, solve_triangles=solve_triangles, factor_lu=factor_lu, substitute_many=substitute_many,
    log_determinants=log_determinants, transform_rows=transform_rows,
)

kernels = PyCapsule_New(&table, b"allocdom.kernels", NULL)
