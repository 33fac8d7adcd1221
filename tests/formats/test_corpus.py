"""Public files as users have them, against the shapes and sums that their own tools read."""

import csv
import sys
import warnings

import anndata
import numpy as np
import openmatrix
import pytest

from drcli.formats.convert import to_dense
from drcli.formats.reading import read
from drcli.formats.source import Location

REFUSED = {
    "fmm_hermitian.mtx": "complex",
    "complex.mtx": "complex",
    "skew_fp64.mtx": "skew_fp64.mtx: row",
    "anndata_0.11.4.h5ad": "no array",
}


def dense(name):
    return to_dense(read(Location.parse(str(name))).tensors[0].values)


@pytest.mark.parametrize("folder", ["mtx", "hdf5", "npy", "safetensors"])
def test_every_file_gives_its_shape_and_sum_or_a_cause(cli, shared, folder):
    with open(shared / "corpus/MANIFEST.tsv", encoding="utf-8") as stream:
        rows = [
            row
            for row in csv.DictReader(stream, delimiter="\t")
            if "labels only" not in row["notes"]
        ]
    rows = [row for row in rows if row["file"].startswith(f"files/{folder}/")]
    assert rows
    for row in rows:
        path, key = shared / "corpus" / row["file"], row["dataset key"]
        result = cli("round", f"{path}::{key}", "-o", path.name, "--force", "--method", "nearest")
        if path.name in REFUSED:
            assert result.status == 2 and REFUSED[path.name] in result.err
            continue
        assert result.status == 0, result.err
        values = dense(f"{path}::{key}").astype(float)
        assert np.abs(dense(f"{path.name}::{key}") - values).max() <= 0.5
        if path.name == "fmm_vector.mtx":
            assert values.tolist() == [[101], [202], [0], [404]]
            continue
        if values.ndim > 2:
            assert f"shape {values.shape}" in row["notes"]
        else:
            assert values.shape == (int(row["rows"]), int(row["cols"])), path
        assert np.count_nonzero(values) == int(row["nonzeros"]), path
        assert values.sum() == pytest.approx(float(row["sum"]), rel=1e-8, abs=1e-8), path


@pytest.mark.parametrize(
    ("name", "row_sums"),
    [
        ("integer_banner_real_values.mtx", [2.25, 2, 0.75]),
        ("field_float.mtx", [2.25, 2, 0.75]),
        ("matlab_2x3.mat", [3, 9]),
        ("bf16.safetensors", [-0.75, 3.75]),
    ],
)
def test_reported_files(shared, name, row_sums):
    assert dense(shared / "corpus/reported" / name).sum(axis=1).tolist() == row_sums


def test_without_its_plugin_blosc_is_named(cli, shared, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    monkeypatch.setattr("h5py.h5z.filter_avail", lambda number: False)  # netCDF4 brings one
    path = shared / "corpus/reported/blosc.h5"
    result = cli("round", path, "-o", "a.h5", "--method", "nearest")
    assert result.status == 2 and "blosc (32001)" in result.err and "hdf5plugin" in result.err


@pytest.mark.parametrize("name", ["anndataR_example.h5ad", "pbmc68k_legacy_dense.h5ad"])
def test_anndata_opens_the_result(cli, shared, name):
    path = shared / "corpus/files/hdf5" / name
    assert cli("round", path, "-o", "a.h5ad", "--method", "nearest").status == 0
    with warnings.catch_warnings(action="ignore"):  # about the old layout
        old, new = anndata.read_h5ad(path), anndata.read_h5ad("a.h5ad")
    assert repr(old) == repr(new) and old.obs.equals(new.obs) and old.var.equals(new.var)
    assert new.X.dtype.kind == "i" and abs(old.X - new.X).max() <= 0.5
    assert list(read(Location(str(path))).tensors[0].labels[0]) == list(old.obs_names)


def test_openmatrix_opens_the_result(cli, shared):
    path = shared / "corpus/files/hdf5/omx_example.omx"
    assert cli("round", f"{path}::IVT", "-o", "a.omx", "--method", "nearest").status == 0
    with openmatrix.open_file(path) as old, openmatrix.open_file("a.omx") as new:
        assert old.list_matrices() == new.list_matrices() and old.mapping("NO") == new.mapping("NO")
        assert np.abs(old["IVT"][:] - new["IVT"][:]).max() <= 0.5
        assert new["IVT"].dtype.kind == "i" and new["IVT"].attrs["NAME"] == old["IVT"].attrs["NAME"]
