from pathlib import Path

import pytest
import scipy.linalg
from support import ROOT, run_python

TESTS = Path(scipy.linalg.__file__).parent / "tests"
CLASSES = {
    "test_basic.py": ["TestSolve", "TestSolveTriangular", "TestInv", "TestDet", "TestLstsq", "TestPinv"],
    "test_decomp.py": [
        "TestQR",
        "TestEigh",
        "TestSVD_GESDD",
        "TestSVD_GESVD",
        "TestSVDVals",
        "test_gesdd_nan_error_message",
    ],
    "test_decomp_lu.py": ["TestLUFactor", "TestLUSolve"],
    "test_decomp_cholesky.py": ["TestCholesky", "TestOverwrite", "TestChoFactor"],
    "test_decomp_polar.py": ["test_precomputed_cases", "test_verify_cases", "test_empty"],
    "test_matfuncs.py": ["TestExpM"],
}
# One expects a KeyError where we raise ValueError, and the other matches the wording of a TypeError.
DIFFERENT_ERRORS = "test_wrong_assume_a or test_incompatible_dtype_input"


@pytest.mark.skipif(not TESTS.is_dir(), reason="SciPy's tests are not installed")
def test_scipys_own_tests_pass_on_our_routines():
    chosen = [
        f"{TESTS / file}::{name}"
        for file, names in CLASSES.items()
        for name in names
        if f" {name}" in (TESTS / file).read_text()
    ]
    options = ["-q", "--tb=short", "-c", "/dev/null", "-p", "no:cacheprovider", "-p", "scipy_stand_in"]
    output = run_python(
        "-m", "pytest", *options, "-k", f"not ({DIFFERENT_ERRORS})", *chosen, PYTHONPATH=str(ROOT / "tests")
    ).stdout
    assert "stand-ins never called: []" in output
