"""Every name in `linalg` against SciPy. The comparison runs in another process, so that a crash fails one test."""

import inspect
import multiprocessing
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import pytest
import scipy.linalg
from linalg_calls import CALLS
from linalg_comparison import differences

from allocdom import linalg

# They take sizes and names, not matrices.
NO_OPERANDS = """
    dft hadamard helmert hilbert invhilbert invpascal pascal find_best_blas_type get_blas_funcs get_lapack_funcs
"""
NAMES = [name for name in dir(linalg) if name not in NO_OPERANDS.split()]


@pytest.fixture(scope="module")
def workers():
    """Holds the one that is alive."""
    alive = []
    yield alive
    for worker in alive:
        worker.shutdown()


def test_every_function_of_scipys_is_here():
    functions = {name for name in scipy.linalg.__all__ if inspect.isroutine(getattr(scipy.linalg, name))}
    assert functions - set(dir(linalg)) == set(NAMES) - set(CALLS) == set()


@pytest.mark.parametrize("name", NAMES)
def test_results_are_scipys(name, workers, tmp_path):
    if not workers:
        workers.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    try:
        found = workers[0].submit(differences, name, tmp_path / "progress").result()
    except BrokenExecutor:
        workers.pop().shutdown()
        found = [f"a crash in {(tmp_path / 'progress').read_text().strip()}"]
    assert not found, "\n".join([f"{len(found)} cases differ:", *found[:8]])
