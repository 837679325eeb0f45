"""The benchmarks' ordinary programs, unchanged, with buffers for their inputs."""

import numpy as np
import pytest
from same_as_numpy import leaves

import allocdom as ad
from benchmarks.as_arrays import BufferGenerator
from benchmarks.small_matrix_programs import PROGRAMS


@pytest.mark.parametrize("program", PROGRAMS)
def test_results_are_the_same(program):
    ours, theirs = (leaves(program(rng, 50)()) for rng in (BufferGenerator(ad.Domain()), np.random.default_rng(0)))
    for found, expected in zip(ours, theirs, strict=True):
        tolerance = 1e5 * np.finfo(expected.dtype).eps if expected.dtype.char in "dD" else 1e-4
        np.testing.assert_allclose(np.asarray(found), expected, rtol=tolerance, atol=tolerance, strict=True)
