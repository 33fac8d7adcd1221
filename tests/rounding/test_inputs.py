"""What `drcli.round` takes, what it gives back, and what it refuses."""

import numpy as np
import pytest
from scipy import sparse

import drcli
from drcli.arrays import Coordinates
from drcli.rounding import METHODS
from tests.rounding.paths import measured, rounder_of

X = np.array([[0.5, 0, 1.25], [0, 2.5, -0.75]])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(), (0,), (0, 0), (0, 4), (4, 0), (1,), (5,), (1, 5), (5, 1)])
def test_any_shape_comes_back(method, shape):
    x = np.full(shape, 2.0)
    rounded = drcli.round(x, method=method)
    assert rounded.shape == shape and rounded.dtype == np.int32 and (rounded == 2).all()
    assert drcli.check(x, rounded).ok


def test_lists_are_taken_and_arrays_left_alone():
    x = X.copy()
    x.flags.writeable = False
    assert np.array_equal(drcli.round(X.tolist(), seed=1), drcli.round(x, seed=1))
    assert np.array_equal(x, X)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("family", [sparse.csr_array, sparse.csr_matrix])
def test_a_sparse_result_has_its_inputs_class(family, form):
    x = family(X).asformat(form)
    rounded = drcli.round(x, seed=1)
    assert type(rounded) is type(x) and rounded.dtype == np.int32
    assert np.array_equal(x.toarray(), X)
    assert drcli.check(X, rounded.toarray()).ok


def test_a_sparse_result_stores_no_zeros():
    assert drcli.round(sparse.csr_array(np.full((4, 4), 0.25))).nnz == 4


@pytest.mark.parametrize("x", [sparse.csr_array((3, 4)), sparse.coo_array(np.array([0, 2.0]))])
def test_empty_and_flat_sparse_input(x):
    assert np.array_equal(drcli.round(x).toarray(), x.toarray())


def test_scipy_sums_a_repeated_pair_and_edges_keep_it():
    rows, cols, data = np.zeros(2, int), np.ones(2, int), np.array([0.5, 0.5])
    x = sparse.coo_array((data, (rows, cols)), (2, 2))
    assert drcli.round(x).toarray().tolist() == [[0, 1], [0, 0]] and x.nnz == 2
    assert sorted(drcli.round(Coordinates((rows, cols), data, (2, 2))).data) == [0, 1]


def test_a_vast_sparse_shape_costs_only_its_entries():
    x = sparse.coo_array(([0.5, 0.5], ([7, 7], [1, 10**11])), (10**12, 10**12))
    rounded = drcli.round(x)
    assert rounded.shape == x.shape and rounded.data.tolist() == [1] and rounded.row == 7
    assert drcli.check(x, rounded).ok


@pytest.mark.parametrize(
    ("x", "step", "expected"),
    [
        ([0.3, 0.7, -0.1, 1e12 + 0.1], 0.1, [0.3, 0.7, -0.1, 1e12 + 0.1]),
        (np.float32([0.3, 1234.5]), 0.1, [0.3, 1234.5]),
        ([-1e-9, -1e-20, 1 - 1e-9, 5e-324], 1, [0, 0, 1, 0]),
        ([1e308, -1e300, 2.0**53], "1/16", [1e308, -1e300, 2.0**53]),
        ([1e300, 3.0], 1, [1e300, 3.0]),
        ([1e18, -1e18], 5, [10**18, -(10**18)]),
        (np.int64([2**63 - 1, -(2**63)]), 1, [2**63 - 1, -(2**63)]),
        (np.uint64([2**64 - 1]), 5, [2**64 - 1]),
    ],
)
def test_whole_entries_never_move(x, step, expected):
    for seed in range(20):
        rounded = drcli.round(x, step, seed)
        assert rounded.tolist() == expected
        assert drcli.check(x, rounded, step).ok


@pytest.mark.parametrize(
    ("x", "step", "dtype"),
    [
        (2**31 - 1, 1, "int32"),
        (2**31 - 0.5, 1, "int64"),
        (2**31 - 1, 5, "int64"),
        (-(2**31), 1, "int32"),
        (1, 0.5, "float64"),
        (1e30, 1, "float64"),
    ],
)
def test_the_default_type_holds_every_draw(x, step, dtype):
    assert drcli.round([x], step).dtype == dtype


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "u8", "f2", "f4", "f8", ">i4", "?"])
def test_a_chosen_type_changes_no_value(dtype):
    x = np.random.default_rng(1).random((40, 9))
    x[0, 0] = -1e-9
    rounded = drcli.round(x, seed=1, dtype=dtype)
    assert rounded.dtype == dtype and np.array_equal(rounded, drcli.round(x, seed=1))


def test_nearest_agrees_with_numpy():
    x = np.r_[np.arange(-9, 9) / 2, np.random.default_rng(1).normal(0, 9, 500)]
    assert np.array_equal(drcli.round(x, method="nearest"), np.rint(x))


def test_the_result_reports_its_errors_and_stages():
    x = np.random.default_rng(1).random((700, 300)) * 9
    rounded, result = measured(x, 5, seed=1)
    errors = rounded - x
    assert result.max_row_error == pytest.approx(abs(errors.sum(1)).max())
    assert result.max_col_error == pytest.approx(abs(errors.sum(0)).max())
    assert result.total_error == pytest.approx(abs(errors.sum()))
    floating = {stage.name: stage.floating_edges for stage in result.stages}
    assert x.size == floating["survey"] > floating["butterflies"] > floating["cycles"] > 0
    assert floating["forest"] == 0


@pytest.mark.parametrize("shape", [(1, 5), (3, 1100), (1100, 3), (70, 2051), (2051, 70)])
@pytest.mark.parametrize("method", ["dependent", "stochastic", "nearest"])
@pytest.mark.parametrize("order", "CF")
def test_errors_are_the_worst_of_all_draws(shape, method, order):
    x = np.asarray(np.random.default_rng(2).normal(0, 9, shape), order=order)
    rounder = rounder_of(x, "0.3", method=method, measure=True, threads=3)
    errors, result = rounder.draws(0, 3) - x, rounder.summary()
    reported = (result.max_row_error, result.max_col_error, result.total_error)
    assert reported == pytest.approx([abs(errors.sum(axis)).max() for axis in (2, 1, (1, 2))])


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[1, 2], [np.nan, 3]], {}, r"entry \[1, 0\] is NaN"),
        ([1, -np.inf], {"step": 0.1}, r"entry \[1\] is infinite"),
        (np.float16([[np.inf]]), {}, r"entry \[0, 0\] is infinite"),
        (np.float16([[np.nan]]), {}, r"entry \[0, 0\] is NaN"),
        (sparse.csc_array([[0, 0], [0, 1], [0, np.nan]]), {}, r"entry \[2, 1\] is NaN"),
        ([1j], {}, "complex"),
        (["a"], {}, "not real numbers"),
        ([[1], [1, 2]], {}, "equal length"),
        (np.ma.masked_equal([1.5, 2], 2), {}, "masked"),
        (Coordinates((np.array([2]), np.array([0])), np.ones(1), (2, 2)), {}, "inside"),
        *((X, {"step": step}, "positive") for step in (0, -1, "a", "1/0", np.nan, np.inf, "")),
        (X, {"step": "1e999999999"}, "between"),
        *((X, {"tolerance": tolerance}, "tolerance") for tolerance in (-1, 0.5, np.nan)),
        (X, {"method": "best"}, "unknown method"),
        (X, {"seed": -1}, "seed"),
        (X, {"draws": 0}, "number of draws"),
        (X, {"draws": 2, "method": "closest"}, "the same"),
        (X, {"threads": 0}, "threads"),
        (X, {"dtype": "complex"}, "not a real type"),
        (X, {"dtype": "uint8"}, "cannot hold"),
        ([127.5], {"dtype": "int8"}, "cannot hold"),
        ([126], {"dtype": "int8", "step": 5}, "cannot hold"),
        ([2049.5], {"dtype": "float16"}, "cannot hold"),
        (X, {"dtype": "int32", "step": 0.5}, "multiples of 0.5"),
        (np.full(10**6, -1e-6), {"dtype": "uint8"}, "cannot hold"),
        (np.int64([2**60 + 1]), {"step": 0.5}, "lose digits"),
        (np.int64([2**60 + 1]), {"dtype": "float64"}, "cannot hold"),
    ],
)
def test_bad_input_is_refused_with_its_cause(x, options, message):
    with pytest.raises(drcli.InputError, match=message):
        drcli.round(x, **options)
