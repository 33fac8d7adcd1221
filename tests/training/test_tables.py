"""Training on tables, and predicting from them."""

from pathlib import Path

import numpy as np
import pytest

import drcli
from tests.training.problems import make
from tests.training.test_commands import STORED, assert_refused, succeed

X, Y = make("plain", "logistic", count=200, features=3)
FEATURES = {"age": X[:, 0], "spend": X[:, 1], "calls": X[:, 2]}
EXPECTED = drcli.sgd(X, Y, seed=0)


def write(name, columns, header=True):
    rows = [list(columns)] * header + [
        list(map(str, row)) for row in zip(*columns.values(), strict=True)
    ]
    Path(name).write_text("".join(",".join(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    "names", [("no", "yes"), ("0", "1"), ("-1", "+1"), ("007", "010"), ("EU", "NA")]
)
def test_columns_are_matched_by_name_and_labels_come_back_as_written(cli, names):
    write("a.csv", {"id": range(200), "left": np.array(names)[Y], **FEATURES})
    write("new.csv", {"note": ["x"] * 200, **{k.upper(): FEATURES[k] for k in reversed(FEATURES)}})
    succeed(cli, "sgd", "a.csv", "--label-column", "left")
    assert np.load("a.model.npz")["feature_names"].tolist() == list(FEATURES)
    for file in ("a.csv", "new.csv"):
        predicted = succeed(cli, "predict", "a.model.npz", file).out.decode().split()
        assert predicted == np.array(names)[EXPECTED.predict(X)].tolist()


@pytest.mark.parametrize(
    "source",
    [
        ("a.csv", "--labels", "a.csv::y"),
        ("x.csv", "--labels", "a.csv::y"),
        ("x.csv", "--labels", "y.txt"),
        ("bare.csv", "--label-column", "1"),
        ("a.csv", "--label-column", "y", "--columns", "age,spend,calls", "--test", "a.csv"),
    ],
)
def test_ways_to_give_the_labels(cli, source):
    write("a.csv", {**FEATURES, "y": Y})
    write("x.csv", FEATURES)
    write("y.txt", {"y": Y}, header=False)
    write("bare.csv", {"y": Y, **FEATURES}, header=False)
    succeed(cli, "sgd", *source, "-o", "m.npz")
    np.testing.assert_allclose(np.load("m.npz")["coef"], EXPECTED.coef, atol=0.01)
    predicted = succeed(cli, "predict", "m.npz", source[0]).out.split()
    assert list(map(int, predicted)) == EXPECTED.predict(X).tolist()


@pytest.mark.parametrize("cell", ["", "NaN", "high"])
def test_a_bad_cell_is_named_by_its_column(cli, cell):
    write("a.csv", {**FEATURES, "spend": [*X[:50, 1], cell, *X[51:, 1]], "y": Y})
    assert_refused(cli("sgd", "a.csv", "--label-column", "y"), "a.csv", "spend", "52")


def test_missing_columns(cli):
    write("a.csv", {"age": X[:, 0], "spend": X[:, 1], "y": Y})
    assert_refused(cli("sgd", "a.csv"), "--label-column", "age, spend, y")
    assert_refused(cli("predict", STORED / "version_1.npz", "a.csv"), "no column 'calls'")
