"""Surface normals of a point cloud: at each point, the direction in which its neighbours spread least."""

import argparse
import timeit

import numpy as np
from scipy.spatial import KDTree

import allocdom as ad
from allocdom import linalg


def scan_torus(count):
    """Noisy points on a ring of radius 3 with a tube of radius 1, and the true normals there."""
    rng = np.random.default_rng(0)
    ring, tube = rng.uniform(0, 2 * np.pi, (2, count))
    outward = np.stack([np.cos(ring), np.sin(ring), np.zeros(count)], axis=1)
    normals = np.cos(tube)[:, None] * outward + np.sin(tube)[:, None] * [0, 0, 1]
    return 3 * outward + normals + rng.normal(0, 1e-3, (count, 3)), normals


def estimate_normals(patches, eigh):
    """A patch is a point's neighbours, less their mean, as rows."""
    _, directions = eigh(patches.mT @ patches)
    return directions[:, :, 0]


def angles_between(first, second):
    """In degrees, whichever way each normal points."""
    return np.degrees(np.arcsin(np.linalg.norm(np.cross(first, second), axis=1).clip(max=1)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=200_000)
    parser.add_argument("--neighbours", type=int, default=12)
    options = parser.parse_args()
    if not 3 <= options.neighbours <= options.points:
        parser.error("a plane needs 3 neighbours or more, and there must be that many points")

    points, true_normals = scan_torus(options.points)
    patches = points[KDTree(points).query(points, options.neighbours)[1]]
    patches -= patches.mean(axis=1, keepdims=True)
    buffer = ad.Domain("scan").array(patches)

    normals = estimate_normals(buffer, linalg.eigh).numpy()
    assert angles_between(normals, estimate_normals(patches, np.linalg.eigh)).max() < 1e-4
    print(f"{options.points:,} normals, with a median error of {np.median(angles_between(normals, true_normals)):.2f}°")

    ours = min(timeit.repeat(lambda: estimate_normals(buffer, linalg.eigh), number=1))
    theirs = min(timeit.repeat(lambda: estimate_normals(patches, np.linalg.eigh), number=1))
    print(f"agrees with NumPy; after the search, {ours * 1e3:.1f} against {theirs * 1e3:.1f} ms, {theirs / ours:.1f}×")


if __name__ == "__main__":
    main()
