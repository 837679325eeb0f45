import runpy
import sys

import kernel_agreement
import pytest
from support import ROOT

import allocdom as ad


@pytest.fixture
def dom():
    return ad.Domain("test", kind="device")


class TestLinearAlgebra(kernel_agreement.LinearAlgebra):
    pass


class TestOperations(kernel_agreement.Operations):
    pass


def test_the_kalman_tracker(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["kalman_on_device.py", "cuda:0", "--tracks", "200"])
    runpy.run_path(str(ROOT / "examples" / "kalman_on_device.py"), run_name="__main__")
    assert "agrees with NumPy" in capsys.readouterr().out
