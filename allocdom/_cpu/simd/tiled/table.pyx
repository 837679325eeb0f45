"""The kernels for one matrix at a time, as one table."""

from libc.stdlib cimport calloc, free  # no-cython-lint: the included files use these

from allocdom._core.base.threads cimport spread, team_size  # no-cython-lint
from allocdom._cpu.options.cholesky cimport CholeskyOptions  # no-cython-lint
from allocdom._cpu.options.matmul cimport SHARED_FROM, arrange_product, factors_of, is_symmetric  # no-cython-lint
from allocdom._cpu.options.solve cimport *  # no-cython-lint

include "../vectors.pxi"
include "complex_parts.pxi"
include "pack.pxi"
include "../products/tile.pxi"
include "../products/tile_shapes.pxi"
include "../products/dots.pxi"
include "../products/narrow.pxi"
include "../products/matmul.pxi"
include "../products/panels.pxi"
include "cholesky.pxi"
include "trsm.pxi"
include "trsv.pxi"
include "lu.pxi"
include "logdet.pxi"
include "reflect.pxi"

cdef Kernels table = Kernels(
    # Found by measuring. Narrower vectors leave it all to BLAS.
    panels_up_to=1100 if sizeof(vec) == 64 else 512 if sizeof(vec) == 32 else 0,
    width=WIDTH, lane_share=1.0 / WIDTH,
    record_info=record_info, copy_matrix=copy_matrix, copy_triangle=copy_triangle, pack=pack, scan=scan,
    matmul=matmul, matmul_shared=matmul_shared, cholesky_blocked=cholesky_blocked, solve_triangles=solve_triangles,
    log_determinants=log_determinants, factor_cholesky=factor_cholesky, factor_lu=factor_lu,
    substitute=substitute, reflect=reflect, largest_line_sum=largest_line_sum,
)

entry = PyCapsule_New(&table, NULL, NULL)
