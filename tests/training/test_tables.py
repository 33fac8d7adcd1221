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


def test_flags_are_features_and_long_labels_stay_apart(cli):
    names = np.array([str(2**60 + 1), str(2**60 + 2)])
    write("a.csv", {"x": X[:, 0], "flag": Y == 1, "y": names[Y]})
    succeed(cli, "sgd", "a.csv", "--label-column", "y")
    assert cli("predict", "a.model.npz", "a.csv").out.decode().split() == names[Y].tolist()


def test_a_windows_table_keeps_its_accents(cli):
    write("new.csv", {"Größe": X[:, 0] + 9 * Y, "Kündigung": np.array(["ä", "ö"])[Y]})
    Path("a.csv").write_bytes(Path("new.csv").read_text().encode("cp1252"))
    succeed(cli, "sgd", "a.csv", "--label-column", "Kündigung")
    assert set(cli("predict", "a.model.npz", "new.csv").out.decode("cp1252").split()) == {"ä", "ö"}


@pytest.mark.parametrize("row", [0, 100, 199])
@pytest.mark.parametrize(("cells", "names"), [(",,,yes", ["no", "yes"]), ("1,2,3,NA", ["0", "1"])])
def test_a_sample_without_features_or_label_is_refused(cli, row, cells, names):
    write("a.csv", {**FEATURES, "y": np.array(names)[Y]})
    lines = Path("a.csv").read_text().splitlines()
    lines[row + 1] = cells
    Path("a.csv").write_text("\n".join(lines))
    assert_refused(cli("sgd", "a.csv", "--label-column", "y"), f"line {row + 2}")


def test_predictions_never_skip_a_line(cli):
    write("a.csv", {**FEATURES, "y": Y})
    succeed(cli, "sgd", "a.csv", "--label-column", "y")
    Path("new.csv").write_text("age,spend,calls\n1,2,3\n,,\n4,5,6\n")
    result = cli("predict", "a.model.npz", "new.csv")
    assert result.status == 2 and "line 3 is blank" in result.err
