import pytest
from doc_examples import manual_examples, public_names, run_docstring
from support import run_python

DOCSTRINGS = {
    name: member.__doc__ for name, member in public_names() if ".opencl." in name and "opencl." in member.__doc__
}
EXAMPLES = manual_examples("OpenCL")


@pytest.mark.parametrize("name", DOCSTRINGS)
def test_docstrings(name):
    run_docstring(name, DOCSTRINGS[name])


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_manual(name):
    assert run_python("-c", EXAMPLES[name]).stderr == ""


def test_the_kalman_tracker(device):
    assert "agrees with NumPy" in run_python("examples/kalman_on_device.py", device).stdout
