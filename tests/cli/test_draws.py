import csv
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse as sp

import drcli

X = np.random.default_rng(0).random((4, 3)) * 9
HOUSEHOLDS = Path(__file__).resolve().parents[2] / "examples/households.csv"
TABLES = {
    "bare.csv": "0.5,1.25,7.1\n2.5,0.75,3.3\n",
    "long.csv": 'from,to,w\n"a,\nb",x,0.5\nc,x,1.5\nc,y,2.5',
    "comma.csv": "\ufeffzone;p;q\r\nA;0,5;1,5\r\nB;2,5;0,25\r\n",
    "from_r.txt": '"p" "q"\n"A" 0.5 1.5\n"B" 2.5 0.25\n',
    "tabs.tsv": "p\tq\nA\t0.5\t1.5\nB\t2.5\t0.25\n",
    "again.csv": "draw,p,q\nfirst,0.5,1.5\nsecond,2.5,0.25\n",
}


@pytest.mark.parametrize("name", ["out.npy", "out.h5"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_leading_axis_is_written_in_batches(cli, monkeypatch, name, sparse):
    monkeypatch.setattr("drcli.formats.draws._BATCH_ENTRIES", 250)
    x, given = (sp.csr_array(X), "a.npz") if sparse else (X, "a.npy")
    sp.save_npz(given, x) if sparse else np.save(given, x)
    assert cli("round", given, "--draws", 8, "--first-draw", 2, "--seed", 5, "-o", name).status == 0
    found = np.load(name) if name == "out.npy" else h5py.File(name)["matrix"][()]
    expected = [sp.csr_array(draw).toarray() for draw in drcli.round(x, seed=5, draws=10)[2:]]
    assert np.array_equal(found, expected)
    assert "8, all valid" in cli("check", given, name).err


def test_check_finds_the_one_wrong_draw(cli):
    np.save("a.npy", X)
    draws = drcli.round(X, seed=0, draws=5)
    draws[3, 0, 0] += 2
    np.save("b.npy", draws)
    done = cli("check", "a.npy", "b.npy")
    assert done.status == 1 and "draw 3: row 1, column 1" in done.err and "1 not valid" in done.err


@pytest.mark.parametrize("given", [*TABLES, "a.npy", "a.npz", HOUSEHOLDS])
@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.xlsx"])
def test_tables_of_draws_are_checked(cli, given, name):
    if given in TABLES:
        Path(given).write_bytes(TABLES[given].encode())
    np.save("a.npy", X)
    sp.save_npz("a.npz", sp.csr_array(X))
    done = cli("round", given, "--draws", 3, "-o", name)
    assert done.status == 0, done.err
    assert "3, all valid" in cli("check", given, name).err
    assert cli("check", given, name, "--step", 7).status == 1


def test_a_table_gains_a_draw_column(cli):
    Path("a.csv").write_text("zone,p,q\nA,0.5,1.5\nB,2.5,0.5\n")
    out = cli("round", "a.csv", "--draws", 2, "--first-draw", 7, "--seed", 1, "-o", "-").out
    header, *rows = csv.reader(out.decode().splitlines())
    assert header == ["draw", "zone", "p", "q"]
    assert [row[:2] for row in rows] == [["7", "A"], ["7", "B"], ["8", "A"], ["8", "B"]]
    expected = drcli.round([[0.5, 1.5], [2.5, 0.5]], seed=1, draws=2, first_draw=7)
    assert np.array([row[2:] for row in rows], int).tolist() == expected.reshape(4, 2).tolist()


def test_other_formats_get_a_file_for_each_draw(cli):
    sp.save_npz("a.npz", sp.csr_array(X))
    assert "{draw}" in cli("round", "a.npz", "--draws", 3, "-o", "b.mtx").err
    assert cli("round", "a.npz", "--draws", 3, "--seed", 4).status == 0
    assert cli("round", "a.npz", "--first-draw", 2, "--seed", 4, "-o", "job{draw}.npz").status == 0
    assert Path("job2.npz").read_bytes() == Path("a.rounded.2.npz").read_bytes()
    assert "3, all valid" in cli("check", "a.npz", "a.rounded.{draw}.npz").err


def test_no_draw_is_written_if_one_would_be_replaced(cli):
    np.save("a.npy", X)
    Path("b2.npy").touch()
    assert cli("round", "a.npy", "--draws", 3, "-o", "b{draw}.npy").status == 2
    assert not Path("b0.npy").exists()
