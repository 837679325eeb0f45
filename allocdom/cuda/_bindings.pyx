"""cuBLAS and cuSOLVER, from nvmath-python's bindings, with their errors as ours."""

import functools

cimport cython

from allocdom._core.base.loading import load
from allocdom.errors import CudaError, CudaUnavailableError

cdef str ADVICE = "install allocdom[cuda12] or allocdom[cuda13]"


@cython.final
cdef class LibraryFunction:
    """`name` is the module's and the function's, such as "cublas.dgemm"."""

    cdef readonly str name, library
    cdef object function, failures, absences

    def __init__(self, str name):
        self.name = name
        self.library, _, function_name = name.partition(".")
        try:
            self.function = getattr(load(f"nvmath.bindings.{self.library}"), function_name)
        except ImportError as error:
            raise CudaUnavailableError(f"{name} needs nvmath-python: {ADVICE}") from error
        self.failures = load("nvmath.bindings.cublas").cuBLASError, load("nvmath.bindings.cusolver").cuSOLVERError
        self.absences = load("cuda.pathfinder").DynamicLibNotFoundError

    def __call__(self, *arguments):
        try:
            return self.function(*arguments)
        except self.failures as error:
            raise CudaError(f"{self.name} failed with {error}", call=self.name, code=int(error.status)) from None
        except self.absences as error:
            raise CudaUnavailableError(f"the library of {self.name} was not found: {ADVICE}") from error


library_function = functools.cache(LibraryFunction)
