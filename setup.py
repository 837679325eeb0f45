"""Builds the Cython modules, and the SIMD kernels once for each instruction set and precision."""

import functools
import os
import platform
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

GENERATED = Path("build/cython")
SIMD = Path("allocdom/_cpu/simd")
BASE = Path("allocdom/_core/base")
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
    "-Wno-unused-function",  # A kernel seldom needs all of the helpers that it includes.
    "-Wno-sign-compare",
    "-DCYTHON_INLINE=inline __attribute__((always_inline))",
]
# Wide copies of structs that were just filled field by field stall the processor.
CORE_FLAGS = ["-O2", "-fno-tree-vectorize"]
# GCC would turn a loop over two axes into a call of memcpy.
GCC_CORE_FLAGS = ["-fno-tree-loop-distribute-patterns"]
if platform.machine() == "x86_64":
    # It would clear objects with `rep stos`, which takes longer to start than memset takes to finish.
    GCC_CORE_FLAGS.append("-mstringop-strategy=libcall")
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
if only := os.environ.get("ALLOCDOM_BUILD_SIMD"):  # for builds that never leave this machine
    INSTRUCTION_SETS = {only: INSTRUCTION_SETS[only]}


def extension(name, source, flags, depends=()):
    return Extension(
        name,
        [str(source)],
        include_dirs=[numpy.get_include(), str(BASE), str(SIMD)],
        define_macros=MACROS,
        extra_compile_args=FLAGS + flags + shlex.split(os.environ.get("ALLOCDOM_CFLAGS", "")),  # last, so that they win
        depends=[str(path) for path in (*BASE.glob("*.h"), *depends)],
    )


@functools.cache
def compiler_is_gcc():
    command = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    return b"clang" not in subprocess.run([*command, "--version"], capture_output=True, check=True).stdout


def kernel_variants(module):
    """One extension for each instruction set and precision, all from the one translated source."""
    translated = Path(module.sources[0])
    common = KERNEL_FLAGS + (GCC_KERNEL_FLAGS if compiler_is_gcc() else [])
    for instruction_set, flags in INSTRUCTION_SETS.items():
        for bits in (32, 64):
            stem, suffix = translated.stem, f"_{instruction_set}_{bits}"
            source = translated.with_stem(stem + suffix)
            text = f'#define REAL_BITS {bits}\n#define PyInit_{stem} PyInit_{stem}{suffix}\n#include "{stem}.c"\n'
            if not source.exists() or source.read_text() != text:
                source.write_text(text)
            yield extension(module.name + suffix, source, common + flags, [translated, *SIMD.glob("*.h")])


def flags_for(source):
    """A first line such as `# cflags: -O3` takes the place of the usual flags."""
    if own := re.match(r"# cflags: (.*)", source.read_text()):
        return own[1].split()
    return CORE_FLAGS + (GCC_CORE_FLAGS if compiler_is_gcc() else [])


def extensions():
    sources = {".".join(path.with_suffix("").parts): path for path in sorted(Path("allocdom").rglob("*.pyx"))}
    modules = [extension(name, path, flags_for(path)) for name, path in sources.items()]
    for module in cythonize(modules, build_dir=str(GENERATED), compiler_directives=DIRECTIVES, nthreads=JOBS):
        yield from kernel_variants(module) if sources[module.name].is_relative_to(SIMD) else [module]


if __name__ == "__main__":
    setup(ext_modules=list(extensions()), options={"build_ext": {"parallel": JOBS}})
