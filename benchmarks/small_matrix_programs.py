"""Ordinary programs made of small linear algebra. They know nothing of allocdom. Each returns one step to time."""

import numpy as np
import scipy.linalg


def point_cloud_normals(rng, points=40_000):
    patches = rng.normal(size=(points, 12, 3)) * [1, 1, 0.05]

    def step():
        centred = patches - patches.mean(axis=1, keepdims=True)
        values, vectors = np.linalg.eigh(centred.mT @ centred)
        return np.abs(vectors[:, :, 0]), values[:, 0] / values.sum(axis=1)

    return step


def rigid_alignment(rng, pairs=20_000):
    source, target = rng.normal(size=(2, pairs, 10, 3))

    def step():
        u, _, vt = np.linalg.svd(source.transpose(0, 2, 1) @ target)
        u[:, :, -1] *= np.sign(np.linalg.det(u @ vt))[:, None]
        return source @ (u @ vt)

    return step


def tetrahedron_stiffness(rng, elements=20_000):
    corners = np.vstack([np.zeros(3), np.eye(3)]) + 0.1 * rng.normal(size=(elements, 4, 3))
    reference = np.hstack([-np.ones((3, 1)), np.eye(3)])
    elasticity = np.diag([2.0, 2, 2, 1, 1, 1]) + np.pad(np.ones((3, 3)), (0, 3))

    def step():
        jacobian = reference @ corners
        gradients = np.linalg.inv(jacobian) @ reference
        strain = np.zeros((elements, 6, 12))
        for row, (i, j) in enumerate([(0, 0), (1, 1), (2, 2), (0, 1), (1, 2), (0, 2)]):
            strain[:, row, i::3], strain[:, row, j::3] = gradients[:, j], gradients[:, i]
        volume = np.linalg.det(jacobian) / 6
        return (volume[:, None, None] * strain.transpose(0, 2, 1)) @ (elasticity @ strain)

    return step


def kalman_tracks(rng, tracks=10_000):
    F, H = np.eye(6) + np.eye(6, k=3), np.eye(3, 6)
    Q, R = 0.01 * np.eye(6), 0.5 * np.eye(3)
    start, z = rng.normal(size=(tracks, 6, 1)), rng.normal(size=(tracks, 3, 1))
    spread = np.tile(np.eye(6), (tracks, 1, 1))

    def step():
        x, P = F @ start, F @ spread @ F.T + Q
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
        return x + K @ (z - H @ x), (np.eye(6) - K @ H) @ P

    return step


def mimo_detection(rng, carriers=8_000):
    channel = (rng.normal(size=(carriers, 8, 4)) + 1j * rng.normal(size=(carriers, 8, 4))).astype(np.complex64)
    received = (rng.normal(size=(carriers, 8, 1)) + 1j * rng.normal(size=(carriers, 8, 1))).astype(np.complex64)

    def step():
        adjoint = channel.conj().swapaxes(-1, -2)
        gram = adjoint @ channel + np.float32(0.1) * np.eye(4, dtype=np.complex64)
        return np.linalg.solve(gram, adjoint @ received), np.linalg.slogdet(gram).logabsdet

    return step


def weighted_fits_per_pixel(rng, pixels=20_000):
    design = np.vander(np.linspace(-1, 1, 16), 5)
    samples, weights = rng.normal(size=(pixels, 16, 1)), rng.uniform(0.5, 1, (pixels, 1, 16))

    def step():
        weighted = design.T * weights
        coefficients = np.linalg.solve(weighted @ design, weighted @ samples)
        return coefficients, samples - design @ coefficients

    return step


def mixture_densities(rng, components=4_000):
    roots = rng.normal(size=(components, 8, 12))
    covariances, offsets = roots @ roots.mT, rng.normal(size=(components, 8, 4))

    def step():
        factors = scipy.linalg.cholesky(covariances, lower=True)
        whitened = scipy.linalg.solve_triangular(factors, offsets, lower=True)
        log_determinants = np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        return -0.5 * (whitened**2).sum(axis=1) - log_determinants[:, None]

    return step


def diffusion_tensors(rng, voxels=50_000):
    directions = rng.normal(size=(30, 3))
    upper = np.triu_indices(3)
    design = directions[:, upper[0]] * directions[:, upper[1]]
    signals = rng.uniform(0.2, 1, (voxels, 30))

    def step():
        fitted = -np.log(signals) @ np.linalg.pinv(design).T
        values = np.linalg.eigvalsh(fitted[:, [[0, 1, 2], [1, 3, 4], [2, 4, 5]]])
        return values.std(axis=1) / np.sqrt((values**2).mean(axis=1))

    return step


def inverse_kinematics(rng, arms=5_000):
    jacobians, errors = rng.normal(size=(arms, 6, 7)), rng.normal(size=(arms, 6))
    return lambda: np.matvec(np.linalg.pinv(jacobians), errors)


def one_filter_in_a_loop(rng, steps=300):
    """Single small calls, where most of the time is the interpreter's and NumPy's front ends'."""
    F, H, measurements = np.eye(4) + np.eye(4, k=2), np.eye(2, 4), rng.normal(size=(steps, 2))
    Q, R = 0.01 * np.eye(4), 0.5 * np.eye(2)

    def step():
        x, P = np.zeros(4), np.eye(4)
        for z in measurements:
            x, P = F @ x, F @ P @ F.T + Q
            K = scipy.linalg.cho_solve(scipy.linalg.cho_factor(H @ P @ H.T + R), H @ P).T
            x, P = x + K @ (z - H @ x), P - K @ H @ P
        return x

    return step


PROGRAMS = [
    point_cloud_normals,
    rigid_alignment,
    tetrahedron_stiffness,
    kalman_tracks,
    mimo_detection,
    weighted_fits_per_pixel,
    mixture_densities,
    diffusion_tensors,
    inverse_kinematics,
    one_filter_in_a_loop,
]
