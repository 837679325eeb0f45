from allocdom._core.dispatch.signature cimport CommonOptions
from allocdom._cpu.kernels cimport Job


cdef enum SvdTask:
    VALUES, VECTORS, RIGHT_POLAR, LEFT_POLAR, PSEUDOINVERSE, LEAST_SQUARES

# Which of LAPACK's methods a large matrix gets.
cdef enum SvdDriver:
    DIVIDE_AND_CONQUER  # gesdd, gelsd
    QR_ITERATION        # gesvd, gelss
    PIVOTED_QR          # gelsy

cdef struct SvdOptions:
    CommonOptions common
    SvdTask task
    SvdDriver driver
    double atol, rtol  # a singular value up to atol + rtol * the largest counts as zero; a negative rtol is the default


cdef inline SvdOptions* svd_options(Job* job) noexcept nogil:
    return <SvdOptions*>job.options


cdef inline double relative_cutoff(Job* job, Py_ssize_t longer_side) noexcept nogil:
    """`rtol`, or else SciPy's default."""
    cdef double epsilon = 1.0 / (1LL << (52 if job.double_precision else 23))
    if not svd_options(job).rtol < 0:
        return svd_options(job).rtol
    return epsilon * longer_side if svd_options(job).task == PSEUDOINVERSE else epsilon
