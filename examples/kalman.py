"""A constant-velocity Kalman tracker in three dimensions: many tracks at once, and one track in a loop."""

import argparse
import time

import numpy as np
from scipy.linalg.lapack import dposv

import allocdom as ad
from allocdom.linalg import cho_factor, cho_solve

F = np.eye(6) + 0.1 * np.eye(6, k=3)  # motion
H = np.eye(3, 6)  # only positions are measured
Q = 0.01 * np.eye(6)  # process noise
R = 0.25 * np.eye(3)  # measurement noise


def step(x, p, z):
    """The state, as a row, and its covariance, after one more measurement. Leading axes are tracks."""
    x = x @ F.T
    p = F @ p @ F.T + Q
    hp = H @ p
    gain_t = cho_solve(cho_factor(hp @ H.T + R), hp)
    return x + (z - x @ H.T) @ gain_t, p - hp.mT @ gain_t


def track(dom, measurements):
    """Yields the state after each step. Measurements have shape (steps, 1, 3) or (steps, tracks, 1, 3)."""
    batch = measurements.shape[1:-2]
    x, p = dom.zeros((*batch, 1, 6)), dom.full((*batch, 6, 6), np.eye(6))
    for z in measurements:
        x, p = step(x, p, z)
        yield x


def track_many_in_numpy(measurements):
    """With the tracks on the last axis every product is one large one, which is the fastest way that we found."""
    tracks = measurements.shape[1]
    x, p = np.zeros((6, tracks)), np.tile(np.eye(6)[..., None], tracks)
    both_sides = np.kron(F, F)
    for z in measurements:
        x = F @ x
        p = (both_sides @ p.reshape(36, tracks)).reshape(p.shape)
        p += Q[..., None]
        hp = (H @ p.reshape(6, -1)).reshape(3, 6, tracks)
        s, gain = H @ hp + R[..., None], hp.copy()
        for i in range(3):  # Gauss-Jordan elimination, several times faster here than numpy.linalg.solve
            gain[i] /= s[i, i]
            s[i] /= s[i, i].copy()
            for j in {0, 1, 2} - {i}:
                gain[j] -= s[j, i] * gain[i]
                s[j] -= s[j, i] * s[i]
        x += np.einsum("kin,kn->in", gain, z[:, 0].T - H @ x)
        p -= np.einsum("kin,kjn->ijn", gain, hp)
        yield x.T[:, None]


def track_one_in_numpy(measurements):
    """`dot` and raw LAPACK cost far less for each call than `@` and `solve`."""
    x, p, f_t, h_t = np.zeros((1, 6)), np.eye(6), F.T.copy(), H.T.copy()
    for z in measurements:
        x = x.dot(f_t)
        p = F.dot(p).dot(f_t) + Q
        hp = H.dot(p)
        gain_t = dposv(hp.dot(h_t) + R, hp)[1]
        x += (z - x.dot(h_t)).dot(gain_t)
        p -= hp.T.dot(gain_t)
        yield x


def timed(states):
    time.sleep(0.15)  # Threads of the run before may still be spinning.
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
    many = rng.standard_normal((options.steps, options.tracks, 1, 3)).cumsum(0)
    compare(f"{options.tracks:,} tracks", many, track_many_in_numpy)
    compare("one track", rng.standard_normal((100 * options.steps, 1, 3)).cumsum(0), track_one_in_numpy)


if __name__ == "__main__":
    main()
