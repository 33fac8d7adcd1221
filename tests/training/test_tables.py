"""Training on tables, and predicting from them."""

import json
import random
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import drcli
from drcli.formats import dataset_tables
from drcli.formats.samples import Request
from drcli.formats.source import Location, Source
from drcli.training import columns
from drcli.training.rows import SampleRows
from tests.training.problems import make
from tests.training.test_commands import STORED, assert_refused, succeed

X, Y = make("plain", "logistic", count=200, features=3)
FEATURES = {"age": X[:, 0], "spend": X[:, 1], "calls": X[:, 2]}
EXPECTED = drcli.sgd(X, Y, seed=0)


def write(name, table, header=True):
    rows = [list(table)] if header else []
    rows += [list(map(str, row)) for row in zip(*table.values(), strict=True)]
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


@pytest.mark.parametrize("cell", ["inf", "high"])
def test_a_bad_cell_is_named_by_its_column(cli, cell):
    write("a.csv", {**FEATURES, "spend": [*X[:50, 1], cell, *X[51:, 1]], "y": Y})
    result = cli("sgd", "a.csv", "--label-column", "y")
    assert result.status == 2 and "a.csv: line 52, column spend" in result.err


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
def test_a_sample_may_lack_its_features_but_not_its_label(cli, row):
    write("a.csv", {**FEATURES, "y": Y})
    lines = Path("a.csv").read_text().splitlines()
    for cells in ("1,2,3,NA", "1,2,3,", "1,2,3,?"):
        lines[row + 1] = cells
        Path("a.csv").write_text("\n".join(lines))
        assert_refused(cli("sgd", "a.csv", "--label-column", "y"), f"line {row + 2}, column y")
    lines[row + 1] = ",,,1"
    Path("a.csv").write_text("\n".join(lines))
    assert "200 samples" in succeed(cli, "sgd", "a.csv", "--label-column", "y").err


@pytest.mark.parametrize("row", [0, 1])
@pytest.mark.parametrize("cells", [",,,", "x,,,", "Total,3,5,7"])
def test_predictions_never_skip_a_line(cli, row, cells):
    write("a.csv", {**FEATURES, "y": Y})
    succeed(cli, "sgd", "a.csv", "--label-column", "y")
    lines = ["a,1,2,3", "b,2,3,4"]
    lines.insert(row, cells)
    Path("new.csv").write_text("\n".join(["name,age,spend,calls", *lines]))
    assert len(succeed(cli, "predict", "a.model.npz", "new.csv").out.split()) == 3


def train(cli, table, *options, header=True):
    write("a.csv", table, header)
    label = "y" if header else len(table)
    arguments = ("--label-column", label, "--force", "--report", "r.json", "--seed", 0)
    err = succeed(cli, "sgd", "a.csv", *arguments, *options).err
    return drcli.Model.load("a.model.npz"), json.loads(Path("r.json").read_text()), err


def predict(cli, *arguments):
    out = succeed(cli, "predict", "a.model.npz", *arguments).out
    return np.array(out.split(), float)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("mark", ["", "NA", "?", "NaN", "null", "N/A", "unknown"])
def test_raw_columns_are_encoded_and_the_model_remembers_how(cli, header, mark):
    colour, gap = np.array(["red", "blue", "green"])[np.arange(200) % 3], np.arange(200) % 7 == 3
    y = 0.5 + np.where(gap, 4, 2 * X[:, 0]) + 3 * (colour == "red")
    raw = {
        "ticket": [f"T-{at}" for at in range(200)],
        "colour": colour,
        "size": np.where(gap, mark, X[:, 0].astype(str)),
        "comment": [f"said so {at} times" for at in range(200)],
    }
    model, _, err = train(cli, {**raw, "y": y}, header=header)
    size, name = ("size", "colour") if header else ("column 3", "column 2")
    levels = [f"{name}={level}" for level in ("blue", "green", "red")]
    assert model.feature_names == [size, f"{size}=(missing)", *levels]
    assert ("left out ticket, comment" if header else "left out column 1, column 4") in err
    write("new.csv", raw, header)
    for file in ("a.csv", "new.csv"):
        np.testing.assert_allclose(predict(cli, file), y, atol=1e-4)
    write("new.csv", {**raw, "colour": ["RED", "purple"] * 100}, header)
    without = y - 3 * (colour == "red")
    np.testing.assert_allclose(predict(cli, "new.csv") - without, [3, 1] * 100, atol=0.02)


def test_a_stray_word_is_an_error_unless_the_numbers_are_categories(cli):
    doors = np.array(["2", "4"])[Y].tolist()
    doors[9] = "5+"
    write("a.csv", {"doors": doors, "zone": np.arange(200) % 2, "y": Y})
    result = cli("sgd", "a.csv", "--label-column", "y", "--categorical", "zone")
    assert result.status == 2 and "line 11, column doors has '5+'" in result.err
    assert "--categorical zone,doors" in result.err
    succeed(cli, "sgd", "a.csv", "--label-column", "y", "--categorical", "zone,doors")
    model = drcli.Model.load("a.model.npz")
    assert model.feature_names == ["doors=2", "doors=4", "doors=5+", "zone=0", "zone=1"]
    assert model.predict(pd.DataFrame({"doors": [4.0, 2.0], "zone": 1})).tolist() == [1, 0]


def test_very_many_levels_are_bounded(cli, monkeypatch):
    monkeypatch.setattr(columns, "MOST_LEVELS", 50)
    users = np.concatenate([np.arange(1500), np.arange(1500), np.arange(3000) % 10])
    model, *_ = train(cli, {"user": [f"u{u}" for u in users], "y": users % 2}, "--l2", 1e-4)
    assert len(model.feature_names) == 51 and model.feature_names[-1] == "user=(other)"
    assert np.array_equal(predict(cli, "a.csv")[3000:], users[3000:] % 2)


def test_weights_count_as_repeated_rows(cli):
    counts = np.arange(200) % 4
    repeated = drcli.sgd(X.repeat(counts, axis=0), Y.repeat(counts), l2=0.1)
    np.save("w.npy", counts)
    write("w.csv", {"id": range(200, 0, -1), "w": counts[::-1]})
    table = {"id": range(1, 201), **FEATURES, "y": Y}
    for source, more in [("w", {"w": counts}), ("w.npy", {}), ("w.csv", {}), ("w.csv::w", {})]:
        model, *_ = train(cli, table | more, "--weights", source, "--l2", 0.1)
        np.testing.assert_allclose(model.coef, repeated.coef, atol=0.005)
    write("w.csv", {"id": range(2, 202), "w": counts})
    again = ("sgd", "a.csv", "--label-column", "y", "-o", "b.npz", "--weights")
    assert "nothing for row '1'" in cli(*again, "w.csv").err
    assert "a.csv::age: the weight of sample" in cli(*again, "age").err


def test_counts_with_an_offset(cli):
    rng = np.random.default_rng(0)
    years, urban = rng.uniform(0.2, 5, 200), np.arange(200) % 2
    y = rng.poisson(years * (1 + urban))
    table = {"urban": urban, "exposure": np.log(years), "y": y}
    options = ("--loss", "poisson", "--offset", "exposure", "--l2", 0, "--test", "a.csv")
    _, report, _ = train(cli, table, *options)
    rates = (np.bincount(urban, y) / np.bincount(urban, years))[urban]
    np.testing.assert_allclose(predict(cli, "a.csv"), rates * years, rtol=0.01)
    np.testing.assert_allclose(predict(cli, "a.csv", "--offset", "none"), rates, rtol=0.01)
    expected = predict(cli, "a.csv")
    assert report["test_loss"] == pytest.approx(metrics.mean_poisson_deviance(y, expected) / 2)
    assert report["test_r2"] == pytest.approx(metrics.d2_tweedie_score(y, expected, power=1))
    write("new.csv", {"urban": urban})
    assert "trained with an offset" in cli("predict", "a.model.npz", "new.csv").err


@pytest.mark.parametrize("classes", [2, 3])
def test_held_out_scores_agree_with_scikit_learn(cli, classes):
    y, w = (Y + (X[:, 1] > 1)) % classes, 1 + np.arange(200) % 3
    table = {"age": X[:, 0].round(), "w": w, "y": y}
    model, report, err = train(cli, table, "--weights", "w", "--test", "a.csv")
    chances, weighted = model.predict_proba(pd.DataFrame(table)).values, {"sample_weight": w}
    assert report["test_loss"] == pytest.approx(metrics.log_loss(y, chances, **weighted))
    assert report["test_accuracy"] == pytest.approx(np.average(chances.argmax(1) == y, weights=w))
    if classes == 2:
        auc = metrics.roc_auc_score(y, chances[:, 1], **weighted)
        assert report["test_auc"] == pytest.approx(auc) and f"AUC {auc:.4f}" in err


def test_folds_score_only_what_training_did_not_see(cli):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 8)), rng.normal(size=20)
    table = {f"x{at}": column for at, column in enumerate(x.T)}
    _, report, err = train(cli, {**table, "y": y}, "--folds", 20, "--l2", 0)
    design = np.c_[x, np.ones(20)]
    hat = design @ np.linalg.pinv(design)
    left_out = (y - hat @ y) / (1 - hat.diagonal())
    assert report["test_loss"] == pytest.approx(np.mean(left_out**2) / 2, rel=0.01)
    assert report["folds"]["r2"] == pytest.approx(1 - np.mean(left_out**2) / y.var(), abs=0.02)
    assert "20 folds" in err
    assert (
        "lower --folds" in cli("sgd", "a.csv", "--label-column", "y", "--folds", 21, "--force").err
    )


def test_coefficients_and_classes_stay_text(cli):
    names = np.array(["=1+1", "@cmd", "plain"])[Y + (X[:, 1] > 0.5)]
    table = {"=x": X[:, 0], "spend": 1e12 * X[:, 1], "y": names}
    model, *_ = train(cli, table, "--coefficients", "c.csv")
    found = pd.read_csv("c.csv", index_col=0)
    assert list(found.index) == ["(intercept)", "'=x", "spend"]
    assert list(found.columns) == ["'=1+1", "'@cmd", "plain"]
    np.testing.assert_allclose(found, model.weights[[2, 0, 1]], rtol=1e-9)
    for options in ([], ["--proba"]):
        out = succeed(cli, "predict", "a.model.npz", "a.csv", *options).out.decode()
        assert "'=1+1" in out and not any(line[0] in "=@" for line in out.split())


def test_parquet_in_and_out(cli):
    frame = pd.DataFrame({**FEATURES, "y": np.array(["no", "yes"])[Y]})
    frame.to_parquet("a.parquet")
    succeed(cli, "sgd", "a.parquet", "--label-column", "y")
    succeed(cli, "predict", "a.model.npz", "a.parquet", "-o", "p.parquet")
    expected = drcli.Model.load("a.model.npz").predict(frame)
    assert pd.read_parquet("p.parquet")["predictions"].tolist() == expected.tolist()


def test_one_long_label_costs_only_its_length(cli):
    names = ["a", "b"] * 2000 + ["long" * 25_000]
    write("a.csv", {"x": np.arange(4001) % 2, "kind": names, "y": names})
    tracemalloc.start()
    try:
        succeed(cli, "sgd", "a.csv", "--label-column", "y", "--l2", 0.01)
        succeed(cli, "predict", "a.model.npz", "a.csv")
        assert tracemalloc.get_traced_memory()[1] < 40e6  # of 1.6e9 for a copy in each row
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("y", "loss"),
    [
        (np.arange(20) * 11, "squared"),
        (np.arange(200) // 3, "squared"),
        (np.arange(20) % 4, "softmax"),
        (np.arange(20) % 12, None),
        (np.arange(200) % 25, None),
    ],
)
def test_whole_targets(cli, y, loss):
    write("a.csv", {"x": y + 0.5, "y": y})
    result = cli("sgd", "a.csv", "--label-column", "y")
    assert result.status == (0 if loss else 2)
    assert (f"({loss} loss)" if loss else "--label-column y --loss squared") in result.err


def test_a_total_row_is_no_sample(cli):
    table = {
        "id": [*"ABCDE", "Total"],
        "age": [30, 41, 52, 25, 38, 186],
        "income": [2100, 3300, 2800, 1900, 4100, 14200],
        "y": [210.5, 305.2, 330.1, 170.9, 350.3, 1367.0],
    }
    _, report, err = train(cli, table, "--index", "id")
    assert report["shape"] == [5, 2] and "left out line 7" in err


@pytest.mark.parametrize(
    ("file", "label", "most"),
    [
        ("titanic.csv", "Survived", 0.47),
        ("telco.csv.gz", "Churn", 0.425),
        ("adult-train.csv.gz", 15, 0.325),
        ("sonar.csv", 61, 0.53),
        ("avazu.csv", "click", 0.56),
    ],
)
def test_public_tables_need_only_their_label(cli, shared, file, label, most):
    path = shared / "cases" / "training" / file
    options = ("--folds", 3, "--seed", 0, "--report", "r.json", "-o", "a.model.npz")
    succeed(cli, "sgd", path, "--label-column", label, *options)
    report = json.loads(Path("r.json").read_text())
    assert report["test_loss"] < most
    assert len(succeed(cli, "predict", "a.model.npz", path).out.splitlines()) == report["shape"][0]


@pytest.mark.parametrize("strays", [["1..5"], ["a", "b", "c", "d"]])
def test_measurements_never_become_categories(cli, strays):
    write("a.csv", {"x": [*X[:12, 0], *strays], "y": Y[: 12 + len(strays)]})
    result = cli("sgd", "a.csv", "--label-column", "y")
    assert result.status == 2 and f"line 14, column x has '{strays[0]}'" in result.err
    write("a.csv", {"x": X[:13, 0], "y": [*X[:12, 1], strays[0]]})
    assert_refused(cli("sgd", "a.csv", "--label-column", "y"), "line 14, column y")


def test_ranks_share_a_table_with_weights_and_folds(cli, mpiexec):
    table = {**FEATURES, "kind": np.array([*"abcdefg"])[np.arange(200) % 7], "w": 1 + Y, "y": Y}
    options = ("--weights", "w", "--l2", 0.01, "--folds", 2, "--test", "a.csv")
    model, report, _ = train(cli, table, *options)
    outputs = ("-o", "b.npz", "--report", "s.json", "--seed", 0, "--mpi")
    result = mpiexec(2, "sgd", "a.csv", "--label-column", "y", *options, *outputs)
    assert result.status == 0, result.err
    np.testing.assert_allclose(np.load("b.npz")["coef"], model.coef, atol=0.02)
    shared = json.loads(Path("s.json").read_text())
    assert shared["folds"] == pytest.approx(report["folds"], abs=0.011)
    assert shared["test_auc"] == pytest.approx(report["test_auc"], abs=0.002)


def test_damaged_tables_are_read_or_refused():
    clean = b"id,kind,x,y\n" + b"".join(
        b"%d,k%d,%d.5,%d\n" % (i, i % 3, i, i % 2) for i in range(9)
    )
    pieces = [b"", b",", b"\n", b'"', b"NA", b"word", b"\xff", b"inf", b" ", b"Total", b"1e999"]
    chance, request, read = random.Random(0), Request("train", columns={"labels": "4"}), 0
    for _ in range(300):
        at = chance.randrange(len(clean))
        text = clean[:at] + chance.choice(pieces) + clean[at + chance.randrange(4) :]
        with suppress(drcli.InputError):
            data, _ = dataset_tables.read(Source("t", text), Location("t"), request)
            assert SampleRows.of(data.x).count == len(data.values["labels"].values) == data.count
            read += 1
    assert read > 50


def test_a_repeated_name_keeps_its_place(cli):
    rows = [f"r{at},{x},{-x},{3 * x + 0.5}" for at, x in enumerate(X[:, 0])]
    Path("a.csv").write_text("\n".join(["v,v,v,v", *rows]))
    succeed(cli, "sgd", "a.csv", "--label-column", 4)
    assert drcli.Model.load("a.model.npz").feature_names == ["v.1", "v.2"]
    np.testing.assert_allclose(predict(cli, "a.csv"), 3 * X[:, 0] + 0.5, atol=1e-6)


@pytest.mark.parametrize("mark", ["NA", "?"])
def test_a_missing_label_does_not_become_a_third_class(cli, mark):
    write("a.csv", {"x": X[:12, 0], "y": ["no", "yes", mark] * 4})
    result = cli("sgd", "a.csv", "--label-column", "y")
    assert f"some labels are '{mark}'" in result.err
    assert not Path("a.model.npz").exists()
    succeed(cli, "sgd", "a.csv", "--label-column", "y", "--loss", "softmax")
