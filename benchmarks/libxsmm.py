"""Batched products against a C loop over LIBXSMM. It needs a C compiler and Debian's libxsmm-dev."""

import ctypes
import itertools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import allocdom as ad
from allocdom import linalg
from benchmarks.linear_algebra import Form, batch_size
from benchmarks.peers import Contest


def compile_loop():
    """The loaded library, or None if it cannot be built here."""
    source = Path(__file__).with_name("libxsmm_loop.c")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "loop.so"
        command = ["cc", "-O2", "-fopenmp", "-shared", "-fPIC", source, "-o", library, "-lxsmm", "-lxsmmnoblas", "-lm"]
        return None if subprocess.run(command, capture_output=True, check=False).returncode else ctypes.CDLL(library)


def libxsmm_case(library, form, n):
    a, b = form.random(batch_size(n), n, n), form.random(batch_size(n), n, n)
    # LIBXSMM is spared the checks and the allocation, and gets aligned memory as our buffers do.
    arrays = [ad.Domain().array(each) for each in (a, b, a)]
    loop = getattr(library, f"multiply_{a.dtype.name}")
    arguments = (*(ctypes.c_void_p(each.address) for each in arrays), n, ctypes.c_long(len(a)), ad.get_num_threads())
    loop(*arguments)
    np.testing.assert_allclose(arrays[2].numpy(), a @ b, atol=1e-4)
    contest = Contest(form.interface, a=a, b=b)
    contest.names.update(loop=loop, arguments=arguments, kept=arrays)
    contest.statements["libxsmm"] = "loop(*arguments)"
    case = form.case("", contest, contest.ours(linalg.matmul, "{a}, {b}"), 1.1, 2 * a.size * n, 3 * a.nbytes)
    case.label = f"matmul {a.shape} {a.dtype.name} against LIBXSMM"
    return case


def rows(full):
    library = compile_loop()
    if library is None:
        print("skipped: LIBXSMM is not installed")
        return
    for n, dtype in itertools.product(range(6, 33) if full else [6, 8, 11, 12, 16, 23, 24, 32], "df"):
        yield libxsmm_case(library, Form(dtype, "C", False, "buffer"), n)
