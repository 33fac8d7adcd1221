import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

X = np.array([[0.5, 0.5, 3], [1.5, 0.5, 0]])
GOOD = np.array([[1, 0, 3], [1, 1, 0]])


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("suffix", ["npy", "npz", "mtx", "h5", "h5ad", "omx", "mat", "safetensors"])
def test_what_round_writes_is_valid(cli, store, suffix):
    x = np.random.default_rng(1).random((7, 5))
    np.savez("a.npz", x) if store is np.array else sparse.save_npz("a.npz", store(x))
    assert cli("round", "a.npz", "--step", "0.1", "-o", f"b.{suffix}").status == 0
    result = cli("check", "a.npz", f"b.{suffix}", "--step", "0.1")
    assert result.status == 0 and "is a valid rounding" in result.err
    assert cli("check", "a.npz", f"b.{suffix}", "--step", "0.3").status == 1


def test_a_vector_through_a_format_of_matrices(cli):
    np.save("a.npy", [0.5, 0.25, 0.25])
    rounded = cli("round", "a.npy", "--to", "mtx", "-o", "-").out
    assert cli("check", "a.npy", "-", stdin=rounded).status == 0


def test_violations_are_listed_even_when_quiet(cli):
    np.save("a.npy", X)
    np.save("b.npy", [[1, 1, 3], [1, 0, 0]])
    result = cli("check", "a.npy", "b.npy", "-q", "--report", "r.json")
    assert result.status == 1 and "the sum of row 1 was 4 and is 5, not 4" in result.err
    report = json.loads(Path("r.json").read_text())
    assert (report["ok"], report["violation_count"], report["max_row_error"]) == (False, 2, 1)
    np.save("b.npy", GOOD)
    result = cli("check", "a.npy", "b.npy", "-q")
    assert (result.status, result.err) == (0, "")


@pytest.mark.parametrize("store", [np.array, sparse.csr_matrix])
def test_lines_are_matched_by_label(cli, store):
    def save(name, values, cells, genes):
        frames = pd.DataFrame(index=list(cells)), pd.DataFrame(index=list(genes))
        anndata.AnnData(store(values), *frames).write_h5ad(name)

    save("a.h5ad", X, "ab", "xyz")
    save("moved.h5ad", GOOD[::-1][:, [2, 0, 1]], "ba", "zxy")
    save("relabelled.h5ad", GOOD, "ba", "xyz")
    save("other.h5ad", GOOD, "ac", "xyz")
    assert cli("check", "a.h5ad", "moved.h5ad").status == 0
    result = cli("check", "a.h5ad", "relabelled.h5ad")
    assert result.status == 1 and "row 'a', column 'z' was 3 and is 0, not 3" in result.err
    result = cli("check", "a.h5ad", "other.h5ad")
    assert result.status == 2 and "nothing for the label 'b'" in result.err


@pytest.mark.parametrize("suffix", ["npz", "omx", "mat"])
def test_the_copy_is_read_with_the_original_keys(cli, suffix):
    np.savez("a.npz", p=X, q=X + 1, r=X + 2)
    assert cli("round", "a.npz::p,q", "-o", f"b.{suffix}").status == 0
    assert cli("check", "a.npz::q,p", f"b.{suffix}").status == 0
    assert cli("check", "a.npz::p", f"b.{suffix}::q").status == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.npy missing.npy", "cannot read"),
        ("a.npy wide.npy", "wide.npy is 3 × 2 and the original is 2 × 3"),
        ("- -", "standard input"),
        ("a.npy a.npy --step 0", "positive"),
        ("a.npy a.npy --report /dev/full -q --step 0.5", "No space"),
    ],
)
def test_any_other_trouble_exits_2(cli, arguments, message):
    np.save("a.npy", X)
    np.save("wide.npy", X.T)
    result = cli("check", *arguments.split())
    assert result.status == 2 and message in result.err


def test_a_table_total_that_does_not_add_up_is_a_violation(cli):
    Path("a.csv").write_text("zone,x,y\na,0.5,1.5\nb,2.5,0.5\nTotal,3,2\n")
    Path("b.csv").write_text("zone,x,y\na,1,1\nb,2,1\nTotal,3,2\n")
    assert cli("check", "a.csv", "b.csv").status == 0
    Path("b.csv").write_text("zone,x,y\na,1,1\nb,2,1\nTotal,4,2\n")
    result = cli("check", "a.csv", "b.csv")
    assert result.status == 1 and "add up to 3" in result.err


@pytest.mark.parametrize(("suffix", "status"), [("csv", 0), ("mtx", 0), ("npy", 2), ("npz", 2)])
def test_repeated_pairs_are_checked_where_the_format_keeps_them_apart(cli, suffix, status):
    Path("a.csv").write_text("from,to,value\n" + "a,x,0.5\na,y,0.5\nb,x,0.5\nb,y,0.5\n" * 2)
    for seed in range(12):
        assert cli("round", "a.csv", "-o", f"{seed}.{suffix}", "--seed", seed).status == 0
        assert cli("check", "a.csv", f"{seed}.{suffix}").status == status
