"""Picks the SIMD variant."""

import os

from cpython.pycapsule cimport PyCapsule_GetPointer

from allocdom._core.base.loading import load
from allocdom._core.base.system import instruction_sets


def choose_variant():
    available = instruction_sets()
    forced = os.environ.get("ALLOCDOM_SIMD", "").strip().lower()
    if forced and forced not in available:
        raise ImportError(f"ALLOCDOM_SIMD is {forced!r}, but this CPU runs only: {', '.join(available)}")
    return forced or available[len(available) - 1]


cdef str variant = choose_variant()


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
    loaded[0] = loaded[1] = NULL


cdef Kernels* kernels_for(bint double_precision) except NULL:
    if loaded[double_precision] == NULL:
        module = load(f"allocdom._cpu.simd.tiled.table_{variant}_{64 if double_precision else 32}")
        loaded[double_precision] = <Kernels*>PyCapsule_GetPointer(module.kernels, b"allocdom.kernels")
    return loaded[double_precision]
