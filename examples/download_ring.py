"""Drains a GPU through a ring of pinned slots: the host reads one while the next ones are computed."""

import numpy as np

import allocdom as ad
from allocdom import cuda, linalg

BATCHES, SLOTS, N = 12, 3, 64


def main():
    dom = ad.Domain("download", kind="device")
    ring = dom.empty((SLOTS, N, N), kind="pinned")
    identity = dom.array(np.eye(N))
    traces = []

    with cuda.Stream() as compute, cuda.Stream() as copies:
        for number in range(BATCHES + SLOTS):
            slot = ring[number % SLOTS]
            if number >= SLOTS:
                with slot.read(wait=True) as x:  # the result queued SLOTS steps ago
                    traces.append(np.trace(x))
            if number < BATCHES:
                result = linalg.matmul(identity, identity, alpha=number, stream=compute)
                ad.copy(slot, result, stream=copies)  # ordered after the product

    np.testing.assert_array_equal(traces, N * np.arange(BATCHES))
    print(f"all {BATCHES} batches are right; pinned memory held: {dom.pool('pinned').stats().reserved >> 20} MiB")


if __name__ == "__main__":
    main()
