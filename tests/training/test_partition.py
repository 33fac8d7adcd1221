import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import drcli
from drcli.training import groups

POSTER = {2: (38.01, 31.57), 4: (41.32, 32.62), 8: (44.20, 33.45)}


def clustered(count, clusters, features_each=50):
    rng = np.random.default_rng(0)
    cluster = np.arange(count) * clusters // count
    columns = cluster[:, None] * features_each + rng.integers(0, features_each, (count, 8))
    rows = np.repeat(np.arange(count), 8)
    return sparse.csr_array((np.ones(rows.size), (rows, columns.ravel()))), cluster


@settings(max_examples=60)
@given(st.integers(1, 60), st.integers(1, 12), st.sampled_from(groups.METHODS), st.integers(0, 3))
def test_sizes_differ_by_at_most_one(count, parts, method, highest):
    parts = min(parts, count)
    x = np.random.default_rng(count).integers(0, highest + 1, (count, 3))
    sizes = np.bincount(drcli.partition(x, parts, method=method, seed=0))
    assert len(sizes) == parts
    assert np.ptp(sizes) <= 1


def test_correlation_is_the_mean_over_pairs():
    x = np.random.default_rng(0).random((31, 9))
    group_of = drcli.partition(x, 3, seed=0)
    products, same = x @ x.T, group_of[:, None] == group_of
    expected = products[same & ~np.eye(31, dtype=bool)].mean(), products[~same].mean()
    assert groups.correlation(x, group_of) == pytest.approx(expected)
    assert groups.correlation(sparse.csr_array(x), group_of) == pytest.approx(expected)


@pytest.mark.parametrize("count, block", [(2000, 1 << 22), (20_003, 1 << 22), (20_003, 1 << 14)])
@pytest.mark.parametrize("dense", [False, True])
def test_clusters_are_found(monkeypatch, dense, count, block):
    monkeypatch.setattr(groups, "BLOCK_SCORES", block)
    x, cluster = clustered(count, 4)
    group_of = drcli.partition(x.toarray() if dense else x, 4, seed=0)
    assert np.ptp(np.bincount(group_of)) <= 1
    assert groups.correlation(x, group_of).intra > 0.93 * groups.correlation(x, cluster).intra


def test_a_seed_reproduces_the_groups():
    x, _ = clustered(6000, 5)
    assert np.array_equal(drcli.partition(x, 3, seed=1), drcli.partition(x, 3, seed=1))


@pytest.mark.parametrize(
    "x, options, message",
    [
        (np.ones((3, 2)), {"parts": 4}, "3 samples cannot fill 4 groups"),
        (np.ones((3, 2)), {"parts": 0}, "--parts"),
        (np.ones((9, 2)), {"method": "best"}, "--method"),
        (np.full((9, 2), np.nan), {}, "NaN"),
        (np.ones((4_000_000, 1), np.uint8), {"method": "greedy"}, "would take hours"),
    ],
)
def test_bad_input(x, options, message):
    with pytest.raises(drcli.InputError, match=message):
        drcli.partition(x, **options)


@pytest.mark.parametrize("parts", POSTER)
def test_the_posters_table(mnist, parts):
    images = mnist["X_train"][:5000]

    def measure(**options):
        return groups.correlation(images / 255, drcli.partition(images, parts, **options))

    assert measure(method="greedy") == pytest.approx(POSTER[parts], abs=0.3)
    for seed in range(3):
        intra, inter = measure(seed=seed)
        assert intra > POSTER[parts][0] and inter < POSTER[parts][1]
