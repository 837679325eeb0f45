"""SciPy's BLAS and LAPACK, loaded on first need.

They are column-major, and a matrix stored by rows is its own transpose to them: so triangles are flipped and
operands swapped, and nothing is transposed.
"""

import contextlib

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer

from allocdom._core.base.loading import load

cdef list waiting = []  # for `load_lapack`: the address of a `Variants`, and its two names


cdef void* pointer_to(dict table, str name) except NULL:
    capsule = table[name]
    cdef const char* signature = PyCapsule_GetName(capsule)
    if b"(int *" not in <bytes>signature and b", int *" not in <bytes>signature:
        raise ImportError(f"allocdom needs a SciPy whose {name} takes 32-bit integers, not {signature.decode()}")
    return PyCapsule_GetPointer(capsule, signature)


cdef int declare(Variants* variants, str real_name, str complex_name) except -1:
    """Has `load_lapack` fill the variants in. The names lack their first letter, as in "gemm".

    With no complex name, complex dtypes get the real routine, for use on their parts.
    """
    waiting.append((<size_t>variants, real_name, complex_name))
    return 0


cdef int load_lapack() except -1:
    cdef int i
    if not waiting:
        return 0
    table = {**load("scipy.linalg.cython_blas").__pyx_capi__, **load("scipy.linalg.cython_lapack").__pyx_capi__}
    for entry in list(waiting):
        address, real_name, complex_name = entry
        names = [f"s{real_name}", f"d{real_name}"]
        for i, name in enumerate(names + ([f"c{complex_name}", f"z{complex_name}"] if complex_name else names)):
            (<Variants*><size_t>address).by_type[i] = pointer_to(table, name)
        with contextlib.suppress(ValueError):  # Another thread was faster.
            waiting.remove(entry)
    return 0
