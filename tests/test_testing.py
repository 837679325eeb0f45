import re

import pytest
from support import run_python

import allocdom as ad
from allocdom.testing import assert_no_leaks, assert_peak, fail_allocation

SUITE = """
import ctypes, pytest
kept = []

@pytest.fixture
def data(allocdom_domain):
    return allocdom_domain.ones(3)

def test_clean(allocdom_domain, manual_stream, data):
    cycle = [data.copy(stream=manual_stream)]
    cycle.append(cycle)
    manual_stream.submit(int, "unnoticed")

def test_leak(allocdom_domain):
    kept.append(allocdom_domain.zeros(3))

def test_overrun(allocdom_domain):
    buffer = allocdom_domain.allocate(3)
    ctypes.memset(buffer.address, 0, 4)
"""


def test_the_pytest_plugin_is_found_through_its_entry_point(tmp_path):
    (tmp_path / "test_user.py").write_text(SUITE)
    output = run_python(
        "-m", "pytest", "-c", "/dev/null", "-p", "no:cacheprovider", "-rA", tmp_path, check=False
    ).stdout
    assert re.findall(r"^(?:FAILED|ERROR) \S*::(\w+)", output, re.MULTILINE) == ["test_leak", "test_overrun"]
    assert re.search(r"1 leaked.*\n.*test_user.py:15", output) and re.search(r"canary after.*test_user.py:18", output)


def test_assert_no_leaks(dom):
    kept = [dom.zeros(1)]
    with assert_no_leaks(dom):
        dom.zeros(2)
    with pytest.raises(AssertionError, match="1 leaked in domain 'test', 24 B"), assert_no_leaks(dom):
        kept.append(dom.zeros(3))


def test_assert_peak(dom):
    dom.allocate("1MiB")
    with assert_peak(dom, "1KiB"):
        dom.allocate(1024)
    with pytest.raises(AssertionError, match="1,025 B"), assert_peak(dom, 1024):
        dom.allocate(1025)


@pytest.mark.parametrize("persistent", [False, True])
def test_fail_allocation(dom, persistent):
    outcomes = []
    with fail_allocation(2, domain=dom, persistent=persistent) as plan:
        for _ in range(3):
            ad.Domain().zeros(1)
            try:
                outcomes.append(dom.child().zeros(1).size)
            except ad.OutOfMemoryError:
                outcomes.append(None)
    assert (outcomes, plan.count, plan.fired) == ([1, None, None if persistent else 1], 3, True)
    assert dom.zeros(1).size
