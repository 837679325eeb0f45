"""The matrix exponential."""

cimport numpy as cnp
from cpython.object cimport PyObject

from allocdom._core.array.dtypes cimport descr_of
from allocdom._core.dispatch.call cimport Call
from allocdom._core.dispatch.gate cimport perform
from allocdom._core.dispatch.routine cimport lapack_dtype
from allocdom._core.dispatch.signature cimport CommonOptions
from allocdom._cpu.batch cimport Plan
from allocdom._cpu.host_routine cimport HostRoutine, plan_lanes, plan_lapack
from allocdom._cpu.kernels cimport Job, Stack, element_bytes
from allocdom._cpu.lapack.matmul cimport blas_matmul
from allocdom._cpu.options.expm cimport ExpmOptions, expm_vectors
from allocdom._cpu.variants cimport KernelModule

cnp.import_array()

cdef KernelModule LANES = KernelModule("lanes.expm"), TILED = KernelModule("tiled.expm")

# The largest order for each kernel, found by measuring.
cdef Py_ssize_t LANES_UP_TO = 7, FULL_LANES_UP_TO = 15, WHOLE_PRODUCTS_UP_TO = 96


cdef class Expm(HostRoutine):
    cdef int choose_dtype(self, Call* call) except -1:
        """SciPy computes even the shortest integers in double precision here."""
        cdef int given = call.operands[0].dtype_id
        return cnp.NPY_DOUBLE if descr_of(given).kind in b"biu" else lapack_dtype(given)

    cdef void plan(self, Plan* plan, Job* job, Stack* stacks) noexcept:
        cdef ExpmOptions* options = <ExpmOptions*>job.options
        cdef int width = job.kernels.width, reals = job.reals_per_element
        cdef Py_ssize_t n = stacks[0].rows, row = (n * reals + width - 1) // width
        plan.nanoseconds = 10 + 2.0 * reals * reals * n * n * (n + 4) / width
        if n <= (FULL_LANES_UP_TO if job.count >= width else LANES_UP_TO):
            plan_lanes(plan, job, stacks, LANES, expm_vectors(job, n, n * reals), True)
            return
        plan.room = (expm_vectors(job, n, row) + n * row + 1) * width * element_bytes(job) // reals
        if n * reals <= max(WHOLE_PRODUCTS_UP_TO, job.kernels.panels_up_to):
            options.multiply = job.kernels.matmul
        else:
            options.multiply = blas_matmul
            plan_lapack(plan, NULL, plan.room, True)
        plan.module = <PyObject*>TILED


cdef Expm EXPM = Expm("expm", "A(n,n) -> e(n,n)", sizeof(ExpmOptions))


def expm(A, *, out=None, domain=None, stream=None, wait=False):
    """The exponential of a square matrix, or of each in a batch.

    Parameters
    ----------
    A : (..., n, n) array or buffer
        A matrix that holds NaN or an infinity gives NaN.

    Raises
    ------
    ValueError
        If `A` is not square.

    Examples
    --------
    >>> linalg.expm([[0, 2], [0, 0]]).tolist()
    [[1.0, 2.0], [0.0, 1.0]]
    """
    cdef ExpmOptions options
    options.products.common = CommonOptions(False, False, False)
    return perform(EXPM, A, None, None, &options, out, domain, stream, wait)
