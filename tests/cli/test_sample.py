import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import drcli

WEIGHTS = np.random.default_rng(0).random((6, 8))
UNITS = 'school,county,pupils\n"A, upper",x,100\nB,x,300\nC,y,50\nD,y,50\nE,y,9000\nF,x,400\n'


def rows(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


@pytest.mark.parametrize("name", ["p.npy", "p.csv", "p.mtx", "p.h5"])
def test_a_matrix_and_its_probabilities(cli, name):
    np.save("w.npy", WEIGHTS)
    design = ["--per-row", 2, "--max-per-col", 2]
    assert cli("sample", "w.npy", *design, "--seed", 3, "--probabilities", name).status == 0
    expected = drcli.sample(WEIGHTS, per_row=2, max_per_col=2, seed=3)
    assert np.array_equal(np.load("w.sampled.npy"), expected)
    assert cli("check", "w.npy", "w.sampled.npy", *design).status == 0
    assert cli("check", name, "w.sampled.npy").status == 0
    assert cli("check", "w.npy", "w.sampled.npy", "--per-row", 3).status == 1


def test_sparse_weights_give_a_sparse_sample(cli):
    sp.save_npz("w.npz", sp.csr_array(WEIGHTS * (WEIGHTS > 0.4)))
    assert cli("sample", "w.npz", "--count", 5).status == 0
    drawn = sp.load_npz("w.sampled.npz")
    assert drawn.data.tolist() == [1] * 5 and (WEIGHTS[drawn.nonzero()] > 0.4).all()


def test_strata_of_a_vector_may_follow_an_index(cli):
    np.save("w.npy", WEIGHTS[0])
    Path("g.csv").write_text(",stratum\n" + "".join(f"{i},{'ab'[i // 4]}\n" for i in range(8)))
    assert cli("sample", "w.npy", "--row-groups", "g.csv", "--per-group", 1).status == 0
    assert np.load("w.sampled.npy").reshape(2, 4).sum(1).tolist() == [1, 1]


def test_a_list_of_units_gains_two_columns(cli):
    Path("u.csv").write_text(UNITS)
    Path("k.csv").write_text("county,schools\ny,2\nx,1\n")
    design = ["--row-groups", "u.csv::county", "--per-group", "k.csv"]
    done = cli("sample", "u.csv", *design)
    assert done.status == 0 and "certain" in done.err
    found = rows("u.sampled.csv")
    assert [{name: row[name] for name in list(row)[:3]} for row in found] == rows("u.csv")
    chances = [float(row["probability"]) for row in found]
    assert chances == pytest.approx([0.125, 0.375, 0.5, 0.5, 1, 0.5])
    assert Counter(row["county"] for row in found if row["selected"] == "1") == {"x": 1, "y": 2}
    assert cli("check", "u.csv", "u.sampled.csv", *design).status == 0
    assert cli("check", "u.csv", "u.sampled.csv", "--count", 2).status == 1


@pytest.mark.parametrize(
    "text",
    [
        UNITS,
        "a,1.5\nb,2.5\nc,4\n",
        "weight\n1.5\n2.5\n4\n",
        "county,school,pupils\nx,A,10\nx,B,30\ny,C,55\ny,D,21\n",
        "Title\n\nunit;size;note\r\na;1,5;old\r\nb;2,5;\r\nc;4,25;new\r\nTotal;8,25;\r\n",
    ],
)
@pytest.mark.parametrize(
    "options", [["s.csv"], ["s.xlsx"], ["s.tsv", "--draws", 3], ["s.csv", "--only"]]
)
def test_lists_are_checked_in_every_form(cli, text, options):
    Path("u.csv").write_bytes(text.encode())
    done = cli("sample", "u.csv", "--count", 2, "-o", *options)
    assert done.status == 0, done.err
    done = cli("check", "u.csv", options[0], "--count", 2)
    assert done.status == 0, done.err
    assert cli("check", "u.csv", options[0], "--count", 1).status == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--count"),
        (["--count", 9], "9 asked of 6"),
        (["--per-group", 1], "needs groups"),
        (["--per-group", 4, "--row-groups", "u.csv::county"], "groups 'x' and 'y'"),
        (["--per-row", "two"], "give a number"),
        (["--count", 1, "--probabilities", "u.sampled.csv"], "also the output"),
    ],
)
def test_an_impossible_request_says_why(cli, options, message):
    Path("u.csv").write_text(UNITS)
    done = cli("sample", "u.csv", *options)
    assert done.status == 2 and message in done.err and not Path("u.sampled.csv").exists()
