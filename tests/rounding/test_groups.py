"""Groups: every subtotal is kept, and the entries stay unbiased."""

import numpy as np
import pytest
from scipy import sparse

import drcli
from tests.rounding.paths import draw_many, measured
from tests.rounding.statistics import LIMIT, worst_bias, worst_pair

PATHS = ["dense", "small tiles", "one block", "bits", "closest"]


def nested(rng, count, sizes, shuffle=True):
    """Lines × levels of labels, for groups of about these sizes."""
    if not sizes:
        return None
    lines = rng.permutation(count) if shuffle else np.arange(count)
    return np.stack([lines // size for size in sizes], 1)


def members(groups, count):
    """A 0/1 row for each group, and one for all lines."""
    rows = [np.ones(count, int)]
    for level in [] if groups is None else groups.T:
        rows += [level == label for label in np.unique(level)]
    return np.array(rows)


def kept_sums(matrices, row_groups, col_groups):
    down, across = members(row_groups, matrices.shape[-2]), members(col_groups, matrices.shape[-1])
    parts = [down @ matrices, matrices @ across.T]
    parts += [parts[0].sum(-1), parts[1].sum(-2), matrices]
    return np.concatenate([part.reshape(*matrices.shape[:-2], -1) for part in parts], -1)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("shape", "row_sizes", "col_sizes"),
    [
        ((9, 7), [3], []),
        ((9, 7), [], [4, 2]),
        ((12, 13), [6, 3, 1], [5]),
        ((150, 140), [70], []),
        ((150, 140), [], [30, 10]),
        ((150, 270), [80, 20], [135]),
        ((1, 300), [], [100]),
        ((60, 60), [60], [2]),
    ],
)
@pytest.mark.parametrize("shuffle", [False, True])
def test_every_subtotal_is_kept(path, shape, row_sizes, col_sizes, shuffle):
    rng = np.random.default_rng(1)
    x = rng.integers(-20, 50, shape) * (rng.random(shape) < 0.7)
    rows, cols = (
        nested(rng, shape[0], row_sizes, shuffle),
        nested(rng, shape[1], col_sizes, shuffle),
    )
    groups = {"row_groups": rows, "col_groups": cols}
    rounded = draw_many(x, path, 2, step=10, **groups)
    assert np.abs(kept_sums(rounded - x, rows, cols)).max() < 10
    assert drcli.check(x, rounded, 10, **groups).ok


@pytest.mark.parametrize("path", ["dense", "one block", "bits", "gandhi"])
@pytest.mark.parametrize("shape", [(6, 5), (12, 30)])
def test_unbiased_and_negatively_correlated_within_groups(path, shape):
    rng = np.random.default_rng(2)
    x, rows, cols = rng.random(shape), nested(rng, shape[0], [6, 3]), nested(rng, shape[1], [20])
    ups = draw_many(x, path, 150 if path == "gandhi" else 3000, row_groups=rows, col_groups=cols)
    assert worst_bias(ups, x) < LIMIT
    block = np.ix_(rows[:, -1] == 0, cols[:, -1] == 0)
    assert worst_pair(ups[:, *block], x[block]) < LIMIT


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("noise", [0, 1e-9])
def test_a_cap_that_a_solver_nearly_meets_is_kept(path, noise):
    rng = np.random.default_rng(3)
    x = rng.dirichlet(np.ones(20) / 4, (50, 4)).reshape(50, 80).round(6)
    x += rng.normal(0, noise, x.shape)
    rounded = draw_many(x, path, 20, col_groups=np.repeat(list("abcd"), 20))
    assert rounded.min() == 0 and (rounded.reshape(20, 50, 4, 20).sum(3) == 1).all()


@pytest.mark.parametrize("shape", [(12, 9), (700, 400)])
def test_names_threads_and_memory_order_change_nothing(shape):
    rng = np.random.default_rng(4)
    x, rows, cols = rng.random(shape), nested(rng, shape[0], [6, 3]), nested(rng, shape[1], [50])
    expected = drcli.round(x, seed=1, threads=1, row_groups=rows, col_groups=cols)
    renamed = [(f"district {9999 - narrow}", f"region {wide}") for wide, narrow in rows]
    rounded = drcli.round(
        np.asfortranarray(x), seed=1, threads=3, row_groups=renamed, col_groups=cols
    )
    assert rounded.flags.c_contiguous and np.array_equal(rounded, expected)


def test_sparse_input_with_many_groups_and_empty_lines():
    rng, size = np.random.default_rng(5), 10**6
    x = sparse.coo_array((rng.random(9000), rng.integers(0, 3000, (2, 9000)) * 300), (size, size))
    groups = nested(rng, size, [100_000, 1000], shuffle=False)
    rounded, result = measured(x, seed=1, row_groups=groups, col_groups=groups)
    errors = (rounded - x).tocoo()
    for level in groups.T:
        for pair in ((level[errors.row], errors.col), (errors.row, level[errors.col])):
            assert abs(sparse.csr_array((errors.data, pair))).max() < 1
    assert result.max_row_error == pytest.approx(abs(errors.sum(1)).max())
    assert drcli.check(x, rounded, row_groups=groups, col_groups=groups).ok


def test_check_names_the_subtotal():
    x, rounded = np.full((2, 4), 0.5), np.array([[1, 1, 0, 0], [0, 0, 1, 1]])
    assert drcli.check(x, rounded).ok
    result = drcli.check(x, rounded, col_groups=["a", "a", "b", "b"])
    found = {(v.kind, v.index, v.group, v.rounded, v.allowed) for v in result.violations}
    assert result.violation_count == 4 and ("row part", (1,), "b", 2, (1,)) in found

    x, rounded = np.diag([0.5] * 4), np.diag([1, 1, 0, 0])
    first = drcli.check(x, rounded, row_groups=["n", "n", "s", "s"]).violations[0]
    assert (first.kind, first.index, first.group, first.original) == ("row group", (), "n", 1)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["a", "b"], "each of the 4 rows, not 2"),
        ([["a"], ["a", "b"], ["c"], ["d"]], "same number of levels"),
        ([1.0, np.nan, 2, 2], "row 1 is NaN"),
    ],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(drcli.InputError, match=message):
        drcli.round(np.ones((4, 2)), row_groups=groups)
