import itertools

import numpy as np
import pytest
from allocdom._gpu.blocking_copy import staging_domain
from gpu import KINDS, doubles, doubles_only, held, managed, two_gpus
from support import MiB

import allocdom as ad
from allocdom._gpu.copies import CHUNK_BYTES

PARTS = [np.s_[...], np.s_[1:], np.s_[:, 1:3], np.s_[:, :, 2], np.s_[::-1, ::2, ::-2], np.s_[1, 2, 3, ...], np.s_[:0]]
ORIGINAL = np.arange(60, dtype=np.int16).reshape(3, 4, 5)


def check_copies(dom, source_place, target_place, stream):
    source = dom.array(-ORIGINAL, **source_place)
    for part, order in itertools.product(PARTS, "CF"):
        target, expected = dom.array(ORIGINAL, order=order, **target_place), ORIGINAL.copy()
        ad.copy(target[part], source[part], stream=stream)
        expected[part] *= -1
        np.testing.assert_array_equal(target.numpy(), expected)
        np.testing.assert_array_equal(target[part].numpy(), expected[part])


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("source", ["host", *KINDS])
@pytest.mark.parametrize("target", ["host", *KINDS])
def test_copies_touch_exactly_their_elements(dom, stream, source, target, queued):
    check_copies(dom, {"kind": source}, {"kind": target}, stream if queued else None)


@two_gpus
def test_copies_between_gpus(dom, stream):
    first, second = {"kind": "device", "device": 0}, {"kind": "device", "device": 1}
    check_copies(dom, first, second, None)
    check_copies(dom, second, first, stream)
    check_copies(dom, second, {"kind": "host"}, stream)
    source = dom.array(ORIGINAL, **first)
    np.testing.assert_array_equal(source[:, 1].to(device=1, stream=stream).numpy(), ORIGINAL[:, 1])
    with pytest.raises(ad.AccessError, match="stream on that GPU"):
        ad.copy(dom.array(ORIGINAL, **second)[:, 1], source[:, 1], stream=stream)


@pytest.mark.parametrize("dtype", ["?", "i1", "e", "f", "d", "D", "bfloat16"])
@pytest.mark.parametrize("queued", [False, True])
def test_fills(dom, stream, dtype, queued):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    buffer, expected = dom.zeros((3, 4, 5), dtype, kind="device"), np.zeros((3, 4, 5), dtype)
    for value, part in enumerate(PARTS):
        buffer[part].fill(value, stream=stream if queued else None)
        expected[part] = value
        np.testing.assert_array_equal(buffer.numpy(), expected, strict=True)


def test_broadcasts_overlaps_and_elements(dom):
    buffer = dom.full((2, 3), [1, 2, 3], kind="device")
    ad.copy(buffer[:, 1:], buffer[:, :-1])
    buffer[1, 0] = 9
    assert buffer.numpy().tolist() == [[1, 1, 2], [9, 1, 2]]
    assert (
        dom.normal(0, 1, 5, rng=1, kind="device").numpy().tolist() == np.random.default_rng(1).normal(0, 1, 5).tolist()
    )


@pytest.mark.parametrize(("source", "target"), ["df", "iD", "d?", "Bq", "FD"])
def test_conversions(dom, stream, source, target):
    values = np.array([0, 1, 200], source)
    buffer = dom.array(values, kind="device")
    for converted in (
        buffer.astype(target),
        buffer.astype(target, stream=stream),
        dom.array(values, target, kind="device"),
    ):
        np.testing.assert_array_equal(converted.numpy(), values.astype(target), strict=True)


def test_only_the_host_converts_rare_dtypes(dom, stream):
    buffer = dom.full(3, 1.5, kind="device")
    assert buffer.astype("e", stream=stream).numpy().tolist() == buffer.astype("g").numpy().tolist() == [1.5] * 3
    with pytest.raises(TypeError, match="without stream="):
        buffer.astype("g", stream=stream)


@pytest.mark.parametrize("shape", [(3 * MiB + 1,), (3, 2 * MiB), (700, 3001)])
def test_pageable_memory_is_staged_in_chunks_outside_the_budget(shape):
    values = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)[..., ::-1]
    dom = ad.Domain(kind="device", limit=values.nbytes)
    staging_domain.reset_peak()
    np.testing.assert_array_equal(dom.array(values).T.numpy(), values.T)
    assert staging_domain.stats().peak <= 2 * CHUNK_BYTES


@doubles_only
def test_a_pitched_copy_is_one_call(dom, stream):
    pinned, device = dom.zeros((500, 40), kind="pinned"), dom.zeros((500, 20), kind="device")
    with doubles.failing("cuLaunchKernel"), doubles.failing("cuMemcpy", nth=2) as second:
        ad.copy(device, pinned[:, 5:25], stream=stream)
    assert second.value == b""


def test_a_queued_copy_guards_its_source(dom, stream):
    source, target = dom.ones(4, kind="pinned"), dom.zeros(4, kind="device")
    with held(stream):
        ad.copy(target, source, stream=stream)
        assert source.busy and source[0] == 1
        with pytest.raises(ad.BusyError):
            source.fill(2)
        with pytest.raises(ad.BusyError):
            target.to("host", wait=0.01)
    assert target.numpy().tolist() == [1] * 4


def test_queued_copies_through_pageable_memory_stay_in_order(dom, stream):
    plain = np.arange(4.0)
    device = dom.empty(4, kind="device")
    ad.copy(device, plain, stream=stream)
    plain[:] = 0
    again = device.to("host", stream=stream).to("device", stream=stream)
    assert again.numpy().tolist() == [0, 1, 2, 3]


@managed
def test_a_host_stream_can_copy_any_kind(dom):
    with ad.Stream() as worker:
        assert list(dom.ones(2, kind="managed").to("device", stream=worker).to("host", stream=worker).numpy()) == [1, 1]
