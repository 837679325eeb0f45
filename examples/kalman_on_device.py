"""One Kalman tracker that runs unchanged on the host, on CUDA and on OpenCL. Only the domain and the stream differ."""

import argparse

import numpy as np

import allocdom as ad
from allocdom.linalg import cho_factor, cho_solve, matmul
from allocdom.ops import add, subtract

F = np.eye(6) + 0.1 * np.eye(6, k=3)  # motion
H = np.eye(3, 6)  # only positions are measured
Q = 0.01 * np.eye(6)  # process noise
R = 0.25 * np.eye(3)  # measurement noise


def track(dom, stream, measurements):
    """Queues every step, and returns the last states as rows. Measurements have shape (steps, tracks, 1, 3)."""
    tracks = measurements.shape[1]
    f, h, q, r = map(dom.array, (F, H, Q, R))
    x, p = dom.zeros((tracks, 1, 6)), dom.full((tracks, 6, 6), np.eye(6))
    for z in measurements:
        x = matmul(x, f.T, stream=stream)
        p = add(matmul(matmul(f, p, stream=stream), f.T, stream=stream), q, stream=stream)
        hp = matmul(h, p, stream=stream)
        s = add(matmul(hp, h.T, stream=stream), r, stream=stream)
        gain_t = cho_solve(cho_factor(s, stream=stream), hp, stream=stream)
        residual = subtract(z, matmul(x, h.T, stream=stream), stream=stream)
        matmul(residual, gain_t, x, beta=1, stream=stream)
        matmul(hp.mT, gain_t, p, alpha=-1, beta=1, stream=stream)
    return x


def track_in_numpy(measurements):
    x, p = np.zeros((1, 6)), np.eye(6)
    for z in measurements:
        x, p = x @ F.T, F @ p @ F.T + Q
        gain_t = np.linalg.solve(H @ p @ H.T + R, H @ p)
        x, p = x + (z - x @ H.T) @ gain_t, p - p @ H.T @ gain_t
    return x


def open_device(device):
    """A domain whose memory is there, and a stream that works on it."""
    if device.lower() == "host":
        return ad.Domain("tracker"), ad.Stream()
    dom = ad.Domain("tracker", kind="device", device=device)
    return dom, (ad.opencl if device.lower().startswith("opencl") else ad.cuda).Stream(device)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="host", help="host, cuda:0 or opencl:0")
    parser.add_argument("--tracks", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()
    measurements = np.random.default_rng(0).standard_normal((options.steps, options.tracks, 1, 3)).cumsum(0)
    dom, stream = open_device(options.device)
    with stream:
        states = track(dom, stream, dom.array(measurements))
    np.testing.assert_allclose(states.numpy(), track_in_numpy(measurements), rtol=1e-8, atol=1e-10)
    print(f"{options.tracks:,} tracks on {options.device}: agrees with NumPy")


if __name__ == "__main__":
    main()
