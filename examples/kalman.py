"""A constant-velocity Kalman tracker in three dimensions: many tracks at once, and one track in a loop."""

import argparse
import time

import numpy as np
from scipy.linalg.lapack import dposv

import allocdom as ad
from allocdom.linalg import cho_factor, cho_solve, matmul
from allocdom.ops import add, subtract

F = np.eye(6) + 0.1 * np.eye(6, k=3)  # motion
H = np.eye(3, 6)  # only positions are measured
Q = 0.01 * np.eye(6)  # process noise
R = 0.25 * np.eye(3)  # measurement noise


def track(dom, measurements):
    """Yields the state after each step. The measurements have shape (steps, 3, 1) or (steps, tracks, 3, 1)."""
    batch = measurements.shape[1:-2]
    f, f_t, h, h_t, q, r = map(dom.array, (F, F.T, H, H.T, Q, R))
    x, p = dom.zeros((*batch, 6, 1)), dom.full((*batch, 6, 6), np.eye(6))
    fp, hp, s = dom.empty_like(p), dom.empty((*batch, 3, 6)), dom.empty((*batch, 3, 3))
    for z in measurements:
        x = matmul(f, x)
        add(matmul(matmul(f, p, fp), f_t, p), q, p)
        add(matmul(matmul(h, p, hp), h_t, s), r, s)
        gain = cho_solve(cho_factor(s), hp).mT
        add(x, matmul(gain, subtract(z, matmul(h, x))), x)
        matmul(gain, hp, p, alpha=-1, beta=1)
        yield x


def track_many_in_numpy(measurements):
    """Products with the shared matrices are single large ones, which is NumPy's fastest way."""
    x, p = np.zeros((measurements.shape[1], 6)), np.tile(np.eye(6), (measurements.shape[1], 1, 1))
    both_sides = np.kron(F, F).T
    for z in measurements:
        x = x @ F.T
        p = (p.reshape(-1, 36) @ both_sides).reshape(p.shape) + Q
        ph = (p.reshape(-1, 6) @ H.T).reshape(-1, 6, 3)
        gain = ph @ np.linalg.inv(H @ ph + R)
        x += (gain @ (z - (x @ H.T)[..., None]))[..., 0]
        p -= gain @ ph.mT.copy()
        yield x[..., None]


def track_one_in_numpy(measurements):
    """`dot` and raw LAPACK cost far less for each call than `@` and `solve`."""
    x, p, f_t, h_t = np.zeros((6, 1)), np.eye(6), F.T.copy(), H.T.copy()
    for z in measurements:
        x = F.dot(x)
        p = F.dot(p).dot(f_t) + Q
        hp = H.dot(p)
        gain = dposv(hp.dot(h_t) + R, hp)[1].T
        x += gain.dot(z - H.dot(x))
        p -= gain.dot(hp)
        yield x


def timed(states):
    start = time.perf_counter()
    for state in states:
        last = state
    return np.array(last), time.perf_counter() - start


def compare(title, measurements, in_numpy):
    dom = ad.Domain("tracker", limit="1GiB")
    buffer = dom.array(measurements)
    reserved = [dom.pool().stats().reserved for _ in track(dom, buffer)]
    runs = [(timed(track(dom, buffer)), timed(in_numpy(measurements))) for _ in range(7)]
    np.testing.assert_allclose(runs[0][0][0], runs[0][1][0], rtol=1e-8, atol=1e-10)
    ours, theirs = (np.median([run[side][1] for run in runs]) / len(measurements) for side in range(2))
    print(f"{title}: agrees with NumPy; {ours * 1e6:.1f} µs a step against {theirs * 1e6:.1f} µs, {theirs / ours:.1f}×")
    print(f"  pool growth after the first step: {max(reserved) - reserved[0]} B")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tracks", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    many = rng.standard_normal((options.steps, options.tracks, 3, 1)).cumsum(0)
    compare(f"{options.tracks:,} tracks", many, track_many_in_numpy)
    compare("one track", rng.standard_normal((100 * options.steps, 3, 1)).cumsum(0), track_one_in_numpy)


if __name__ == "__main__":
    main()
