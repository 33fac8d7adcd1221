"""MAT-files of version 5 and 7.3."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from scipy import sparse

from drcli.formats.registry import open_archive
from drcli.formats.source import Location, open_source

X = np.array([[0.123456789, 1.75, 0], [2.25, 0, 3.6]])
ROUNDED = [[0, 2, 0], [2, 0, 4]]


def archive(file):
    return open_archive(open_source(Location(str(file))))


@pytest.mark.parametrize("compressed", [False, True])
def test_version_5_keeps_every_other_variable(cli, compressed):
    variables = {
        "A": X,
        "S": sparse.csc_array(X),
        "names": np.array(["één", "two"], object),
        "Problem": {"title": "kept", "A": X, "inner": {"B": X, "n": 0.5}},
        "z": X * 1j,
    }
    scipy.io.savemat("a.mat", variables, do_compression=compressed)
    assert archive("a.mat").load("names").tolist() == ["één", "two"]
    assert "complex" in cli("round", "a.mat::z", "--method", "nearest").err
    assert cli("round", "a.mat::A,S,B", "--method", "nearest").status == 0
    new = scipy.io.loadmat("a.rounded.mat", simplify_cells=True)
    assert new["A"].tolist() == new["Problem"]["inner"]["B"].tolist() == ROUNDED
    assert new["S"].toarray().tolist() == ROUNDED and new["S"].dtype == np.float64
    assert (new["Problem"]["A"] == X).all() and (new["z"] == X * 1j).all()
    assert new["Problem"]["title"] == "kept" and new["names"].tolist() == ["één", "two"]


def test_a_scalar_or_a_text_is_not_a_candidate(cli):
    scipy.io.savemat("a.mat", {"n": 3.5, "title": "text", "A": X})
    assert cli("round", "a.mat", "--method", "nearest", "--only", "--dtype", "int32").status == 0
    assert scipy.io.whosmat("a.rounded.mat") == [("A", (2, 3), "int32")]


def test_version_5_as_matlab_itself_writes_it():
    """SciPy ships files from MATLAB 5 to 8, in both byte orders."""
    files = sorted((Path(scipy.io.__file__).parent / "matlab/tests/data").glob("test*_[5-8].*.mat"))
    if not files:
        pytest.skip("this SciPy has no test data")
    compared = 0
    for file in (file for file in files if "hdf5" not in file.name):
        ours, theirs = archive(file), scipy.io.loadmat(file)
        for key, entry in ours.entries.items():
            if key in theirs and entry.is_real:
                assert np.sum(ours.load(key) != theirs[key]) == 0, file.name
                compared += 1
    assert compared > 20


def test_version_7_3_keeps_its_header_axes_and_cells(cli):
    with h5py.File("a.mat", "w", userblock_size=512) as file:

        def variable(name, kind, data):
            node = file.create_group(name) if data is None else file.create_dataset(name, data=data)
            node.attrs["MATLAB_class"] = np.bytes_(kind)
            return node

        variable("A", "double", X.T)
        file["not_a_variable"] = np.dtype("f8")
        text = variable("#refs#/a", "char", np.array([[104], [105]], np.uint16))
        variable("names", "cell", np.array([[text.ref]], h5py.ref_dtype))
        group, matrix = variable("S", "double", None), sparse.csc_array(X)
        group.attrs["MATLAB_sparse"] = np.uint64(2)
        group.update(data=matrix.data, ir=matrix.indices, jc=matrix.indptr)
    header = b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM"
    with open("a.mat", "r+b") as stream:
        stream.write(header)
    assert cli("round", "a.mat::*", "--method", "nearest", "--dtype", "int32").status == 0
    assert Path("a.rounded.mat").read_bytes().startswith(header)
    assert archive("a.rounded.mat").load("names").tolist() == ["hi"]
    with h5py.File("a.rounded.mat") as file:
        assert file["A"][()].T.tolist() == ROUNDED and file["A"].attrs["MATLAB_class"] == b"int32"
        assert file["S/data"].dtype == np.float64 and file["S/data"][()].tolist() == [2, 2, 4]
        assert file["S/ir"].dtype == np.uint64 and file["S"].attrs["MATLAB_sparse"] == 2
