"""The kernels compile with the real NVRTC, and small matrices stay in registers."""

import itertools
import re

import bare_kernel_cases as cases
import numpy as np
import pytest
from bare_kernels import RecordedPlan
from support import LONG, needs, unsanitized

pytestmark = unsanitized

SMALL = [cases.cholesky, cases.solve, cases.inv, cases.det, cases.matmul, cases.eigh, cases.svd, cases.qr]
SIZES = list(itertools.product(range(1, 7), ["f4", "f8", "c8", "c16"])) if LONG else [(6, "f8"), (4, "c16")]


@pytest.fixture(scope="module")
def nvrtc():
    needs("cuda.bindings")
    from cuda.bindings import nvrtc

    try:
        nvrtc.nvrtcVersion()
    except Exception:  # The type differs between versions of the bindings.
        needs("NVRTC", False)
    return nvrtc


def compiler_log(nvrtc, case, architecture):
    name, options, inputs, expected = case[0](*case[1:])
    plan = RecordedPlan("cuda", name, case[3], options, inputs + [np.zeros_like(each) for each in expected])
    kernel = plan.launches[-1][0]
    _, program = nvrtc.nvrtcCreateProgram(kernel.source.encode(), b"kernel.cu", 0, [], [])
    flags = [f"--gpu-architecture={architecture}".encode(), b"--ptxas-options=-v", b"--no-cache"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert not status, log.decode()
    return log.decode()


@pytest.mark.parametrize("case", cases.CASES, ids=cases.name_of)
def test_every_kernel_compiles(nvrtc, case):
    assert "sm_80" in compiler_log(nvrtc, case, "sm_80")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("case", [(make, 1000, *size) for make in SMALL for size in SIZES], ids=cases.name_of)
def test_nothing_spills_up_to_order_6(nvrtc, case, architecture):
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", compiler_log(nvrtc, case, architecture))) == {"0"}
