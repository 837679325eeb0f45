"""What several test files share."""

import importlib.util
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import allocdom as ad
from allocdom._core.base.system import instruction_sets

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("ALLOCDOM_DATA", ROOT.parent / "shared" / "data"))
LONG = bool(os.environ.get("ALLOCDOM_LONG_TESTS"))
SANITIZED = bool(os.environ.get("ALLOCDOM_SANITIZED"))
VARIANTS = [ad.simd_variant()] if os.environ.get("ALLOCDOM_SIMD") else instruction_sets()
MiB = 1 << 20
DTYPES = [np.float32, np.float64, np.complex64, np.complex128]
S = np.array([[4.0, 2.0], [2.0, 3.0]])
S_LOWER = np.array([[2.0, 0.0], [1.0, np.sqrt(2)]])

# A sanitizer maps memory of its own beside the program's, and stops the program at what it finds.
unsanitized = pytest.mark.skipif(SANITIZED, reason="a sanitizer would change what this observes")


def needs(name, is_there=None):
    """Skips for want of a module, or of a tool that `is_there` tells of. CI must not skip, so there it fails."""
    if not (importlib.util.find_spec(name) if is_there is None else is_there):
        (pytest.fail if os.environ.get("ALLOCDOM_REQUIRE_DRIVERS") else pytest.skip)(f"{name} is not installed")


def run_python(*arguments, check=True, **environment):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **environment},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_script(code, **environment):
    """Runs code in a new process, which must end cleanly and quietly. Returns its output."""
    preamble = "import os, sys, time, threading\nimport numpy as np\nimport allocdom as ad\n"
    result = run_python("-W", "ignore::DeprecationWarning", "-c", preamble + textwrap.dedent(code), **environment)
    assert result.stderr == ""
    return result.stdout.strip()


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.001)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def random_array(shape, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values, dtype)


def positive_definite(batch, n, dtype=np.float64, seed=0):
    root = random_array((*batch, n, n), np.result_type(dtype, np.float64), seed)
    return (root @ root.conj().mT / n + np.eye(n)).astype(dtype)


def assert_close(actual, expected, slack=50):
    """Equal in shape and dtype, and in value to a few roundings of the largest element."""
    actual = actual.numpy() if hasattr(actual, "numpy") else actual
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    tolerance = slack * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def assert_same(buffer, expected):
    np.testing.assert_array_equal(buffer.numpy(), expected, strict=True)


def _spaced(array):
    wide = np.full((*array.shape[:-2], 2 * array.shape[-2], 3 * array.shape[-1]), np.nan, array.dtype)
    wide[..., ::2, 1::3] = array
    return wide[..., ::2, 1::3]


def _inset(array):
    wide = np.full((*array.shape[:-2], array.shape[-2] + 1, array.shape[-1] + 3), np.nan, array.dtype)
    wide[..., 1:, 1:-2] = array
    return wide[..., 1:, 1:-2]


# Each gives the same matrices with other strides. Any gaps hold NaN.
LAYOUTS = {
    "C": lambda array: array.copy(),
    "F": lambda array: array.copy("F"),
    "columns": lambda array: array.mT.copy().mT,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "rows reversed": lambda array: array[..., ::-1, :].copy()[..., ::-1, :],
    "spaced": _spaced,
    "inset": _inset,
}
