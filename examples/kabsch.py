"""Kabsch alignment: for each frame of a tumbling molecule, the rotation that brings it closest to a reference."""

import argparse
import timeit

import numpy as np
from scipy.spatial.transform import Rotation

import allocdom as ad
from allocdom import linalg

NOISE = 0.01


def simulate(frame_count, atom_count):
    """A reference, and noisy copies of it that are turned at random. All are centred, with an atom in each row."""
    rng = np.random.default_rng(0)
    reference = rng.standard_normal((atom_count, 3))
    frames = reference @ Rotation.random(frame_count, rng=rng).as_matrix()
    frames += rng.normal(0, NOISE, frames.shape)
    return frames - frames.mean(axis=1, keepdims=True), reference - reference.mean(axis=0)


def best_rotations(frames, reference, library):
    """Those for which `frames @ rotations` is nearest to the reference."""
    u, _, vh = library.svd(frames.mT @ reference)
    # The best fit may be a reflection. Reversing the least important axis then gives the best rotation.
    u[:, :, 2] *= library.det(u @ vh)[:, None]
    return u @ vh


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--atoms", type=int, default=12)
    options = parser.parse_args()
    if options.frames < 1 or options.atoms < 3:
        parser.error("it takes at least 1 frame, and 3 atoms to fix a rotation")

    frames, reference = simulate(options.frames, options.atoms)
    domain = ad.Domain("trajectory")
    buffers = domain.array(frames), domain.array(reference)

    rotations = best_rotations(*buffers, linalg).numpy()
    assert np.allclose(rotations, best_rotations(frames, reference, np.linalg))
    deviation = np.sqrt(np.mean((frames @ rotations - reference) ** 2))
    print(f"{options.frames:,} frames aligned, with a deviation of {deviation:.4f} for noise of {NOISE}")

    ours = min(timeit.repeat(lambda: best_rotations(*buffers, linalg), number=1))
    theirs = min(timeit.repeat(lambda: best_rotations(frames, reference, np.linalg), number=1))
    print(f"agrees with NumPy; {ours * 1e3:.1f} ms against {theirs * 1e3:.1f} ms, {theirs / ours:.1f}×")


if __name__ == "__main__":
    main()
