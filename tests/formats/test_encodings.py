"""Missing-value markers and packing, in HDF5, OMX and netCDF."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

FILES = Path(__file__).with_name("files")
VALUES = np.random.default_rng(0).random((6, 5)) * 20


@pytest.fixture
def xarray():
    pytest.importorskip("netCDF4")
    return pytest.importorskip("xarray")


def run(cli, *arguments):
    result = cli(*arguments)
    assert result.status == 0, result.err + result.out.decode()
    return result


def assert_rounding(before, after, step):
    assert np.array_equal(np.isnan(before), np.isnan(after))
    before, after = np.nan_to_num(before).astype(float), np.nan_to_num(after).astype(float)
    assert np.allclose(after / step, np.rint(after / step), rtol=0, atol=1e-9)
    for axis in ((), 0, -1, None):
        assert np.abs(after.sum(axis) - before.sum(axis)).max() < step


def test_marked_cells_of_omx_stay(cli):
    source = FILES / "missing_marker.omx"
    run(cli, "round", source, "--step=5", "-o", "b.omx")
    with h5py.File(source) as old, h5py.File("b.omx") as new:
        assert new["data/t"].attrs["NA"] == -1 and new["data/t"].chunks
        before, after = (np.where(f["data/t"][()] == -1, np.nan, f["data/t"]) for f in (old, new))
    assert_rounding(before, after, 5)
    run(cli, "check", source, "b.omx", "--step=5")
    with h5py.File("b.omx", "r+") as file:
        file["data/t"][0, 1] = -5
    assert cli("check", source, "b.omx", "--step=5").status == 1


@pytest.mark.parametrize("name", ["b.npy", "b.npz", "b.h5", "b.mat", "b.h5ad", "b.csv", "b.nc"])
def test_marked_cells_are_missing_in_other_formats(cli, name):
    source = FILES / "missing_marker.omx"
    run(cli, "round", source, "--step=5", "-o", name)
    run(cli, "check", source, name, "--step=5")
    if name == "b.npy":
        assert np.argwhere(np.isnan(np.load(name))).tolist() == [[0, 1], [0, 2], [2, 3]]
    if name == "b.csv":
        header, first = (line.split(",") for line in Path(name).read_text().splitlines()[:2])
        assert header[1:] == ["11", "12", "13", "14"] and (first[0], *first[2:4]) == ("11", "", "")


def test_matrix_market_has_no_mark_for_them(cli):
    assert "cannot mark" in cli("round", FILES / "missing_marker.omx", "-o", "b.mtx").err


@pytest.mark.parametrize("name", ["b.npy", "b.h5"])
def test_every_draw_has_the_missing_cells(cli, name):
    source = FILES / "missing_marker.omx"
    run(cli, "round", source, "--draws=3", "-o", name)
    run(cli, "check", source, name)
    draws = np.load(name) if name == "b.npy" else h5py.File(name)["data/t"][()]
    assert np.isnan(draws).sum(axis=(1, 2)).tolist() == [3, 3, 3]


def test_packed_netcdf_comes_back_as_netcdf(cli, xarray):
    import netCDF4

    source = FILES / "fill_and_scale.nc"
    assert "site × day" in run(cli, "round", source, "-o", "b.nc").err
    run(cli, "check", source, "b.nc")
    with netCDF4.Dataset("b.nc", "a") as file:
        file.createVariable("more", "f4", ("day",))[:] = 1
        file["rain"].note = "rounded"
    with xarray.open_dataset(source) as old, xarray.open_dataset("b.nc") as new:
        assert_rounding(old.rain.values, new.rain.values, 1)
        assert list(new.site) == ["north", "south", "east"] and new.rain.dims == ("site", "day")


@pytest.mark.parametrize("only", [[], ["--only"]])
@pytest.mark.parametrize("model", ["NETCDF4", "NETCDF4_CLASSIC"])
def test_netcdf_keeps_its_structure(cli, xarray, model, only):
    import netCDF4

    with netCDF4.Dataset("a.nc", "w", format=model) as file:
        file.title = "kept"
        file.createDimension("time", None)
        file.createDimension("x", 5)
        time = file.createVariable("time", "f8", ("time",))
        time.units, time[:] = "days since 2020-01-01", np.arange(6)
        file.createVariable("height", "f4", ("x",))[:] = 1.5
        file.createVariable("other", "f4", ("x",))[:] = 2.5
        rain = file.createVariable("rain", "f4", ("time", "x"), zlib=True)
        rain.coordinates, rain.actual_range = "height", [VALUES.min(), VALUES.max()]
        rain[:5] = VALUES[:5]  # the last day has the library's own fill value
    summary = run(cli, "round", "a.nc", *only).err
    assert ("copied unrounded: other (" in summary) == (not only)
    assert VALUES.max().tobytes() not in Path("a.rounded.nc").read_bytes()
    with netCDF4.Dataset("a.rounded.nc", "a") as file:
        assert file.data_model == model and file.title == "kept"
        assert ("other" in file.variables) == (not only) and file["height"][0] == 1.5
        assert file["rain"][5].mask.all() and file["rain"].filters()["zlib"]
        assert_rounding(VALUES[:5], file["rain"][:5].filled(np.nan), 1)
        file["rain"][6], file["time"][6] = 7, 6
    with xarray.open_dataset("a.rounded.nc") as new:
        assert new.rain.shape == (7, 5) and (new.rain[6] == 7).all()
    run(cli, "round", "a.nc", "-o", "b.omx")
    assert h5py.File("b.omx")["lookup/rows"][1] == b"2020-01-02"


def test_a_netcdf_group_keeps_its_order_and_its_text(cli, xarray):
    import netCDF4

    variables = {"z": (("a", "b"), VALUES), "names": ("a", list("uvwxyé"))}
    xarray.Dataset(variables).to_netcdf("a.nc", group="inner")
    run(cli, "round", "a.nc")
    with netCDF4.Dataset("a.rounded.nc", "a") as file:
        file["inner"].createVariable("more", "f4", ("a",))
        assert list(file["inner"].variables) == ["z", "names", "more"]
        assert list(file["inner/names"][:]) == list("uvwxyé")


def write(attributes, values):
    with h5py.File("a.h5", "w") as file:
        file["x"] = values
        file["x"].attrs.update(attributes)


def shown(name):
    """As the CF conventions say to read it."""
    with h5py.File(name) as file:
        raw, stated = file["x"][()], dict(file["x"].attrs)
    markers = [stated[key] for key in ("_FillValue", "missing_value") if key in stated]
    missing = np.isin(raw, np.array(markers, raw.dtype).ravel())
    raw = raw.view(np.uint8) if stated.get("_Unsigned") else raw
    missing |= raw > stated.get("valid_max", np.inf)
    return np.where(
        missing, np.nan, raw * stated.get("scale_factor", 1) + stated.get("add_offset", 0)
    )


def with_marks(values, dtype, *marks):
    values = values.astype(dtype)
    values.flat[: len(marks)] = marks
    return values


@pytest.mark.parametrize(
    ("attributes", "values"),
    [
        ({"missing_value": -999.9}, with_marks(VALUES, "f4", -999.9)),
        ({"_FillValue": 1e20}, with_marks(VALUES, ">f8", 1e20)),
        ({"_FillValue": np.nan}, with_marks(VALUES, "f4", np.nan)),
        ({"_FillValue": 0.0}, with_marks(VALUES / 20, "f8", 0)),
        ({"_FillValue": -9, "missing_value": -8}, with_marks(VALUES, "i2", -9, -8)),
        ({"valid_max": 19.99}, with_marks(VALUES, "f8", 255)),
        ({"scale_factor": 0.25, "add_offset": -3.1}, VALUES.astype("i2")),
        ({"_Unsigned": "true", "_FillValue": np.int8(-1)}, with_marks(VALUES, "i1", -1, -9)),
    ],
)
def test_what_attributes_say_is_obeyed(cli, attributes, values):
    write(attributes, values)
    run(cli, "round", "a.h5", "--step=5")
    assert_rounding(shown("a.h5"), shown("a.rounded.h5"), 5)
    run(cli, "check", "a.h5", "a.rounded.h5", "--step=5")
    if len(attributes.keys() & {"_FillValue", "missing_value"}) == 2:
        assert h5py.File("a.rounded.h5")["x"][0, :2].tolist() == [-9, -8]


@pytest.mark.parametrize("scale", ["half", [1, 2], np.nan])
def test_a_meaningless_scale_is_refused(cli, scale):
    write({"scale_factor": scale}, VALUES)
    result = cli("round", "a.h5")
    assert result.status == 2 and "a.h5::x: its scale_factor is not" in result.err


@pytest.mark.parametrize("name", ["b.h5", "b.npy"])
def test_streaming_obeys_them_too(cli, name, monkeypatch):
    raw = np.random.default_rng(1).integers(-1, 900, (300, 2100), dtype=np.int16)
    write({"_FillValue": np.int16(-1), "scale_factor": 0.01}, raw)
    run(cli, "round", "a.h5", "--seed=1", "-o", f"whole.{name}")
    monkeypatch.setattr("drcli.cli.plan._SURELY_FITS", 0)
    monkeypatch.setattr("drcli.cli.plan.spare_memory", lambda: 0)
    for command in (["round", "a.h5", "--seed=1", "-o", name], ["check", "a.h5", name]):
        run(cli, *command, "--report=r.json")
        assert json.loads(Path("r.json").read_text())["streamed"]
        Path("r.json").unlink()
    assert Path(name).read_bytes() == Path(f"whole.{name}").read_bytes()
    assert_rounding(shown("a.h5"), np.load(name) if name == "b.npy" else shown(name), 1)


def test_classic_netcdf_is_refused_by_name(cli, xarray):
    xarray.DataArray(VALUES).to_netcdf("a.nc", format="NETCDF3_CLASSIC")
    assert "nccopy -k nc4" in cli("round", "a.nc").err


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    np.save("a.npy", VALUES)
    assert "pip install xarray" in cli("round", "a.npy", "-o", "b.nc").err
    assert not Path("b.nc").exists()
