import itertools
import warnings

import numpy as np
import pytest
import scipy.linalg
from support import DTYPES, LAYOUTS, S, assert_close, positive_definite, random_array

import allocdom as ad
from allocdom import linalg

# A batch, an order and the right-hand side's last axes, for every kernel.
PROBLEMS = [
    ((), 1, (1,)), ((), 3, ()), ((), 7, (5,)), ((), 12, (2,)), ((), 30, ()), ((), 70, ()), ((), 70, (9,)),
    ((), 140, (1,)), ((19,), 2, (1,)), ((2, 9), 6, (3,)), ((17,), 20, (1,)), ((3,), 66, (2,)), ((18,), 5, ()),
    ((35,), 3, (1,)), ((21,), 4, (5,)), ((17,), 29, (4,)), ((), 9, ()),
]  # fmt: skip
every_problem = pytest.mark.parametrize(("batch", "n", "columns"), PROBLEMS)
every_dtype = pytest.mark.parametrize("dtype", DTYPES)
pytestmark = pytest.mark.filterwarnings("error")


def well_conditioned(batch, n, dtype):
    """Needs pivoting: its large elements are off the diagonal."""
    return np.roll(random_array((*batch, n, n), dtype) / n + 2 * np.eye(n, dtype=dtype), 1, -1)


def right_side(batch, n, columns, dtype):
    return random_array((*batch, n, *columns) if columns else (n,), dtype, 1)


def forms(a, b):
    names = list(LAYOUTS)
    for i, name in enumerate(names):
        yield LAYOUTS[name](a), LAYOUTS[names[2 * i % 7]](b) if b.ndim > 1 else np.repeat(b, i + 1)[:: i + 1]


def with_rubbish_outside(triangle, lower):
    rubbish = np.triu(np.full_like(triangle, 77), 1)
    return np.tril(triangle) + rubbish if lower else np.triu(triangle) + rubbish.mT


@every_dtype
@every_problem
def test_solve_and_inv(variant, dtype, batch, n, columns):
    a, b = well_conditioned(batch, n, dtype), right_side(batch, n, columns, dtype)
    for given, right in forms(a, b):
        assert_close(linalg.solve(given, right), np.linalg.solve(a, b))
        assert_close(linalg.inv(given), np.linalg.inv(a))
        if not np.iscomplexobj(a):
            assert_close(linalg.solve(given, right, transposed=True), np.linalg.solve(a.mT, b))
        np.testing.assert_array_equal(given, a)


@every_dtype
@every_problem
@pytest.mark.parametrize("lower", [False, True])
def test_positive_definite_systems(variant, dtype, batch, n, columns, lower):
    a, b = positive_definite(batch, n, dtype), right_side(batch, n, columns, dtype)
    expected = np.linalg.solve(a, b)
    for given, right in forms(with_rubbish_outside(a, lower), b):
        assert_close(linalg.solve(given, right, lower, assume_a="pos"), expected)
        assert_close(linalg.inv(given, assume_a="pos", lower=lower), np.linalg.inv(a))
    factor, flag = linalg.cho_factor(a, lower)
    with np.errstate(all="ignore"):  # On aarch64, NumPy warns of nothing real.
        logdet = np.asarray(np.linalg.slogdet(a)[1])
    for given, right in forms(with_rubbish_outside(factor, lower), b):
        assert_close(linalg.cho_solve((given, flag), right), expected)
        assert_close(np.asarray(linalg.cho_logdet((given, flag))), logdet)


@every_dtype
@every_problem
@pytest.mark.parametrize(("lower", "unit"), [(False, False), (True, False), (True, True)])
def test_triangular_systems(variant, dtype, batch, n, columns, lower, unit):
    given = random_array((*batch, n, n), dtype) / n + 2 * np.eye(n, dtype=dtype)
    a, b = np.tril(given) if lower else np.triu(given), right_side(batch, n, columns, dtype)
    if unit:
        a[..., range(n), range(n)], given[..., 0, 0] = 1, 0
    for trans, effective in [(0, a), ("T", a.mT), ("C", a.conj().mT)]:
        for t, right in forms(given, b):
            assert_close(linalg.solve_triangular(t, right, trans, lower, unit), np.linalg.solve(effective, b))


@every_problem
def test_out_and_overwriting(dom, batch, n, columns):
    a, b = well_conditioned(batch, n, float), right_side(batch, n, columns, float)
    expected = np.linalg.solve(a, b)
    if expected.ndim > 1:
        for layout in LAYOUTS.values():
            assert_close(linalg.solve(a, b, out=dom.adopt(layout(0 * expected))), expected)
    frozen = [dom.array(each, order="F").as_readonly() for each in (a, b)]
    assert_close(linalg.solve(*frozen, overwrite_a=True, overwrite_b=True), expected)
    np.testing.assert_array_equal(frozen[0].numpy(), a)
    assert_close(linalg.solve(*[each.copy("F") for each in frozen], overwrite_a=True, overwrite_b=True), expected)
    for order in "CF":
        same = dom.array(a, order=order)
        assert_close(linalg.inv(same, out=same), np.linalg.inv(a))
        same[...] = a
        assert_close(linalg.solve(same, same, overwrite_a=True, overwrite_b=True), np.eye(n) + 0 * a)
        same[...] = a
        assert_close(linalg.solve(same, a, overwrite_a=True, out=same), np.eye(n) + 0 * a)


@every_dtype
@pytest.mark.parametrize(("count", "n"), [(23, 70), (5, 127), (5, 178), (5, 251), (3, 352), (3, 353)])
def test_threads_share_a_batch_of_middling_matrices(dtype, count, n):
    a, b = positive_definite((count,), n, dtype), right_side((count,), n, (70,), dtype)
    general = well_conditioned((count,), n, dtype)
    assert_close(linalg.solve(general, b), np.linalg.solve(general, b))
    assert_close(linalg.inv(general.mT), np.linalg.inv(general.mT))
    expected = np.linalg.solve(a, b)
    assert_close(linalg.solve(a, b, assume_a="pos"), expected)
    assert_close(linalg.cho_solve(linalg.cho_factor(a), b), expected)
    general[-1, :, 0] *= np.finfo(dtype).eps / 8
    with pytest.warns(scipy.linalg.LinAlgWarning, match=f"matrix {count - 1} of"):
        linalg.solve(general, b)


def test_batches_broadcast(dom):
    a, b = positive_definite((5, 1), 3), random_array((7, 3, 2))
    assert_close(linalg.solve(dom.array(a), b), np.linalg.solve(a, b))
    assert_close(linalg.cho_solve(scipy.linalg.cho_factor(a[0, 0]), b), np.linalg.solve(a[0, 0], b))
    with pytest.raises(ValueError, match=r"b\[..., None\]"):
        linalg.solve(a[:, 0], np.ones((5, 3)))
    with pytest.raises(ValueError, match="broadcast"):
        linalg.solve(a[:, 0], b)
    assert linalg.solve(dom.empty((0, 3, 3)), np.ones(3)).shape == (0, 3)
    assert linalg.cho_logdet(dom.empty((2, 0, 0))).numpy().tolist() == [0, 0]


ROUTINES = {
    "solve": linalg.solve,
    "pos": lambda a, b, **rest: linalg.solve(a, b, assume_a="pos", **rest),
    "inv": lambda a, b, **rest: linalg.inv(a, **rest),
    "cho_solve": lambda a, b, **rest: linalg.cho_solve((a, True), b, **rest),
    "triangular": linalg.solve_triangular,
}


@every_dtype
@pytest.mark.parametrize(("count", "n"), [(2, 4), (19, 4), (2, 70)])
@pytest.mark.parametrize("name", ROUTINES)
def test_failures_name_the_matrix(variant, dtype, count, n, name):
    a, b = positive_definite((count,), n, dtype), np.ones(n, dtype)
    a[1, 2], a[1, :, 2] = 0, 0
    with pytest.raises(np.linalg.LinAlgError, match="matrix 1 of the batch is singular") as caught:
        ROUTINES[name](a, b)
    assert isinstance(caught.value, ad.AllocdomError) and np.flatnonzero(caught.value.info).tolist() == [1]
    a[1] = np.eye(n)
    a[1, 1, 1] = np.nan
    with pytest.raises(ValueError, match="infs or NaNs"):
        ROUTINES[name](a, b)
    with pytest.raises(np.linalg.LinAlgError):
        ROUTINES[name](a, b, check_finite=False)
    if name != "inv":
        b[-1] = np.inf
        with pytest.raises(ValueError, match="infs or NaNs"):
            ROUTINES[name](a[0], b)


@every_dtype
@pytest.mark.parametrize("n", [13, 17, 31, 65, 129, 203, 411])
def test_pivoting_is_as_stable_as_lapacks(variant, dtype, n):
    def backward_error(x):
        return abs(a.astype(complex) @ x - b).max() / abs(x).max()

    a, b = random_array((n, n), dtype), random_array((n, 3), dtype, 1)
    a[np.diag_indices(n)] = 0
    bound = 8 * backward_error(scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b))
    for order in "CF":
        assert backward_error(linalg.solve(a.copy(order), b)) < bound
        assert backward_error(linalg.solve(a.copy(order), b, overwrite_a=True)) < bound
        if not np.iscomplexobj(a):
            assert backward_error(linalg.solve(a.T.copy(order), b, transposed=True)) < bound
    a[:, n // 2] = 0
    with pytest.raises(ad.SingularMatrixError) as caught:
        linalg.solve(a, b)
    assert caught.value.info == n // 2 + 1


@every_dtype
@pytest.mark.parametrize("n", [3, 4, 5, 13, 18, 33, 70, 403])
@pytest.mark.parametrize("lower", [False, True])
def test_substitution_scans_both_triangles_and_uses_one(variant, dtype, n, lower):
    factor, b = linalg.cholesky(positive_definite((), n, dtype), lower), np.ones(n, dtype)
    edges = sorted({0, 1, 3, 4, n // 2, n - 2, n - 1} & set(range(n)))
    for order, (i, j) in itertools.product("CF", itertools.product(edges, repeat=2)):
        a = factor.copy(order)
        a[i, j] = np.inf if i % 2 else np.nan
        for name in ("solve_triangular", "cho_solve"):
            arguments = ((a, lower), b) if name == "cho_solve" else (a, b, 0, lower)
            with pytest.raises(ValueError, match="infs or NaNs"):
                getattr(linalg, name)(*arguments)
            if i != j and (i < j) == lower:
                assert np.isfinite(getattr(linalg, name)(*arguments, check_finite=False)).all()


@pytest.mark.parametrize("dtype", "FD")
@pytest.mark.parametrize("power", [-0.8, 0.8])
def test_complex_numbers_whose_squares_are_out_of_range(variant, dtype, power):
    a, b = well_conditioned((), 40, dtype), right_side((), 40, (3,), dtype)
    scale = np.finfo(dtype).max ** power
    assert_close(linalg.solve(a * scale, b * scale), np.linalg.solve(a, b))


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("n", [3, 16])
def test_a_batch_in_fortran_order_fails_like_any_other(variant, dtype, n):
    a, b = positive_definite((35,), n, dtype).copy("F"), np.ones((35, n, 1), dtype, "F")
    a[34, 1, 1] = -1
    assert np.flatnonzero(linalg.cholesky_ex(a)[1]).tolist() == [34]
    for matrix in (0, 17, 34):
        for operand in (a, b):
            kept, operand[matrix, n - 1, 0] = operand[matrix, n - 1, 0], np.nan
            with pytest.raises(ValueError, match="infs or NaNs"):
                linalg.cho_solve((a, False), b)
            operand[matrix, n - 1, 0] = kept


def test_an_overflowing_solution_is_not_blamed_on_the_input():
    for n in (3, 200):
        assert np.isinf(linalg.solve_triangular(1e-300 * np.eye(n), np.full(n, 1e300))[-1])


@pytest.mark.parametrize("dtype", "fdD")
@pytest.mark.parametrize(("count", "n"), [(1, 10), (20, 10), (2, 70)])
@pytest.mark.parametrize("assume_a", ["gen", "pos"])
def test_ill_conditioned_matrices_warn_and_others_do_not(dtype, count, n, assume_a):
    a, eps = np.tile(np.eye(n, dtype=dtype), (count, 1, 1)), np.finfo(dtype).eps
    a[-1, 0, 0] = 4 * eps
    linalg.solve(a, np.ones(n, dtype), assume_a=assume_a)
    a[-1, 0, 0] = eps / 4
    with pytest.warns(scipy.linalg.LinAlgWarning, match=f"matrix {count - 1} of"):
        linalg.solve(a, np.ones(n, dtype), assume_a=assume_a)


@pytest.mark.parametrize(("dtype", "n"), [("f", 26), ("F", 30), ("f", 40), ("d", 64), ("D", 64), ("d", 400)])
@pytest.mark.parametrize("batch", [(), (17,)])
@pytest.mark.parametrize("triangle", ["lower", "upper"])
def test_ill_conditioning_that_no_pivot_shows(dtype, n, batch, triangle):
    a = np.eye(n) - np.tril(np.ones((n, n)), -1)
    a[64:] = np.eye(n)[64:]
    a = np.tile(a if triangle == "lower" else a.T, (*batch, 1, 1)).astype(dtype)
    for assume_a in (None, "gen", f"{triangle} triangular"):
        with pytest.warns(scipy.linalg.LinAlgWarning):
            linalg.solve(a, np.ones(n, dtype), assume_a=assume_a)
        with pytest.warns(scipy.linalg.LinAlgWarning):
            linalg.inv(a, assume_a=assume_a)


@every_dtype
@pytest.mark.parametrize("kind", ["general", "positive", "triangular", "banded"])
def test_the_estimated_condition_of_one_matrix_is_near_the_true_one(dtype, kind):
    """Only a solve with the adjoint can find the one large column of the inverse."""
    n, eps = 90, np.finfo(dtype).eps
    dominant = np.roll(well_conditioned((), n, dtype), -1, -1)
    base = {
        "general": well_conditioned((), n, dtype),
        "positive": positive_definite((), n, dtype) / n,
        "triangular": np.tril(dominant),
        "banded": np.triu(np.tril(dominant, 2), -1)[np.arange(n) ^ 1],
    }[kind]

    def with_condition(wanted):
        sizes = np.ones(n)
        for _ in range(4):
            a = sizes[:, None] * base * (sizes if kind == "positive" else 1)
            sizes[61] *= (np.linalg.cond(a, 1).real / wanted) ** (0.5 if kind == "positive" else 1)
        return a.astype(dtype)

    assume_a = "pos" if kind == "positive" else None
    linalg.solve(with_condition(0.25 / eps), np.ones(n, dtype), assume_a=assume_a)
    with pytest.warns(scipy.linalg.LinAlgWarning):
        linalg.solve(with_condition(4 / eps), np.ones(n, dtype), assume_a=assume_a)


@every_dtype
@pytest.mark.parametrize(("count", "n"), [(1, 3), (40, 2), (40, 9), (40, 32), (8, 50), (2, 200)])
def test_any_condition_far_past_the_limit_warns(dtype, count, n):
    """Whichever way the singular vectors point."""
    u, v = (np.linalg.qr(random_array((count, n, n), np.result_type(dtype, float), seed))[0] for seed in (1, 2))
    sizes = np.r_[np.ones(n - 1), np.finfo(dtype).eps / 100]
    for a in ((u * sizes) @ v).astype(dtype):
        if np.linalg.cond(a.astype(np.clongdouble).astype(complex), 1).real * np.finfo(dtype).eps > 20:
            with pytest.raises((scipy.linalg.LinAlgWarning, ad.SingularMatrixError)):
                linalg.solve(np.stack([a] * (8 if n <= 32 else 1)), np.ones(n, dtype))


STRUCTURES = {
    "diagonal": lambda a: np.triu(np.tril(a)),
    "tridiagonal": lambda a: np.triu(np.tril(a, 1), -1),
    "lower triangular": np.tril,
    "upper triangular": np.triu,
    "sym": lambda a: np.triu(a) + np.triu(a, 1).mT,
    "her": lambda a: np.triu(a, 1) + np.triu(a, 1).conj().mT + np.triu(np.tril(a)).real,
}


@pytest.mark.parametrize("dtype", "dF")
@pytest.mark.parametrize(("batch", "n"), [((), 1), ((), 5), ((9,), 6), ((), 30), ((2,), 70), ((), 400)])
@pytest.mark.parametrize("assume_a", STRUCTURES)
def test_a_structure_is_used_when_named_and_when_found(dom, manual, dtype, batch, n, assume_a):
    given = (random_array((*batch, n, n), dtype) / n + np.diag(2 * (-1.0) ** np.arange(n))).astype(dtype)
    a, b = STRUCTURES[assume_a](given), right_side(batch, n, (3,), dtype)
    for layout in (LAYOUTS["C"], LAYOUTS["columns"]):
        for matrix, named in ((given, assume_a.upper()), (a, None)):
            assert_close(linalg.solve(layout(matrix), layout(b), assume_a=named), np.linalg.solve(a, b))
            assert_close(linalg.inv(layout(matrix), assume_a=named), np.linalg.inv(a))
    if assume_a in ("sym", "her"):
        mirrored = given.mT if assume_a == "sym" else given.conj().mT
        assert_close(linalg.solve(mirrored, b, lower=True, assume_a=assume_a), np.linalg.solve(a, b))
    queued = linalg.solve(dom.array(given), b, assume_a=assume_a, stream=manual)
    manual.synchronize()
    assert_close(queued, np.linalg.solve(a, b))


@pytest.mark.parametrize("dtype", "dF")
@pytest.mark.parametrize(("below", "above"), [(0, 3), (2, 0), (5, 2), (1, 30), (100, 100)])
def test_banded_and_definite_matrices_are_found(dtype, below, above):
    a = np.triu(np.tril(positive_definite((), 200, dtype), above), -below) + np.eye(200, dtype=dtype)
    a[[0, 1]] = a[[1, 0]] if 0 < below < 100 else a[[0, 1]]
    for b in (right_side((), 200, (), dtype), right_side((), 200, (4,), dtype)):
        assert_close(linalg.solve(a, b), np.linalg.solve(a, b))


@every_dtype
@pytest.mark.parametrize(("batch", "n"), [((), 2), ((17,), 5), ((), 20), ((), 70)])
@pytest.mark.parametrize("end", ["max", "smallest_normal"])
def test_both_ends_of_the_range(variant, dtype, batch, n, end):
    a, b = well_conditioned(batch, n, dtype), right_side(batch, n, (2,), dtype)
    a, b = (np.round(each / np.abs(each.view(each.real.dtype)).max() * 256) / 256 for each in (a, b))
    scale = getattr(np.finfo(dtype), end)
    assert_close(linalg.solve(a * scale, b * scale), np.linalg.solve(a, b))


def test_complex_numbers_whose_size_is_out_of_range():
    a = np.diag(np.full(3, 2e38 + 2e38j, np.complex64))
    for solve in (linalg.solve, linalg.solve_triangular):
        assert_close(solve(a, a[:, 0]), np.array([1, 0, 0], "F"))


@pytest.mark.parametrize("n", [3, 40, 400])
def test_ex_forms_mark_the_matrices_that_fail(dom, n):
    a, b = well_conditioned((5,), n, float), right_side((5,), n, (2,), float)
    expected = {"solve": np.linalg.solve(a, b), "inv": np.linalg.inv(a)}
    a[3, :, 1] = 0
    for name, (x, info) in {"solve": linalg.solve_ex(dom.array(a), b), "inv": linalg.inv_ex(dom.array(a))}.items():
        assert (info.numpy() > 0).tolist() == [False, False, False, True, False]
        assert np.isnan(x.numpy()[3]).all()
        assert_close(np.delete(x.numpy(), 3, 0), np.delete(expected[name], 3, 0))


def test_scipys_front_ends_are_not_needed(monkeypatch):
    monkeypatch.setattr(scipy.linalg, "solve", linalg.solve)
    assert_close(scipy.linalg.solve(np.eye(65), np.ones(65)), np.ones(65))
    assert linalg.inv((np.ones((65, 65), int) - 2 * np.eye(65, dtype=int)).T)[0, 0] == pytest.approx(-0.49206, 1e-4)
    with pytest.raises(ad.SingularMatrixError):
        linalg.inv(np.ones((65, 65)))
    with pytest.raises(ValueError, match="not a recognized matrix structure"):
        linalg.inv(np.eye(2), assume_a="hessenberg")


def test_logdet_neither_overflows_nor_underflows():
    for scale in (1e-300, 1e-30, 1e150):
        assert linalg.cho_logdet(scale * np.eye(40)) == pytest.approx(80 * np.log(scale))
    assert linalg.cho_logdet(linalg.cho_factor(S)) == pytest.approx(np.log(8))


def test_queued_solves(dom):
    with ad.Stream() as stream, warnings.catch_warnings():
        factor = linalg.cho_factor(dom.array(S), stream=stream)
        x = linalg.cho_solve(factor, [6.0, 5.0], stream=stream)
        logdet = linalg.cho_logdet(factor, stream=stream)
    assert_close(x, np.ones(2))
    assert float(logdet) == pytest.approx(np.log(8))
