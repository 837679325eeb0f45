"""Picks the SIMD variant, and loads its kernels at their first use."""

import os

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer

from allocdom._core.base import loading
from allocdom._core.base.system import instruction_sets


def choose_variant():
    available = instruction_sets()
    forced = os.environ.get("ALLOCDOM_SIMD", "").strip().lower()
    if forced and forced not in available:
        raise ImportError(f"ALLOCDOM_SIMD is {forced!r}, but this CPU runs only: {', '.join(available)}")
    return forced or available[len(available) - 1]


cdef str variant = choose_variant()
cdef list modules = []


def simd_variant():
    """The name of the SIMD kernels in use: "baseline", "avx2", "avx512" or "neon".

    >>> ad.simd_variant() in ("baseline", "avx2", "avx512", "neon")
    True
    """
    return variant


def use_variant(str name):
    """Lets tests run every variant in one process."""
    global variant
    if name not in instruction_sets():
        raise ValueError(f"this CPU cannot run the {name!r} kernels")
    variant = name
    for module in modules:
        (<KernelModule>module).loaded[0] = (<KernelModule>module).loaded[1] = NULL


cdef int vector_bytes() noexcept:
    return 64 if variant == "avx512" else 32 if variant == "avx2" else 16


@cython.final
cdef class KernelModule:
    """A module under simd/, such as "lanes.det". Each variant of it exports one function or table, as `entry`."""

    def __cinit__(self, str name):
        self.name = name
        modules.append(self)

    cdef void* load(self, bint double_precision) except NULL:
        if self.loaded[double_precision] == NULL:
            module = loading.load(f"allocdom._cpu.simd.{self.name}_{variant}_{64 if double_precision else 32}")
            self.loaded[double_precision] = PyCapsule_GetPointer(module.entry, NULL)
        return self.loaded[double_precision]
