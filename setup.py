"""Builds the Cython modules, and the SIMD kernels once for each instruction set and precision."""

import os
import platform
import shlex
import subprocess
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

GENERATED = Path("build/cython")
KERNELS = Path("allocdom/_compute/simd.pyx")
HEADERS = sorted(str(path) for path in Path("allocdom").rglob("*.h"))
JOBS = len(os.sched_getaffinity(0))

DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "autotestdict": False,
    "freethreading_compatible": True,
    "binding": False,  # the interpreter calls plain built-in methods fastest
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "embedsignature": True,
    "embedsignature.format": "clinic",
}
MACROS = [("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")]
FLAGS = [
    "-g0",
    "-fno-math-errno",
    "-fno-plt",
    "-fvisibility=hidden",
    "-DCYTHON_INLINE=inline __attribute__((always_inline))",
]
# Wide copies of structs that were just filled field by field stall the processor.
CORE_FLAGS = ["-O2", "-fno-tree-vectorize"]
# Plain loops, for the compiler to vectorize. Fused multiply-adds would round random numbers unlike NumPy.
OWN_FLAGS = {"casts": ["-O3"], "drawing": ["-O3", "-ffp-contract=off"]}
# GCC would clear objects with `rep stos`, which takes longer to start than memset takes to finish.
GCC_CORE_FLAGS = ["-mstringop-strategy=libcall"] if platform.machine() == "x86_64" else []
KERNEL_FLAGS = ["-O3", "-ffp-contract=fast", "-fno-tree-vectorize"]
# Unlike Clang, GCC has to be told to unroll tiles so that they stay in registers, and to interleave chains.
GCC_KERNEL_FLAGS = [
    "--param=max-completely-peeled-insns=1000",
    "--param=max-completely-peel-times=24",
    "-fno-tree-loop-distribute-patterns",
    "-fschedule-insns",
    "-fsched-pressure",
]
INSTRUCTION_SETS = {
    "x86_64": {
        "baseline": [],
        "avx2": ["-mavx2", "-mfma", "-mf16c"],
        "avx512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma"],
    },
    "aarch64": {"neon": []},
}.get(platform.machine(), {"baseline": []})


def extension(name, source, flags, depends=()):
    return Extension(
        name,
        [str(source)],
        include_dirs=[numpy.get_include(), "allocdom/_core", "allocdom/_compute"],
        define_macros=MACROS,
        extra_compile_args=FLAGS + flags + shlex.split(os.environ.get("ALLOCDOM_CFLAGS", "")),  # last, so that they win
        depends=[*HEADERS, *depends],
    )


def compiler_is_gcc():
    command = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    return b"clang" not in subprocess.run([*command, "--version"], capture_output=True, check=True).stdout


def kernel_variants(translated):
    """One extension for each variant, all from the one translated source."""
    common = KERNEL_FLAGS + (GCC_KERNEL_FLAGS if compiler_is_gcc() else [])
    for instruction_set, flags in INSTRUCTION_SETS.items():
        for bits in (32, 64):
            name = f"simd_{instruction_set}_{bits}"
            source = translated.with_name(f"{name}.c")
            text = f'#define REAL_BITS {bits}\n#define PyInit_simd PyInit_{name}\n#include "simd.c"\n'
            if not source.exists() or source.read_text() != text:
                source.write_text(text)
            yield extension(f"allocdom._compute.{name}", source, common + flags, [str(translated)])


def extensions():
    sources = sorted(Path("allocdom").rglob("*.pyx"))
    usual = CORE_FLAGS + (GCC_CORE_FLAGS if compiler_is_gcc() else [])
    modules = [
        extension(".".join(path.with_suffix("").parts), path, OWN_FLAGS.get(path.stem, usual)) for path in sources
    ]
    for module in cythonize(modules, build_dir=str(GENERATED), compiler_directives=DIRECTIVES, nthreads=JOBS):
        if module.name.endswith(".simd"):
            yield from kernel_variants(GENERATED / KERNELS.with_suffix(".c"))
        else:
            yield module


if __name__ == "__main__":
    setup(ext_modules=list(extensions()), options={"build_ext": {"parallel": JOBS}})
