"""SciPy's BLAS and LAPACK, loaded on first need.

They are column-major, and a matrix stored by rows is its own transpose to them: so triangles are flipped and
operands swapped, and nothing is transposed.
"""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer

from allocdom._core.base.loading import load

cdef Routines routines[4]
cdef bint loaded = False


cdef void* pointer_to(dict table, str name) except NULL:
    capsule = table[name]
    cdef const char* signature = PyCapsule_GetName(capsule)
    if b"(int *" not in <bytes>signature and b", int *" not in <bytes>signature:
        raise ImportError(f"allocdom needs a SciPy whose {name} takes 32-bit integers, not {signature.decode()}")
    return PyCapsule_GetPointer(capsule, signature)


cdef int load_lapack() except -1:
    global loaded
    cdef int i
    if loaded:
        return 0
    table = {
        **load("scipy.linalg.cython_blas").__pyx_capi__,
        **load("scipy.linalg.cython_lapack").__pyx_capi__,
    }
    for i, prefix in enumerate("sdcz"):
        routines[i] = Routines(
            gemm=<Gemm>pointer_to(table, f"{prefix}gemm"),
            gemv=<Gemv>pointer_to(table, f"{prefix}gemv"),
            syrk=<Syrk>pointer_to(table, f"{prefix}syrk"),
            herk=<Syrk>pointer_to(table, f"{prefix}syrk" if prefix in "sd" else f"{prefix}herk"),
            trsm=<Trsm>pointer_to(table, f"{prefix}trsm"),
            trsv=<Trsv>pointer_to(table, f"{prefix}trsv"),
            getrf=<Getrf>pointer_to(table, f"{prefix}getrf"),
            getrs=<Getrs>pointer_to(table, f"{prefix}getrs"),
            getri=<Getri>pointer_to(table, f"{prefix}getri"),
            gecon=<Estimator>pointer_to(table, f"{prefix}gecon"),
            pocon=<Estimator>pointer_to(table, f"{prefix}pocon"),
            dot=pointer_to(table, f"{prefix}dot" if prefix in "sd" else f"{prefix}dotu"),
            lange=pointer_to(table, f"{prefix}lange"),
            lanhe=pointer_to(table, f"{prefix}lansy" if prefix in "sd" else f"{prefix}lanhe"),
        )
    loaded = True
    return 0


cdef Routines* routines_for(Job* job) noexcept nogil:
    return &routines[2 * (job.reals_per_element - 1) + job.double_precision]
