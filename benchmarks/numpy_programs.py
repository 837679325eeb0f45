"""Unchanged programs. `python -m benchmarks.numpy_programs NAME [--domain]` prints seconds and peak resident bytes."""

import contextlib
import resource
import sys
import time

import numpy as np

RNG = np.random.default_rng(0)


def black_scholes():
    from scipy.special import ndtr

    price, strike, years = RNG.uniform(1, 100, (3, 500_000))

    def step():
        d1 = (np.log(price / strike) + 0.065 * years) / (0.3 * np.sqrt(years))
        return price * ndtr(d1) - strike * np.exp(-0.02 * years) * ndtr(d1 - 0.3 * np.sqrt(years))

    return step


def heat_equation():
    u = RNG.random((600, 600))
    return lambda: u + 0.1 * (np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u)


def n_body():
    x = RNG.random((500, 3))

    def step():
        d = x[:, None] - x
        return (d * ((d * d).sum(-1) + 0.01)[..., None] ** -1.5).sum(1)

    return step


def adam_update():
    w, g, m, v = RNG.random((4, 2_000_000), np.float32)
    return lambda: w - 0.001 * (0.9 * m + 0.1 * g) / (np.sqrt(0.999 * v + 0.001 * g * g) + 1e-8)


def large_polynomial():
    x = RNG.random(8_000_000)
    return lambda: (3 * x * x - 2 * x) * (x + 1) - (x - 2) / (x + 3)


def medium_polynomial():
    x = RNG.random(20_000)
    return lambda: (3 * x * x - 2 * x) * (x + 1) - (x - 2) / (x + 3)


def scipy_convolution():
    from scipy.signal import fftconvolve

    image, kernel = RNG.random((700, 700)), RNG.random((31, 31))
    return lambda: fftconvolve(image, kernel)


def scipy_statistics():
    from scipy import special, stats

    x = RNG.random((1000, 500))
    return lambda: (stats.zscore(x), stats.skew(x), special.logsumexp(x, 1))


def sklearn_scaling():
    from sklearn.preprocessing import PolynomialFeatures, StandardScaler

    x = RNG.random((20_000, 8))
    return lambda: StandardScaler().fit_transform(PolynomialFeatures().fit_transform(x))


def sklearn_bayes():
    from sklearn.naive_bayes import GaussianNB

    x, y = RNG.random((20_000, 50)), RNG.integers(0, 5, 20_000)
    return lambda: GaussianNB().fit(x, y).predict_proba(x)


def over_large_arrays():
    """Loop bodies whose arrays have about 36 MB."""
    x = RNG.random(4_500_000)
    m = x.reshape(-1, 1500)

    def filtered():
        centred = m - m.mean(0)
        above = centred[centred > 0]
        joined = np.concatenate([above, 2 * above, x])
        del centred, above
        return np.sqrt(abs(np.diff(joined))).sum() + (m.astype(np.float32) * m).sum()

    return {
        "polynomial": lambda: (3 * x * x - 2 * x) * (x + 1) - (x - 2) / (x + 3),
        "stencil": lambda: m + 0.1 * (np.roll(m, 1, 0) + np.roll(m, -1, 1) - 2 * m),
        "filtered": filtered,
        "growing": lambda: np.vstack([np.hstack([m + 1, m[:, :700] * 2]), np.pad(m[:900] - 1, ((0, 0), (0, 700)))]),
    }


HEAVY = [
    black_scholes, heat_equation, n_body, adam_update, large_polynomial, medium_polynomial, scipy_convolution,
    scipy_statistics, sklearn_scaling, sklearn_bayes,
]  # fmt: skip


def main():
    block = contextlib.nullcontext()
    if "--domain" in sys.argv:
        import allocdom

        block = allocdom.Domain().numpy_allocator()
    with block:
        step, times = globals()[sys.argv[1]](), []
        step()
        end = time.perf_counter() + 0.4
        while time.perf_counter() < end or len(times) < 3:
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
    print(np.median(times), 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


if __name__ == "__main__":
    main()
