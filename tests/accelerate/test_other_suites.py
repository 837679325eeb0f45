"""The installed tests of NumPy, SciPy and scikit-learn, inside `accelerate()`."""

import re

import pytest
from support import LONG, ROOT, run_python

QUICK = {"numpy.linalg.tests.test_linalg": "", "numpy._core.tests.test_multiarray": "matmul"}
SLOW = {
    "numpy._core.tests.test_ufunc": "matmul or matvec or vecmat",
    "scipy.linalg": "",
    "sklearn.mixture": "",
    "sklearn.decomposition": "",
    "sklearn.gaussian_process": "",
}
SUITES = QUICK | SLOW if LONG else QUICK


@pytest.mark.parametrize("suite", SUITES)
def test_another_librarys_tests_pass(suite):
    pytest.importorskip(suite)
    options = ["-q", "--tb=short", "-c", "/dev/null", "-p", "no:cacheprovider", "-p", "accelerating", "-m", "not slow"]
    arguments = ["-m", "pytest", *options, "-k", SUITES[suite], "--pyargs", suite]
    output = run_python(*arguments, PYTHONPATH=str(ROOT / "tests")).stdout
    assert int(re.search(r"calls served: (\d+)", output)[1]) > 0
