"""Our own proof: failures at every allocation, contention, and a soak."""

import copy
import gc
import itertools
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import LONG, MiB, positive_definite, resident_bytes, unsanitized

import allocdom as ad
from allocdom import linalg, ops
from allocdom.testing import fail_allocation

# Each takes integer matrices with odd strides, so that it needs as much scratch as it ever does.
OPERATIONS = {
    "creation": lambda a, **on: [a.domain.array(a), a.domain.ones_like(a), a.domain.normal(0, 1, 3), a.domain.zeros(3)],
    "copies": lambda a, **on: [a.copy(**on), a.astype("f", **on), a.to("shared", **on), ad.copy(a, a.numpy(), **on)],
    "by value": lambda a, **on: [copy.deepcopy(a), pickle.loads(pickle.dumps(a)), np.from_dlpack(a)],
    "cholesky": lambda a, **on: [linalg.cholesky(a, **on), linalg.cholesky_ex(a, **on)],
    "factored": lambda a, **on: [
        linalg.cho_logdet(c := linalg.cho_factor(a, **on), **on),
        linalg.cho_solve(c, a, **on),
    ],
    "solve": lambda a, **on: [
        linalg.solve(a, a, **on),
        linalg.inv(a, assume_a="pos", **on),
        linalg.solve_triangular(a, a, **on),
    ],
    "matmul": lambda a, **on: [linalg.matmul(a, a, alpha=2, **on), linalg.matmul(f := a.astype("d", **on), a, f, **on)],
    "qr": linalg.qr,
    "guarded": lambda a, **on: [linalg.det(a, **on), ops.argmax(a, **on), ops.divide(a, 2, **on)],
    "structure": lambda a, **on: [ops.concatenate([a, a], **on), ops.split(a, 2, **on)],
    "fused": lambda a, **on: [ops.softmax(a, **on), ops.layer_norm(a, a[0, 0], a[0, 1], **on), ops.gelu(a, **on)],
}


@pytest.mark.parametrize("n", [4, 70])
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_failure_at_any_allocation_leaves_nothing_behind(dom, manual, name, queued, persistent, n):
    values = (100 * positive_definite((2,), n)).astype(np.int32)
    a = dom.array(values[::-1, ::-1, ::-1])[::-1, ::-1, ::-1]
    for nth in itertools.count(1):
        with fail_allocation(nth, persistent=persistent) as plan:
            try:
                OPERATIONS[name](a, stream=manual if queued else None)
                manual.synchronize()
            except MemoryError:
                assert plan.fired
        manual.complete()
        manual.forget_failures()
        if dom.stats().live_allocations > 1:
            gc.collect()
        assert (dom.stats().in_use, dom.stats().live_allocations) == (a.nbytes, 1)
        with a.write() as x:
            np.testing.assert_array_equal(x, values)
        if not plan.fired:
            break
    assert nth > 2


def mixed_operations(dom, stream, seed, count):
    rng, live = random.Random(seed), [dom.zeros(1)] * 64
    small = dom.array(positive_definite((), 4))
    for i in range(count):
        buffer, choice = live[i % 64], rng.random()
        if choice < 0.5:
            live[i % 64] = dom.empty(1 + int(2 ** rng.uniform(0, 14)))
        elif choice < 0.7:
            with buffer[:1].write(wait=True) as x:
                x[0] = i
            assert buffer[0] == i
        elif choice < 0.9:
            small @ linalg.cholesky(small)
        elif choice < 0.999:
            with dom.child().numpy_allocator():
                np.empty(100)
        else:
            buffer.fill(1, stream=stream)
    stream.synchronize()


def test_eight_threads_and_several_streams_on_one_pool(dom):
    streams = [ad.Stream() for _ in range(3)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda seed: mixed_operations(dom, streams[seed % 3], seed, 20_000), range(8)))
    assert dom.stats().in_use == dom.pool().stats().in_use == 0


@unsanitized
def test_a_soak_keeps_resident_memory_flat(dom):
    stream, total = ad.Stream(), 100_000_000 if LONG else 500_000
    resident = []
    for seed in range(10):
        mixed_operations(dom, stream, seed, total // 10)
        resident.append(resident_bytes())
    assert max(resident[2:]) - resident[1] < 4 * MiB
