import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import allocdom as ad
from allocdom import pickling

# A 2 × 2 buffer of int16 in Fortran order, as format 1 stores it.
STORED = b"callocdom.pickling\nload_buffer\n(I1\nC\x08\x01\x00\x03\x00\x02\x00\x04\x00V<i2\n(I2\nI2\ntVF\ntR."


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("dtype", ["d", "?", "F", ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "view", [lambda b: b, lambda b: b.T, lambda b: b[::-1, 1], lambda b: b[:0], lambda b: b[1, 1, ...]]
)
def test_round_trip(dom, protocol, dtype, view):
    buffer = view(dom.array(np.arange(6).reshape(2, 3), dtype, kind="shared"))
    loaded = pickle.loads(pickle.dumps(buffer, protocol))
    np.testing.assert_array_equal(loaded.numpy(), buffer.numpy(), strict=True)
    assert (loaded.kind, loaded.domain, loaded.readonly) == ("host", ad.default_domain(), False)


def test_out_of_band_makes_no_copy_and_loads_by_value(dom):
    buffer, parts = dom.ones((50, 50), order="F"), []
    data = pickle.dumps(buffer, 5, buffer_callback=parts.append)
    assert len(data) < 200 and np.asarray(parts[0]).ctypes.data == buffer.address
    loaded = pickle.loads(data, buffers=parts)
    buffer.fill(0)
    assert loaded[0, 0] == 1 and loaded.f_contiguous


def test_pickling_makes_a_reads_checks(dom):
    buffer = dom.ones(2)
    with buffer.write(), pytest.raises(ad.MappedError):
        pickle.dumps(buffer)


def test_copies_stay_in_their_domain(dom):
    buffer = dom.ones((2, 3))
    shallow, (first, second) = copy.copy(buffer), copy.deepcopy([buffer, buffer])
    buffer.fill(0)
    assert first is second and first.domain is shallow.domain is dom and first[0, 0] == shallow[0, 0] == 1


def test_stored_formats(dom):
    previous = ad.set_default_domain(dom)
    loaded = pickle.loads(STORED)
    ad.set_default_domain(previous)
    assert (loaded.numpy().tolist(), loaded.domain) == ([[1, 2], [3, 4]], dom)
    with pytest.raises(pickle.UnpicklingError, match="newer allocdom"):
        pickling.load_buffer(pickling.FORMAT_VERSION + 1)
