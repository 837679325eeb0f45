import re

import pytest
from support import ROOT, run_python, unsanitized

from allocdom import linalg

PROGRAM = """
from typing import Any, assert_type

import numpy as np
import numpy.typing as npt

import allocdom as ad
from allocdom import linalg, ops

def use(buffer: ad.Buffer, array: npt.NDArray[np.float64], domain: ad.Domain) -> None:
    assert_type(linalg.cholesky(buffer), ad.Buffer)
    assert_type(linalg.cholesky(array), npt.NDArray[Any])
    assert_type(linalg.inv([[1.0]]), npt.NDArray[Any])
    assert_type(linalg.inv(array, domain=domain), ad.Buffer)
    assert_type(linalg.solve(array, buffer), ad.Buffer)
    assert_type(linalg.cho_solve(linalg.cho_factor(buffer), [1, 2]), ad.Buffer)
    assert_type(linalg.eigh(buffer), tuple[ad.Buffer, ad.Buffer])
    assert_type(linalg.svd(array)[1], npt.NDArray[Any])
    assert_type(linalg.slogdet(buffer).sign, ad.Buffer)
    assert_type(ops.add(buffer, 1), ad.Buffer)
    assert_type(ops.softmax(buffer @ buffer.mT), ad.Buffer)
    linalg.schur(buffer)
    linalg.choleski(buffer)
"""


@unsanitized
def test_results_have_types_and_a_misspelt_name_is_an_error():
    pytest.importorskip("mypy")
    errors = re.findall(
        "error: (.*)",
        run_python("-m", "mypy", "--config-file=", "--follow-imports=silent", "-c", PROGRAM, check=False).stdout,
    )
    assert len(errors) == 1, errors
    assert '"choleski"' in errors[0]


def test_the_stub_names_each_function_that_comes_from_scipy():
    stub = (ROOT / "allocdom" / "linalg" / "_scipy_names.pyi").read_text()
    assert set(re.findall(r"(?m)^(\w+): Callable", stub)) == set(dir(linalg)) - set(linalg.__all__)
