"""Compares one name in `linalg` with SciPy, over dtypes, sizes and the forms that an operand can take."""

import dataclasses
import inspect
import itertools
import random
import warnings

import numpy as np
import scipy.linalg
from linalg_calls import CALLS, Inputs
from support import LONG

import allocdom as ad
from allocdom import linalg

DTYPES = ["f8", "f4", "c16", "c8", "i8", "i2"]
# Each side of every size at which a kernel hands over to another.
KERNEL_ORDERS = [1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65]
SCIPY_ORDERS = [1, 3, 33]
BATCHES = [(), (3,), (2, 1), (0,), (2, 0)]
# SciPy has no batches for these, or none that mean one call for each matrix.
UNBATCHED = {
    "block_diag",
    "cdf2rdf",
    "clarkson_woodruff_transform",
    "hankel",
    "qr_delete",
    "qr_insert",
    "solve_circulant",
}
# SciPy's own batches of these can be empty, or they are no batches.
NO_EMPTY_RULE = {"circulant", "companion", "convolution_matrix", "fiedler", "fiedler_companion", "norm"}


def unaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def read_only(array):
    array.flags.writeable = False
    return array


LAYOUTS = {
    "C": lambda array: array.copy(),
    "F": lambda array: array.copy("F"),
    "columns": lambda array: array.mT.copy().mT if array.ndim > 1 else array.copy(),
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "spaced": lambda array: np.repeat(array[..., None], 2, -1)[..., 0],
}
HOLDERS = {
    "ndarray": lambda array, domain: array,
    "read-only": lambda array, domain: read_only(array),
    "swapped": lambda array, domain: array.byteswap(inplace=True).view(array.dtype.newbyteorder()),
    "unaligned": lambda array, domain: unaligned(array),
    "buffer": lambda array, domain: domain.adopt(array),
    "read-only buffer": lambda array, domain: domain.adopt(array).as_readonly(),
    "queued": lambda array, domain: domain.adopt(array),
}


@dataclasses.dataclass
class Case:
    name: str
    call: int
    dtype: str
    n: int
    batch: tuple
    layout: str
    holder: str


def cases(name):
    """Every call meets every dtype and order, and every layout meets every holder. The rest is drawn."""
    draw = random.Random(name).choice
    orders = KERNEL_ORDERS if name in linalg.__all__ else [1, 3, 5] if name == "expm_cond" else SCIPY_ORDERS
    batches = [()] if name in UNBATCHED else BATCHES[:3] if name in NO_EMPTY_RULE else BATCHES
    calls, forms = range(len(CALLS[name])), list(itertools.product(LAYOUTS, HOLDERS))
    for call, dtype, n in itertools.product(calls, DTYPES, orders):
        for batch in batches if LONG else [draw(batches[:3])]:
            yield Case(name, call, dtype, n, batch, *draw(forms))
    for form, n in itertools.product(forms, (3, orders[-1])):
        yield Case(name, 0, draw(DTYPES), n, (), *form)
    for call, batch, holder in itertools.product(calls, batches[1:], ("ndarray", "queued")):
        yield Case(name, call, draw(DTYPES), 3, batch, "C", holder)


def map_arrays(function, value):
    if isinstance(value, tuple | list):
        return tuple(map_arrays(function, item) for item in value)
    return function(value) if isinstance(value, np.ndarray | ad.Buffer) else value


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple | list) else [value]


def with_info(function):
    def reference(*args, **kwargs):
        return function(*args, **kwargs), np.zeros(args[0].shape[:-2], np.int32)

    return reference


def inv(a, assume_a=None):
    """SciPy leaves the input in the triangle that it does not use."""
    inverse = scipy.linalg.inv(a, assume_a=assume_a)
    inverse = np.tril(inverse) if assume_a in ("diagonal", "lower triangular") else inverse
    return np.triu(inverse) if assume_a in ("diagonal", "upper triangular") else inverse


def det(a):
    """SciPy's product overflows in single precision, although its result is double."""
    return scipy.linalg.det(a.astype(np.result_type(a, float)))


def cho_factor(a, lower=False):
    return scipy.linalg.cholesky(a, lower), lower


def cho_logdet(factor_and_lower):
    factor = factor_and_lower[0]
    diagonal = np.diagonal(factor, axis1=-2, axis2=-1).astype(np.result_type(factor, np.float32))
    return 2 * np.log(diagonal.real).sum(-1)


# What stands in where SciPy has no such name. Our `cho_factor` zeroes the triangle that SciPy leaves undefined.
REFERENCES = {
    "cho_factor": cho_factor,
    "cho_logdet": cho_logdet,
    "cholesky_ex": with_info(scipy.linalg.cholesky),
    "det": det,
    "inv": inv,
    "inv_ex": with_info(scipy.linalg.inv),
    "solve_ex": with_info(scipy.linalg.solve),
    "matmul": np.matmul,
    "slogdet": np.linalg.slogdet,
}


def expected_results(case):
    """SciPy gets fresh arrays in C order. An empty batch gives none of the results of a full one."""
    function = REFERENCES.get(case.name) or getattr(scipy.linalg, case.name)
    full = tuple(length or 1 for length in case.batch)
    args, kwargs = CALLS[case.name][case.call](Inputs(case.dtype, case.n, full))
    results = leaves(function(*map_arrays(np.copy, args), **kwargs))
    if 0 not in case.batch:
        return results
    return [each[tuple(map(slice, case.batch))] if isinstance(each, np.ndarray) else each for each in results]


def with_phases_of(expected, vectors):
    """Turns each column so that it points the way of the expected one."""
    turns = np.sum(vectors.conj() * expected, -2, keepdims=True)
    return (vectors * np.sign(turns)).astype(vectors.dtype)


def up_to_sign(name, results, expected):
    """The results with SciPy's free choices, and the factor by which close values make vectors less exact."""
    if name == "eigh" and len(results) == 2:
        values, results = expected[0], [results[0], with_phases_of(expected[1], results[1])]
    elif name == "svd" and len(results) == 3:
        (u, s, vh), values = results, expected[1]
        k, turned = s.shape[-1], []
        for ours, theirs in (u, expected[0]), (vh.mT, expected[2].mT):
            np.testing.assert_allclose(ours.conj().mT @ ours - np.eye(ours.shape[-1]), 0, atol=1e-4)
            # Any basis of what is left will do.
            turned.append(np.concatenate([with_phases_of(theirs[..., :k], ours[..., :k]), theirs[..., k:]], -1))
        results = [turned[0], s, turned[1].mT]
    else:
        return results, 1
    gap = np.abs(np.diff(values)).min(initial=np.inf) / np.abs(values).max(initial=1)
    return results, 1 + 0.1 / max(gap, 1e-9)


def compare(case, results, expected):
    assert len(results) == len(expected), "the number of results"
    assert [each is None for each in results] == [each is None for each in expected]
    results, expected = ([np.array(each) for each in side if each is not None] for side in (results, expected))
    facts = [[(each.shape, each.dtype) for each in side] for side in (results, expected)]
    assert facts[0] == facts[1], f"{facts[0]} is not {facts[1]}"
    results, slack = up_to_sign(case.name, results, expected)
    slack *= 50 if case.name == "expm" else 1  # Beside a reference in long doubles, SciPy's is off by up to 5,000 eps.
    for ours, theirs in zip(results, expected, strict=True):
        is_exact = theirs.dtype.kind in "biu"
        eps = 0 if is_exact else max(np.finfo(theirs.dtype).eps, np.finfo(np.result_type(case.dtype, "f4")).eps)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) * slack * (100 + 10 * case.n)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=eps * scale)


def overwrite_flags(function, args):
    """For inputs that cannot be written: leave to overwrite must then change nothing."""
    return {name: True for name in list(inspect.signature(function).parameters)[len(args) :] if "overwrite_" in name}


def check(case):
    """Returns whether there was anything to compare."""
    if case.dtype == "i2" and (case.n == 1 or 0 in case.batch):
        return False  # SciPy's shortcuts for these promote short integers differently from its main paths.
    try:
        expected = expected_results(case)
    except (ValueError, TypeError, IndexError, np.linalg.LinAlgError):
        return False  # SciPy does not take this dtype or size.
    function, domain, stream = getattr(linalg, case.name), ad.Domain(), ad.testing.ManualStream()
    originals, kwargs = CALLS[case.name][case.call](Inputs(case.dtype, case.n, case.batch))
    args = map_arrays(lambda array: HOLDERS[case.holder](LAYOUTS[case.layout](array), domain), originals)
    if case.holder.startswith("read-only") and case.name != "qr_multiply":  # There it changes the result's shape.
        kwargs |= overwrite_flags(function, args)
    try:
        results = leaves(function(*args, **kwargs, stream=stream if case.holder == "queued" else None))
    except TypeError as error:
        if case.holder == "queued" and "with stream=, pass out=" in str(error):
            return False
        raise
    stream.synchronize()
    given = [each for each in leaves(args) if isinstance(each, np.ndarray | ad.Buffer)]
    for each, original in zip(given, [each for each in leaves(originals) if isinstance(each, np.ndarray)], strict=True):
        np.testing.assert_array_equal(each, original, "an input changed")
    for result in results:
        assert not isinstance(result, np.ndarray if isinstance(given[0], ad.Buffer) else ad.Buffer), "a result's type"
        assert not any(np.shares_memory(np.asarray(result), np.asarray(each)) for each in given), "a result is an alias"
    compare(case, results, expected)
    return True


def differences(name, progress):
    """Returns a line for each case that fails. The file `progress` names the case that is running."""
    found, compared = [], 0
    warnings.simplefilter("ignore")
    with open(progress, "wb", buffering=0) as file:
        for case in cases(name):
            file.seek(0)
            file.write(f"{case!r:200}".encode())
            try:
                compared += check(case)
            except Exception as error:
                found.append(f"{case}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")
    return found if found or compared > 30 else [f"only {compared} cases were compared"]
