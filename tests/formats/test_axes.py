"""Arrays of more than two axes, and many arrays in one file."""

import zipfile
from fractions import Fraction

import h5py
import numpy as np
import pytest
from scipy import io

from drcli.arrays import Coordinates
from drcli.formats import registry
from drcli.formats.reading import read
from drcli.formats.source import Location
from drcli.tensor import Tensor

CUBE = np.random.default_rng(0).random((4, 3, 2)) * 9
AXES = ("area", "age", "sex")
LABELS = (["n", "s", "é", "w"], ["0", "18", "65"], ["f", "m"])


def save(name, tensor):
    with open(name, "w+b") as stream:
        writer = registry.for_extension(name[name.index(".") :]).writer
        registry.load(writer)([tensor], Fraction(1), stream)


@pytest.mark.parametrize("suffix", ["npy", "npz", "h5", "nc", "mat", "safetensors"])
def test_three_axes_go_in_and_out(cli, suffix):
    save("a.h5", Tensor(CUBE, "people", AXES, LABELS))
    name = f"b.{suffix}"
    assert cli("round", "a.h5", "-o", name).status == cli("check", "a.h5", name).status == 0
    (result,) = read(Location(name)).tensors
    for axes in ((), 0, 1, 2, (0, 1), (0, 2), (1, 2), None):
        assert np.abs(result.values.sum(axes) - CUBE.sum(axes)).max() < 1
    if suffix in ("h5", "nc"):
        assert (result.axes, tuple(map(list, result.labels))) == (AXES, LABELS)
    if suffix == "mat":
        assert np.array_equal(io.loadmat(name)["people"], result.values)
    assert cli("round", name).status == 0
    assert np.array_equal(read(Location(f"b.rounded.{suffix}")).tensors[0].values, result.values)


@pytest.mark.parametrize("suffix", ["npy", "npz", "h5", "nc", "mat", "safetensors"])
def test_coordinates_become_dense(cli, suffix):
    listed = Coordinates(
        tuple(np.array([[0, 3, 0], [1, 2, 1], [1, 0, 1]])), np.int8([99, 2, 99]), CUBE.shape
    )
    save(f"a.{suffix}", Tensor(listed))
    values = read(Location(f"a.{suffix}")).tensors[0].values
    assert values.shape == CUBE.shape
    assert (values[0, 1, 1], values[3, 2, 0], values.sum()) == (198, 2, 200)


def test_xarray_opens_a_new_file_and_netcdf4_appends_to_it(cli):
    xarray, netcdf = pytest.importorskip("xarray"), pytest.importorskip("netCDF4")
    save("a.nc", Tensor(CUBE, "people", AXES, LABELS))
    with netcdf.Dataset("a.nc", "a") as file:
        file.createVariable("more", "f4", ("age",))[:] = 1
    with xarray.open_dataset("a.nc") as dataset:
        assert dataset.people.sel(area="é", age=65, sex="f") == CUBE[2, 2, 0]


def test_draws_keep_the_names_of_their_axes(cli):
    save("a.h5", Tensor(CUBE, "people", AXES, LABELS))
    assert cli("round", "a.h5", "--draws=3", "-o", "b.h5").status == 0
    assert cli("check", "a.h5", "b.h5").status == 0
    with h5py.File("b.h5") as file:
        assert [axis.label for axis in file["people"].dims] == ["draw", *AXES]
        assert file["people_axis3_labels"].asstr()[()].tolist() == LABELS[2]


@pytest.mark.parametrize("suffix", ["mtx", "omx", "h5ad"])
def test_a_format_of_matrices_refuses_by_name(cli, suffix):
    np.save("a.npy", CUBE)
    result = cli("round", "a.npy", "-o", f"b.{suffix}")
    assert result.status == 2 and f"{suffix} holds only matrices" in result.err
    assert "3 axes (4 × 3 × 2); write h5" in result.err


def test_an_npz_is_opened_once_however_many_arrays_it_has(cli, monkeypatch):
    np.savez("a.npz", **{f"a{number}": CUBE[0] + number for number in range(40)})
    modes, opening = [], zipfile.ZipFile.__init__

    def counted(self, file, mode="r"):
        modes.append(mode)
        opening(self, file, mode)

    monkeypatch.setattr(zipfile.ZipFile, "__init__", counted)
    assert cli("round", "a.npz::*").status == 0 and modes == ["r", "w"]
