"""Which routine, with which options, stands behind each of NumPy's gufuncs."""

import numpy as np

cimport numpy as cnp
from libc.math cimport exp, fabs

from allocdom._accelerate.inner_loop cimport Filter, Replacement
from allocdom._accelerate.replay cimport LoopCall
from allocdom._core.dispatch.signature cimport CommonOptions
from allocdom._cpu.options.cholesky cimport CholeskyOptions
from allocdom._cpu.options.eigh cimport ALL_VALUES, EighOptions
from allocdom._cpu.options.matmul cimport MatmulOptions
from allocdom._cpu.options.qr cimport PACKED, UNPACKED, QrOptions
from allocdom._cpu.options.solve cimport FULL, GENERAL, SolveOptions
from allocdom._cpu.options.svd cimport DIVIDE_AND_CONQUER, LEAST_SQUARES, VALUES, VECTORS, SvdOptions
from allocdom.linalg._near_singular cimport SquareMatrix, has_tiny_determinant, has_tiny_pivot

import allocdom.linalg  # no-cython-lint: it declares the routines
from allocdom._cpu.host_routine import declared

cdef CommonOptions CHECKED = CommonOptions(True, False, False)


cdef inline bint product_may_win(Py_ssize_t count, Py_ssize_t m, Py_ssize_t k, Py_ssize_t n) noexcept nogil:
    """One product is BLAS's unless it is long and thin. Found by measuring."""
    if count > 1:
        return count * (m * k * n + 256) > 2048 and <double>m * k * n <= 64 * 64 * 64
    if k <= 16:
        return min(m, n) <= 16 and max(m, n) >= 256
    return k >= 128 and min(m, n) > 1 and max(m, n) <= 8


cdef bint matmul_may_win(const Py_ssize_t* lengths) noexcept nogil:
    return product_may_win(lengths[0], lengths[1], lengths[2], lengths[3])


cdef bint matvec_may_win(const Py_ssize_t* lengths) noexcept nogil:
    return product_may_win(lengths[0], lengths[1], lengths[2], 1)


cdef bint vecmat_may_win(const Py_ssize_t* lengths) noexcept nogil:
    return product_may_win(lengths[0], 1, lengths[1], lengths[2])


cdef bint vecdot_may_win(const Py_ssize_t* lengths) noexcept nogil:
    return lengths[0] >= 64 and lengths[1] <= 64


cdef Replacement product(str name, str signature, str dtypes, str operands, Filter may_win):
    cdef MatmulOptions options = MatmulOptions(CommonOptions(False, False, False), -1, False, [1, 0], [0, 0])
    routine = declared["matmul", "c(m?,n?)"]
    cdef Replacement replacement = Replacement(
        f"numpy.{name}", getattr(np, name), signature, dtypes, routine, <size_t>&options, operands, True
    )
    replacement.may_win = may_win
    return replacement


cdef bint qr_may_win(const Py_ssize_t* lengths) noexcept nogil:
    """Our kernels gain from a batch. One long matrix is LAPACK's."""
    return lengths[0] > 2 or lengths[1] * lengths[2] <= 320


cdef bint svd_may_win(const Py_ssize_t* lengths) noexcept nogil:
    return lengths[0] > 1 or lengths[1] * lengths[2] <= 768


cdef bint lstsq_may_win(const Py_ssize_t* lengths) noexcept nogil:
    return lengths[0] == 1 and lengths[1] > lengths[2]


cdef inline double* address_of(LoopCall* call, int argument, Py_ssize_t matrix) noexcept nogil:
    return <double*>(call.args[argument] + matrix * call.steps[argument])


cdef inline SquareMatrix square(
    LoopCall* call, int argument, Py_ssize_t matrix, int first_step, int dtype_id
) noexcept nogil:
    """NumPy lists a step for each argument, and then those along each argument's own axes."""
    cdef char* data = <char*>address_of(call, argument, matrix)
    return SquareMatrix(data, call.lengths[1], call.steps[first_step], call.steps[first_step + 1], dtype_id)


cdef bint cholesky_in_doubt(LoopCall* call, Py_ssize_t matrix, int dtype_id) noexcept nogil:
    return has_tiny_pivot(square(call, 0, matrix, 2, dtype_id), square(call, 1, matrix, 4, dtype_id))


cdef bint det_in_doubt(LoopCall* call, Py_ssize_t matrix, int dtype_id) noexcept nogil:
    cdef double* det = address_of(call, 1, matrix)
    cdef double size = fabs(det[0]) + (fabs(det[1]) if dtype_id == cnp.NPY_CDOUBLE else 0)
    return has_tiny_determinant(square(call, 0, matrix, 2, dtype_id), size)


cdef bint slogdet_in_doubt(LoopCall* call, Py_ssize_t matrix, int dtype_id) noexcept nogil:
    return has_tiny_determinant(square(call, 0, matrix, 3, dtype_id), exp(address_of(call, 2, matrix)[0]))


cdef bint lstsq_in_doubt(LoopCall* call, Py_ssize_t matrix, int dtype_id) noexcept nogil:
    """Unless the rank is full by a wide margin."""
    cdef double* values = address_of(call, 6, matrix)
    cdef double smallest = (<double*>(<char*>values + (call.lengths[2] - 1) * call.steps[call.step_count - 1]))[0]
    return not (smallest > 2 * address_of(call, 2, matrix)[0] * values[0] and smallest > 1e-12 * values[0])


cdef Replacement linear(str function, str gufunc, str signature, tuple routine, void* options, str operands):
    """`numpy.linalg` computes in double precision, whatever it is given."""
    found = getattr(getattr(np.linalg, "_umath_linalg", None), gufunc, None)
    cdef Replacement replacement = Replacement(
        f"numpy.linalg.{function}", found, signature, "dD", declared[routine], <size_t>options, operands,
        function == "det",
    )
    if function == "cholesky":
        replacement.is_in_doubt = cholesky_in_doubt
    elif function == "det":
        replacement.is_in_doubt = det_in_doubt
    elif function == "slogdet":
        replacement.is_in_doubt = slogdet_in_doubt
    elif function == "qr":
        replacement.may_win = qr_may_win
    elif function == "svd":
        replacement.may_win = svd_may_win
    elif function == "lstsq":  # For complex numbers our residues are complex, as SciPy's are, and NumPy's are real.
        replacement.dtypes, replacement.may_win, replacement.is_in_doubt = "d", lstsq_may_win, lstsq_in_doubt
    return replacement


def replacements():
    cdef CholeskyOptions lower = CholeskyOptions(CHECKED, True), upper = CholeskyOptions(CHECKED, False)
    cdef SolveOptions solves = SolveOptions(CHECKED, GENERAL, FULL, False, False, False, False, False, True)
    cdef SolveOptions inverts = solves
    inverts.inverts = True
    cdef EighOptions below = EighOptions(CHECKED, True, 1, ALL_VALUES, 0, 0, 0, 0)
    cdef EighOptions above = EighOptions(CHECKED, False, 1, ALL_VALUES, 0, 0, 0, 0)
    cdef SvdOptions values = SvdOptions(CHECKED, VALUES, DIVIDE_AND_CONQUER, 0, -1)
    cdef SvdOptions vectors = SvdOptions(CHECKED, VECTORS, DIVIDE_AND_CONQUER, 0, -1)
    cdef SvdOptions fits = SvdOptions(CHECKED, LEAST_SQUARES, DIVIDE_AND_CONQUER, 0, -1)
    cdef QrOptions packs = QrOptions(CHECKED, PACKED, False), unpacks = QrOptions(CHECKED, UNPACKED, False)
    eigh, eigvalsh = ("eigh", "w(n):real, v(n,n)"), ("eigvalsh", "w(n):real")
    thin_svd, full_svd = ("svd", "u(m,min), s(min):real, vh(min,n)"), ("svd", "u(m,m), s(min):real, vh(n,n)")
    lstsq = ("lstsq", "x(n,k?), residues(k?), rank():int64, s(min):real")
    return [
        product("matmul", "(n?,k),(k,m?)->(n?,m?)", "fdFD", "0 1 2", matmul_may_win),
        product("matvec", "(m,n),(n)->(m)", "fdFD", "0 1column 2column", matvec_may_win),
        # For complex numbers these two conjugate the first vector, which our product does not.
        product("vecmat", "(n),(n,m)->(m)", "fd", "0row 1 2row", vecmat_may_win),
        product("vecdot", "(n),(n)->()", "fd", "0row 1column 2number", vecdot_may_win),
        linear("cholesky", "cholesky_lo", "(m,m)->(m,m)", ("cholesky", "c(n,n)"), &lower, "0 1"),
        linear("cholesky", "cholesky_up", "(m,m)->(m,m)", ("cholesky", "c(n,n)"), &upper, "0 1"),
        linear("solve", "solve", "(m,m),(m,n)->(m,n)", ("solve", "x(n,k?)"), &solves, "0 1 2"),
        linear("solve", "solve1", "(m,m),(m)->(m)", ("solve", "x(n,k?)"), &solves, "0 1column 2column"),
        linear("inv", "inv", "(m,m)->(m,m)", ("inv", "x(n,n)"), &inverts, "0 1"),
        linear("det", "det", "(m,m)->()", ("det", "det():double"), &CHECKED, "0 1"),
        linear("slogdet", "slogdet", "(m,m)->(),()", ("slogdet", "sign(), logabsdet():real"), &CHECKED, "0 1 2"),
        linear("eigh", "eigh_lo", "(m,m)->(m),(m,m)", eigh, &below, "0 1 2"),
        linear("eigh", "eigh_up", "(m,m)->(m),(m,m)", eigh, &above, "0 1 2"),
        linear("eigvalsh", "eigvalsh_lo", "(m,m)->(m)", eigvalsh, &below, "0 1"),
        linear("eigvalsh", "eigvalsh_up", "(m,m)->(m)", eigvalsh, &above, "0 1"),
        linear("qr", "qr_r_raw", "(m,n)->(p)", ("qr", "h(m,n), tau(min)"), &packs, "0 0 1"),
        linear("qr", "qr_reduced", "(m,n),(k)->(m,k)", ("qr", "q(m,min)"), &unpacks, "0 1 2"),
        linear("qr", "qr_complete", "(m,n),(n)->(m,m)", ("qr", "q(m,m)"), &unpacks, "0 1 2"),
        linear("svd", "svd", "(m,n)->(p)", ("svdvals", "s(min):real"), &values, "0 1"),
        linear("svd", "svd_s", "(m,n)->(m,p),(p),(p,n)", thin_svd, &vectors, "0 1 2 3"),
        linear("svd", "svd_f", "(m,n)->(m,m),(p),(n,n)", full_svd, &vectors, "0 1 2 3"),
        linear("lstsq", "lstsq", "(m,n),(m,nrhs),()->(n,nrhs),(nrhs),(),(p)", lstsq, &fits, "0 1 3 4 5 6"),
    ]
