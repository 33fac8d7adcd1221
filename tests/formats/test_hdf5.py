import fcntl
import gzip
import sys
import warnings
from pathlib import Path

import anndata
import h5py
import numpy as np
import openmatrix
import pandas as pd
import pytest
from scipy import io, sparse

from drcli.formats.convert import to_dense
from drcli.formats.reading import read
from drcli.formats.registry import open_archive
from drcli.formats.source import Location, open_source

FILES = Path(__file__).with_name("files")
X = np.array([[0.123456789, 1.75, 0], [2.25, 0, 3.6]])
ROUNDED = [[0, 2, 0], [2, 0, 4]]


def nearest(cli, *arguments):
    result = cli("round", *arguments, "--method", "nearest")
    assert result.status == 0, result.err
    return result.err


def make_anndata(store):
    obs = pd.DataFrame({"kind": pd.Categorical(["b", "a"]), "depth": [1.5, 2.5]}, ["c1", "cé"])
    data = anndata.AnnData(store(X), obs, pd.DataFrame(index=["g1", "g2", "g3"]))
    data.layers["twice"] = store(2 * X)
    data.uns["note"] = {"text": "kept"}
    data.write_h5ad("a.h5ad", compression="gzip")


@pytest.mark.parametrize("store", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata_comes_back_whole(cli, store):
    make_anndata(store)
    summary = nearest(cli, "a.h5ad")
    assert "cells × genes" in summary and "copied unrounded: layers/twice, obs/depth" in summary
    data = anndata.read_h5ad("a.rounded.h5ad")
    assert type(data.X) is type(store(X)) and to_dense(data.X).tolist() == ROUNDED
    assert (to_dense(data.layers["twice"]) == 2 * X).all()
    assert list(data.obs["kind"]) == ["b", "a"] and data.uns["note"]["text"] == "kept"
    with h5py.File("a.rounded.h5ad") as file:
        assert file["X" if store is np.array else "X/data"].compression == "gzip"


def test_anndata_layer_alone(cli):
    make_anndata(sparse.csr_matrix)
    nearest(cli, "a.h5ad::twice", "--only")
    data = anndata.read_h5ad("a.rounded.h5ad")
    assert data.X is None and list(data.obs) == [] and list(data.obs_names) == ["c1", "cé"]
    assert data.layers["twice"].toarray().tolist() == np.rint(2 * X).tolist()


def test_a_categorical_column_reads_as_text(cli):
    make_anndata(np.array)
    archive = open_archive(open_source(Location("a.h5ad")))
    assert archive.load("obs/kind").tolist() == ["b", "a"]
    assert "holds text" in cli("round", "a.h5ad::kind", "--method", "nearest").err


def test_a_bad_entry_is_named_by_its_labels(cli):
    make_anndata(np.array)
    with h5py.File("a.h5ad", "r+") as file:
        file["X"][1, 2] = np.nan
    result = cli("round", "a.h5ad", "--method", "nearest")
    assert result.status == 2 and "a.h5ad::X: row 'cé', column 'g3'" in result.err


def test_omx_in_and_out(cli):
    with openmatrix.open_file("a.omx", "w") as file:
        file["car"], file["bus"], file["time"] = X[:, :2].copy(), X[:, 1:].copy(), X[:, :2].copy()
        file["car"].attrs["mode"] = "road"
        file.create_mapping("taz", [101, 205])
    assert "data/bus (2×2), data/car" in cli("round", "a.omx", "--method", "nearest").err
    nearest(cli, "a.omx::car,bus")
    nearest(cli, "a.omx::car", "-o", "b.h5ad")
    nearest(cli, "b.h5ad", "-o", "b.omx")
    with openmatrix.open_file("a.rounded.omx") as file:
        assert (
            file.list_matrices() == ["bus", "car", "time"] and file["car"].attrs["mode"] == "road"
        )
        assert file["bus"][:].tolist() == [[2, 0], [0, 4]] and (file["time"][:] == X[:, :2]).all()
        assert file.mapping("taz") == {101: 0, 205: 1}
    with openmatrix.open_file("b.omx") as file:
        assert file.list_matrices() == ["X"] and file["X"][:].tolist() == [[0, 2], [2, 0]]
        assert file.mapping("zones") == {101: 0, 205: 1} and file.shape() == (2, 2)


def test_10x_stays_genes_by_cells_except_in_anndata(cli):
    matrix = sparse.csc_array(X)
    with h5py.File("a.h5", "w") as file:
        for part in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{part}"] = getattr(matrix, part)
        file["matrix/barcodes"] = np.array([b"AA", b"AC", b"AG"])
        file["matrix/features/id"] = np.array([b"g1", b"g2"])
    assert "genes × cells" in nearest(cli, "a.h5", "--only")
    (copy,) = read(Location("a.rounded.h5")).tensors
    assert copy.values.toarray().tolist() == ROUNDED and copy.values.nnz == 3
    assert list(copy.labels[0]) == ["g1", "g2"]
    nearest(cli, "a.h5", "-o", "a.h5ad")
    data = anndata.read_h5ad("a.h5ad")
    assert data.X.T.toarray().tolist() == ROUNDED and list(data.obs_names) == ["AA", "AC", "AG"]


def test_links_references_and_attributes_survive_and_old_values_do_not(cli, tmp_path):
    with h5py.File("a.h5", "w", track_order=True) as file:
        x = file.create_dataset("g/x", data=X)
        file["alias"], file["soft"] = x, h5py.SoftLink("/g/x")
        file["away"], file["g/loop"] = h5py.ExternalLink("other.h5", "/y"), file["g"]
        file["time"] = [10, 20]
        file["time"].make_scale("time")
        x.dims[0].attach_scale(file["time"])
        file["refs"] = np.array([x.ref, file["g"].ref], h5py.ref_dtype)
        x.attrs.update(unit="kg", none=h5py.Empty("f4"), part=x.regionref[1:], code=np.bytes_("a"))
        file.attrs["large"] = np.arange(20_000)
    nearest(cli, "a.h5::soft")
    assert X[0, 0].tobytes() in (tmp_path / "a.h5").read_bytes()
    assert X[0, 0].tobytes() not in (tmp_path / "a.rounded.h5").read_bytes()
    with h5py.File("a.rounded.h5") as file:
        x = file["g/x"]
        assert x[()].tolist() == ROUNDED and x == file["alias"] == file["soft"]
        assert x == file[file["refs"][0]] == file["g/loop/x"]
        assert x.dims[0][0][()].tolist() == [10, 20] and x[x.attrs["part"]].tolist() == ROUNDED[1:]
        assert (x.attrs["unit"], x.attrs["code"]) == ("kg", b"a") and x.attrs["none"].shape is None
        assert file.get("away", getlink=True).filename == "other.h5"
        assert file.attrs["large"][-1] == 19_999


def test_a_locked_file_is_read(cli):
    with h5py.File("a.h5", "w") as file:
        file["x"] = X
    with open("a.h5", "rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        nearest(cli, "a.h5", "-o", "b.npy")
    assert np.load("b.npy").tolist() == ROUNDED


def test_a_missing_filter_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (2, 2), "f8", compression=300, allow_unknown_filter=True)
    result = cli("round", "a.h5", "--method", "nearest")
    assert result.status == 2 and "(300)" in result.err and "hdf5plugin" in result.err


def test_a_virtual_dataset_without_its_source_is_not_read_as_zeros(cli, tmp_path):
    layout = h5py.VirtualLayout(X.shape, "f8")
    layout[:] = h5py.VirtualSource("part.h5", "x", X.shape)
    with h5py.File("a.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert "part.h5" in cli("round", "a.h5", "--method", "nearest").err
    with h5py.File("part.h5", "w") as file:
        file["x"] = X
    nearest(cli, "a.h5")
    (tmp_path / "part.h5").unlink()
    assert read(Location("a.rounded.h5")).tensors[0].values.tolist() == ROUNDED


@pytest.mark.parametrize(("part", "bad"), [("indices", [0, 1, 0, 99]), ("indptr", [0, 9, 4])])
def test_bad_sparse_indices_are_refused(cli, part, bad):
    make_anndata(sparse.csr_matrix)
    with h5py.File("a.h5ad", "r+") as file:
        file["X"][part][:] = bad
    result = cli("round", "a.h5ad", "--method", "nearest")
    assert result.status == 2 and "damaged" in result.err


def test_an_absurd_shape_is_refused(cli):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (10**8, 10**8), "f8", chunks=(10, 10))
    result = cli("round", "a.h5", "--method", "nearest")
    assert result.status == 2 and "of memory" in result.err


def test_a_fresh_h5ad_loads_without_a_warning(cli):
    np.savez("a.npz", first=X, second=X)
    nearest(cli, "a.npz::*", "-o", "a.h5ad")
    with warnings.catch_warnings(action="error"):
        data = anndata.read_h5ad("a.h5ad")
    assert data.X.tolist() == data.layers["second"].tolist() == ROUNDED


def test_anndata_without_numbers_says_so(cli):
    anndata.AnnData(obs=pd.DataFrame(index=["a"]), var=pd.DataFrame(index=["g"])).write("a.h5ad")
    assert "no array of real numbers" in cli("round", "a.h5ad").err


def test_accents_of_a_windows_table_reach_anndata(cli, tmp_path):
    (tmp_path / "a.csv").write_text("zone,x,y\nSüd,0.5,1.25\nNord,2.5,0.75\n", "cp1252")
    assert cli("round", "a.csv", "-o", "a.h5ad").status == 0
    assert list(anndata.read_h5ad("a.h5ad").obs_names) == ["Süd", "Nord"]
    assert cli("check", "a.csv", "a.h5ad").status == 0


def test_a_categorical_index_keeps_its_names(cli):
    nearest(cli, FILES / "categorical_index.h5ad", "--only", "-o", "b.h5ad")
    assert list(anndata.read_h5ad("b.h5ad").var_names) == ["TP53", "ACTB", "CD4"]


def test_a_pandas_table_is_refused_by_name(cli):
    result = cli("round", FILES / "pandas_table.h5", "-o", "b.h5")
    assert result.status == 2 and "::df is a pandas frame" in result.err


@pytest.mark.parametrize("chunks", [None, (2,)])
def test_text_with_a_fill_value_is_copied(cli, chunks):
    with h5py.File("a.h5", "w") as file:
        file["x"] = X
        names = file.create_dataset(
            "names", (5,), h5py.string_dtype(), fillvalue="?", chunks=chunks
        )
        names[0], names.attrs["note"] = "é", "kept"
    nearest(cli, "a.h5")
    with h5py.File("a.rounded.h5", "r+") as file:
        assert file["names"].asstr()[()].tolist() == ["é", "?", "?", "?", "?"]
        assert file["names"].fillvalue == b"?" and file["names"].attrs["note"] == "kept"


def test_what_is_in_other_files_is_still_read_from_another_folder(cli, tmp_path, monkeypatch):
    with h5py.File("part.h5", "w") as file:
        file["y"] = X
    layout = h5py.VirtualLayout(X.shape, "f8")
    layout[:] = h5py.VirtualSource("part.h5", "y", X.shape)
    with h5py.File("a.h5", "w") as file:
        file["x"], file["link"] = X, h5py.ExternalLink("part.h5", "/y")
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("raw", data=X, external="raw.bin")
    assert "give part.h5::/y itself" in cli("round", "a.h5::link").err
    (tmp_path / "away").mkdir()
    nearest(cli, "a.h5::x", "-o", "away/b.h5")
    monkeypatch.chdir("away")
    with h5py.File("b.h5") as file:
        assert all((file[key][()] == X).all() for key in ("link", "virtual", "raw"))


def test_a_file_of_links_names_where_they_lead(cli):
    with h5py.File("a.h5", "w") as file:
        file["link"] = h5py.ExternalLink("part.h5", "/group")
    assert "part.h5::/group itself" in cli("round", "a.h5").err
    assert "part.h5::/group/y itself" in cli("round", "a.h5::link/y").err


@pytest.mark.parametrize("size", [512, 4096, 2**16])
def test_a_user_block_of_any_size_is_kept(cli, tmp_path, size):
    with h5py.File("a.h5", "w", userblock_size=size, libver="latest") as file:
        file["x"], file.attrs["large"] = X, np.arange(20_000)
    block = b"1 1:2 3:4\n".ljust(size)
    with open("a.h5", "r+b") as stream:
        stream.write(block)
    nearest(cli, "a.h5")
    assert (tmp_path / "a.rounded.h5").read_bytes().startswith(block)
    assert h5py.File("a.rounded.h5")["x"][()].tolist() == ROUNDED


def test_omx_is_written_in_chunks(cli):
    with h5py.File("a.omx", "w") as file:
        file.attrs["OMX_VERSION"], file["data/x"] = "0.2", X
    nearest(cli, "a.omx")
    assert h5py.File("a.rounded.omx")["data/x"].chunks


@pytest.mark.parametrize("name", ["b.h5", "b.omx", "b.h5ad"])
def test_one_long_label_costs_only_itself(cli, tmp_path, name):
    labels = ["x" * 100_000, *map(str, range(1999))]
    with h5py.File("a.h5", "w") as file:
        file["x"], file["x_row_labels"] = np.ones((2000, 2)), labels
    nearest(cli, "a.h5", "-o", name)
    assert (tmp_path / name).stat().st_size < 10**6
    assert list(read(Location(name)).tensors[0].labels[0]) == labels
    assert open_archive(open_source(Location("a.h5"))).load("x_row_labels").nbytes < 10**5


@pytest.mark.parametrize(("start", "genes"), [("", "features.tsv.gz"), ("GSM1_", "genes.tsv")])
def test_a_10x_folder_is_read_with_its_labels(cli, tmp_path, start, genes):
    (folder := tmp_path / "run").mkdir()
    io.mmwrite(folder / f"{start}matrix.mtx", sparse.coo_array(X))
    lines = b"g1\tACTB\tPeaks\r\ng2\tCD4\tPeaks\r\n"
    (folder / f"{start}{genes}").write_bytes(gzip.compress(lines) if ".gz" in genes else lines)
    assert "no barcodes.tsv" in cli("round", "run").err
    (folder / f"{start}barcodes.tsv").write_text("AA\nAC\n")
    assert "has 2 lines, and the matrix needs 3" in cli("round", "run").err
    (folder / f"{start}barcodes.tsv").write_text("AA\nAC\nAG\n")
    nearest(cli, "run/")
    with h5py.File("run.rounded.h5") as file:
        assert file["matrix/features/name"][()].tolist() == [b"ACTB", b"CD4"]
    assert read(Location("run.rounded.h5")).tensors[0].values.toarray().tolist() == ROUNDED
    assert cli("round", "run", "-o", "b.h5ad").status == cli("check", "run", "b.h5ad").status == 0
    data = anndata.read_h5ad("b.h5ad")
    assert (list(data.obs_names), list(data.var_names)) == (["AA", "AC", "AG"], ["g1", "g2"])
    assert "also an input" in cli("round", "run", "-o", f"run/{start}matrix.mtx", "--force").err
