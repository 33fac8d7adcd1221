"""Arrays that add up still do."""

from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
from scipy import sparse

FILES = Path(__file__).with_name("files")
CAR, BUS, WALK, TIME = np.random.default_rng(0).random((4, 12, 9)) * 7


def run(cli, *arguments):
    result = cli(*arguments)
    assert result.status == 0, result.err + result.out.decode()
    return result.err


def assert_rounded(before, after, step=1):
    assert np.allclose(after / step, np.rint(after / step), rtol=0, atol=1e-6)
    for axis in ((), 0, -1, None):
        assert np.abs(after.sum(axis) - before.sum(axis)).max() < step


def test_modes_add_up_to_their_total(cli):
    source = f"{FILES / 'modes_and_total.omx'}::data/*"
    assert "data/total = data/bus + data/car + data/walk" in run(
        cli, "round", source, "-o", "b.omx"
    )
    run(cli, "check", source, "b.omx")
    with h5py.File(FILES / "modes_and_total.omx") as old, h5py.File("b.omx") as new:
        before, after = ({key: own[()] for key, own in f["data"].items()} for f in (old, new))
    assert np.array_equal(after["total"], after["bus"] + after["car"] + after["walk"])
    for key, values in after.items():
        assert_rounded(before[key], values)
    with h5py.File("b.omx", "r+") as file:
        file["data/total"][2, 3] += 1
    result = cli("check", source, "b.omx")
    assert result.status == 1 and "fails in 1 of its cells" in result.err + result.out.decode()


@pytest.mark.parametrize("step", ["1", "0.1"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("part", [np.s_[:], np.s_[:, 0]], ids=["matrices", "vectors"])
def test_subtotals_and_differences(cli, part, dtype, step):
    car, bus, walk, time = (own[part].astype(dtype) for own in (CAR, BUS, WALK, TIME))
    old = {"car": car, "bus": bus, "walk": walk, "time": time, "other": np.array([0.5, 1.5])}
    old |= {"road": car + bus, "total": car + bus + walk, "change": car - walk}
    np.savez("a.npz", **old)
    run(cli, "round", "a.npz::*", "--step", step, "--seed=1")
    run(cli, "check", "a.npz::*", "a.rounded.npz", "--step", step)
    new = dict(np.load("a.rounded.npz"))
    assert np.allclose(new["road"], new["car"] + new["bus"], rtol=0, atol=1e-5)
    assert np.allclose(new["total"], new["road"] + new["walk"], rtol=0, atol=1e-5)
    assert np.allclose(new["change"], new["car"] - new["walk"], rtol=0, atol=1e-5)
    for key, values in old.items():
        assert_rounded(values.astype(float), new[key].astype(float), float(step))


def test_a_subtotal_that_stands_after_the_total(cli):
    np.savez("a.npz", car=CAR, walk=WALK, bus=BUS, all=CAR + WALK + BUS, road=CAR + BUS)
    run(cli, "round", "a.npz::*")
    new = np.load("a.rounded.npz")
    assert np.array_equal(new["road"], new["car"] + new["bus"])
    assert np.array_equal(new["all"], new["road"] + new["walk"])


def test_every_draw_adds_up_in_another_format(cli):
    np.savez("a.npz", car=CAR, bus=BUS, total=CAR + BUS)
    run(cli, "round", "a.npz::*", "--draws=4", "-o", "b.h5")
    run(cli, "check", "a.npz::*", "b.h5")
    with h5py.File("b.h5") as file:
        assert np.array_equal(file["total"], file["car"][()] + file["bus"][()])
        assert file["total"].shape == (4, *CAR.shape)


def test_sparse_layers_add_up(cli):
    spliced, unspliced = (sparse.csr_matrix(np.where(own > 4, own, 0)) for own in (CAR, BUS))
    layers = {"spliced": spliced, "unspliced": unspliced}
    anndata.AnnData(spliced + unspliced, layers=layers).write_h5ad("a.h5ad")
    run(cli, "round", "a.h5ad::X,layers/*", "--step=5")
    run(cli, "check", "a.h5ad::X,layers/*", "a.rounded.h5ad", "--step=5")
    new = anndata.read_h5ad("a.rounded.h5ad")
    assert (new.layers["spliced"] + new.layers["unspliced"] != new.X).nnz == 0
    assert_rounded((spliced + unspliced).toarray(), new.X.toarray(), 5)


def test_missing_cells_do_not_hide_a_total(cli):
    car = np.where(np.eye(*CAR.shape), np.nan, CAR)
    with h5py.File("a.h5", "w") as file:
        for key, values in {"car": car, "bus": BUS, "total": car + BUS}.items():
            file.create_dataset(key, data=np.nan_to_num(values, nan=-1)).attrs["NA"] = -1
    run(cli, "round", "a.h5::*")
    run(cli, "check", "a.h5::*", "a.rounded.h5")
    with h5py.File("a.rounded.h5") as file:
        expected = np.where(np.isnan(car), -1, file["car"][()] + file["bus"][()])
        assert np.array_equal(file["total"], expected)


@pytest.mark.parametrize("option", ["--totals=none", "--method=nearest", "--row-totals=10"])
def test_options_that_waive_it(cli, option):
    np.savez("a.npz", car=CAR, bus=BUS, total=CAR + BUS)
    assert "recomputed" not in run(cli, "round", "a.npz::*", option)
