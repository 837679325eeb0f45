"""The step of examples/kalman.py, which is written with operators, against the same step as loops in Numba."""

import importlib.util

import numpy as np

import allocdom as ad
from benchmarks.timing import Case
from examples.kalman import F, H, Q, R, step

TARGET = 3
CHUNK = 250  # tracks that share their scratch arrays


def compile_loops(parallel):
    import numba

    @numba.njit(fastmath={"contract"}, inline="always")
    def product(a, b, out):
        for i in range(a.shape[0]):
            for j in range(b.shape[1]):
                total = 0.0
                for k in range(a.shape[1]):
                    total += a[i, k] * b[k, j]
                out[i, j] = total

    @numba.njit(fastmath={"contract"}, inline="always")
    def add_to(out, scale, other):
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                out[i, j] += scale * other[i, j]

    @numba.njit(fastmath={"contract"}, inline="always")
    def solve_in_place(s, b):
        for i in range(len(s)):
            for j in range(len(s)):
                if j != i:
                    factor = s[j, i] / s[i, i]
                    for k in range(i, len(s)):
                        s[j, k] -= factor * s[i, k]
                    for k in range(b.shape[1]):
                        b[j, k] -= factor * b[i, k]
        for i in range(len(s)):
            inverse = 1 / s[i, i]
            for k in range(b.shape[1]):
                b[i, k] *= inverse

    @numba.njit(fastmath={"contract"}, parallel=parallel, error_model="numpy")
    def loops(x, p, z, f, h, q, r):
        new_x, new_p, (m, n) = np.empty_like(x), np.empty_like(p), h.shape
        for chunk in numba.prange((len(x) + CHUNK - 1) // CHUNK):
            square, hp, gain_t, s = np.empty((n, n)), np.empty((m, n)), np.empty((m, n)), np.empty((m, m))
            residual, row = np.empty((1, m)), np.empty((1, n))
            for t in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(x))):
                xt, pt = new_x[t], new_p[t]
                product(x[t], f.T, xt)
                product(f, p[t], square)
                product(square, f.T, pt)
                add_to(pt, 1.0, q)
                product(h, pt, hp)
                gain_t.fill(0)
                add_to(gain_t, 1.0, hp)
                product(hp, h.T, s)
                add_to(s, 1.0, r)
                solve_in_place(s, gain_t)
                product(xt, h.T, residual)
                add_to(residual, -1.0, z[t])
                product(residual, gain_t, row)
                add_to(xt, -1.0, row)
                product(hp.T, gain_t, square)
                add_to(pt, -1.0, square)
        return new_x, new_p

    return loops


def rows(full):
    if importlib.util.find_spec("numba") is None:
        print("Numba is not installed.")
        return
    loops, dom, rng = compile_loops(ad.get_num_threads() > 1), ad.Domain(), np.random.default_rng(0)
    for tracks in [10_000, 100_003] if full else [10_000]:
        roots = rng.standard_normal((tracks, 6, 6))
        state = rng.standard_normal((tracks, 1, 6)), roots @ roots.mT, rng.standard_normal((tracks, 1, 3))
        names = {"step": step, "loops": loops, "arrays": (*state, F, H, Q, R), "buffers": [*map(dom.array, state)]}
        for ours, theirs in zip(step(*names["buffers"]), loops(*names["arrays"]), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-10)
        yield Case(f"{tracks:,} tracks", "step(*buffers)", {"numba": "loops(*arrays)"}, names, TARGET, threaded=True)
