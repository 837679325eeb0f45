"""The bare kernels under Oclgrind, which reports every data race and every access out of bounds."""

import glob
import os

import pytest
from bare_kernel_cases import CASES
from support import ROOT, needs, run_python, unsanitized

pytestmark = unsanitized

DRIVERS = glob.glob("/usr/lib*/oclgrind/liboclgrind-rt-icd.so")

RUN_CASES = """
import numpy as np, pyopencl as cl
from bare_kernel_cases import CASES, name_of
from bare_kernels import RecordedPlan, run_on_plain_buffers
from support import assert_close

queue = cl.CommandQueue(cl.create_some_context(False))
for case in CASES:
    name, options, inputs, expected = case[0](*case[1:])
    arrays = inputs + [np.zeros_like(each) for each in expected]
    report = run_on_plain_buffers(queue, RecordedPlan("opencl", name, case[3], options, arrays), arrays)
    assert not report.any(), name_of(case)
    for found, right in zip(arrays[len(inputs):], expected):
        assert_close(found, right, 200) if right.dtype.kind in "fc" else np.testing.assert_array_equal(found, right)
    print(name_of(case))
"""
RUN_FAULTY = """
import pyopencl as cl
queue = cl.CommandQueue(cl.create_some_context(False))
source = "__kernel void faulty(__global int *x) { x[0] = get_local_id(0); x[1] = 0; }"
cl.Program(queue.context, source).build().faulty(queue, (2,), (2,), cl.Buffer(queue.context, 0, 4)).wait()
"""


@pytest.fixture
def under_oclgrind(tmp_path):
    needs("pyopencl")
    needs("Oclgrind", bool(DRIVERS))
    (tmp_path / "oclgrind.icd").write_text(DRIVERS[0])
    settings = {"OCL_ICD_VENDORS": str(tmp_path), "OCLGRIND_DATA_RACES": "1", "PYOPENCL_NO_CACHE": "1"}
    settings["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    return lambda code: run_python("-c", code, **settings)


def test_no_kernel_races_or_leaves_its_operands(under_oclgrind):
    result = under_oclgrind(RUN_CASES)
    assert (result.stderr, len(result.stdout.split())) == ("", len(CASES))


def test_oclgrind_sees_both_faults(under_oclgrind):
    complaints = under_oclgrind(RUN_FAULTY).stderr
    assert "data race" in complaints and "Invalid write" in complaints
