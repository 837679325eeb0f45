"""Chooses what the CUDA tests run on: the doubles, or with ALLOCDOM_TEST_GPU=1 a real GPU."""

import contextlib
import os

import numpy as np
import pytest
from doubles import Doubles

import allocdom as ad
from allocdom import cuda

REAL = bool(os.environ.get("ALLOCDOM_TEST_GPU"))
doubles = None if REAL else Doubles()

doubles_only = pytest.mark.skipif(REAL, reason="needs the doubles")
real_only = pytest.mark.skipif(not REAL, reason="needs a real GPU")
managed = pytest.mark.skipif(
    REAL and not os.environ.get("ALLOCDOM_TEST_MANAGED"), reason="set ALLOCDOM_TEST_MANAGED=1 to use managed memory"
)
two_gpus = pytest.mark.skipif(cuda.device_count() < 2, reason="needs two GPUs")
KINDS = ["pinned", "device", pytest.param("managed", marks=managed)]


@contextlib.contextmanager
def held(stream):
    """Nothing queued on the stream inside the block runs before its end."""
    if doubles:
        with doubles.switched("hold", stream):
            yield
        return
    from cuda.bindings import driver

    word = ad.Domain().zeros(1, np.uint32, kind="pinned")
    with stream.context:
        (status,) = driver.cuStreamWaitValue32(stream.handle, word.address, 1, 0)
    assert not status
    try:
        yield
    finally:
        word[0] = 1
        with stream.context:
            driver.cuStreamSynchronize(stream.handle)
