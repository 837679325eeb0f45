"""Chooses what the CUDA tests run on: the doubles, or with ALLOCDOM_TEST_GPU=1 a real GPU."""

import contextlib
import os
import types

import numpy as np
import pytest
from cuda.bindings import driver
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


def checked(result):
    """The value, if any, from a function of `cuda.bindings.driver`."""
    status, *values = result
    assert not status, status
    return values[0] if values else None


@contextlib.contextmanager
def primary_context(device=0):
    checked(driver.cuCtxPushCurrent(checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(device))))))
    try:
        yield
    finally:
        checked(driver.cuCtxPopCurrent())


@contextlib.contextmanager
def foreign_stream(blocking=False):
    """Another library's stream, which is destroyed after the block."""
    with primary_context():
        handle = int(checked(driver.cuStreamCreate(not blocking)))
    yield types.SimpleNamespace(handle=handle)
    checked(driver.cuStreamDestroy(handle))


def write_words(address, value, count, handle, device=0):
    """Queues a write that allocdom is not told about."""
    with primary_context(device):
        checked(driver.cuMemsetD32Async(address, value, count, handle))


@contextlib.contextmanager
def held(stream):
    """Nothing queued on the stream inside the block runs before its end."""
    if doubles:
        with doubles.switched("hold", stream):
            yield
        return
    word = ad.Domain().zeros(1, np.uint32, kind="pinned")
    with primary_context():
        checked(driver.cuStreamWaitValue32(stream.handle, word.address, 1, 0))
    try:
        yield
    finally:
        word[0] = 1
        with primary_context():
            checked(driver.cuStreamSynchronize(stream.handle))
