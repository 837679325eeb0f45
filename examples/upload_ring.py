"""Feeds a GPU through a ring of pinned slots: the host fills one while the others cross the bus."""

import numpy as np

import allocdom as ad
from allocdom import cuda, linalg

BATCHES, SLOTS, SHAPE = 12, 3, (256, 64)


def batch(number):
    return np.random.default_rng(number).standard_normal(SHAPE, np.float32)


def main():
    dom = ad.Domain("upload", kind="device", limit={"pinned": "1MiB"})
    ring = dom.empty((SLOTS, *SHAPE), np.float32, kind="pinned")
    grams = dom.empty((BATCHES, SHAPE[1], SHAPE[1]), np.float32)

    with cuda.Stream() as copies, cuda.Stream() as compute:
        for number in range(BATCHES):
            slot = ring[number % SLOTS]
            with slot.write(wait=True) as x:  # waits only if this slot's last upload is still running
                x[...] = batch(number)
            data = slot.to("device", stream=copies)
            linalg.matmul(data.T, data, out=grams[number], stream=compute)  # ordered after the upload

    for number, gram in enumerate(grams.numpy()):
        np.testing.assert_allclose(gram, batch(number).T @ batch(number), atol=1e-2)
    print(f"all {BATCHES} batches are right; pinned memory held: {dom.pool('pinned').stats().reserved >> 20} MiB")


if __name__ == "__main__":
    main()
