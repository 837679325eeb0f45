"""Fused kernels, elementwise operations, and the cost of `guarded`."""

import itertools
import statistics

import numpy as np
import scipy.linalg

import allocdom as ad
from allocdom import linalg, ops
from benchmarks.peers import Contest
from benchmarks.timing import Case, race

RNG = np.random.default_rng(0)


def fused_case(name, shape, dtype, interface):
    arrays = {"x": RNG.standard_normal(shape).astype(dtype)}
    if name.endswith("norm"):
        arrays["w"] = RNG.standard_normal(shape[-1]).astype(dtype)
    contest = Contest(interface, **arrays)
    ours, theirs, in_jax = {
        "softmax": ("{x}", "{x}, -1", lambda nn: nn.softmax),
        "layer_norm": ("{x}, {w}", f"{{x}}, {shape[-1:]}, {{w}}", lambda nn: lambda x, w: nn.standardize(x) * w),
        "rms_norm": (
            "{x}, {w}",
            f"{{x}}, {shape[-1:]}, {{w}}, 1e-6",
            lambda nn: lambda x, w: x * ((x * x).mean(-1, keepdims=True) + 1e-6) ** -0.5 * w,
        ),
        "gelu": ("{x}", "{x}", lambda nn: lambda x: nn.gelu(x, approximate=False)),
        "silu": ("{x}", "{x}", lambda nn: nn.silu),
    }[name]
    contest.torch(lambda torch: getattr(torch.nn.functional, name), theirs)
    contest.jax(lambda jax: in_jax(jax.nn))
    nbytes, target = arrays["x"].nbytes, 2
    label = f"{name} {shape} {np.dtype(dtype).name} {interface}"
    statement = contest.ours(getattr(ops, name), ours)
    return Case(label, statement, contest.statements, contest.names, target, 2 * nbytes, threaded=nbytes > 1 << 16)


def fused(full):
    problems = [((512, 768), "f", "buffer"), ((512, 768), "f", "array"), ((512, 768), "d", "buffer")]
    problems += [((512, 768), "e", "buffer"), ((1, 100), "f", "buffer"), ((20_000, 10), "f", "buffer")]
    for problem in problems:
        for name in ("softmax", "layer_norm", "rms_norm", "gelu", "silu"):
            if (case := fused_case(name, *problem)).peers:
                yield case


ELEMENTWISE = {
    "operators": ("A * B + 1", "a * b + 1"),
    "in place": ("OUT.__iadd__(A)", "out.__iadd__(a)"),
    "buffer and array": ("A - b", "a - b"),
    "array and buffer": ("a - B", "a - b"),
    "NumPy scalar": ("A * scalar", "a * scalar"),
    "a column": ("A / COLUMN", "a / column"),
    "transposed": ("A.T + B.T", "a.T + b.T"),
    "ops on arrays": ("ops.multiply(a, b)", "np.multiply(a, b)"),
    "ops with out=": ("ops.multiply(A, B, out=OUT)", "np.multiply(a, b, out=out)"),
    "ufunc": ("np.sqrt(A)", "np.sqrt(a)"),
    "ufunc with out=": ("np.add(A, B, out=OUT)", "np.add(a, b, out=out)"),
}


def elementwise(full):
    """Capitals are buffers."""
    for shape, (label, (ours, theirs)) in itertools.product([(5, 9), (61, 83), (1201, 997)], ELEMENTWISE.items()):
        dom, (a, b, out) = ad.Domain(), RNG.uniform(1, 2, (3, *shape))
        arrays = {"a": a, "b": b, "out": out, "column": b[:, :1].copy()}
        names = {"np": np, "ops": ops, "scalar": np.float64(2), **arrays}
        names |= {name.upper(): dom.array(array) for name, array in arrays.items()}
        yield Case(f"{label} {shape}", ours, {"numpy": theirs}, names, 0.97)


def guarded_overhead():
    small, large = np.eye(4) + 1, np.ones(20_000)
    rows = {
        "numpy.sqrt, 4 × 4": (np.sqrt, ad.guarded(np.sqrt), small),
        "numpy.sqrt, 20,000": (np.sqrt, ad.guarded(np.sqrt), large),
        "argmax, 4 × 4": (np.argmax, ad.guarded(np.argmax), small),
        "lu_factor, 4 × 4": (scipy.linalg.lu_factor, linalg.lu_factor, small),
        "det, 4 × 4": (scipy.linalg.det, linalg.det, small),
        "qr, 4 × 4": (scipy.linalg.qr, linalg.qr, small),
    }
    for label, (plain, ours, array) in rows.items():
        names = {"plain": plain, "ours": ours, "array": array, "buffer": ad.Domain().array(array)}
        rounds = race({"plain": "plain(array)", "ours": "ours(buffer)"}, names, False)
        extra = statistics.median(o - p for p, o in zip(*rounds.values(), strict=True))
        print(f"{label:24} {extra * 1e6:+.2f} µs over {statistics.median(rounds['plain']) * 1e6:.2f} µs, target 1 µs")
