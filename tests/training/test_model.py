"""The model file, and data frames in Python."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import drcli
from tests.training.test_commands import STORED, assert_refused, succeed

CHURN = Path(__file__).parents[2] / "examples" / "churn.csv"
FORMAT_1 = STORED / "format_1"  # written by version 0.2.0, as were the predictions
PREDICTIONS = json.loads((FORMAT_1 / "predictions.json").read_text())
FIXED = {"l2": 0.01, "seed": 0, "threads": 1}


@pytest.fixture(scope="module")
def frame():
    return pd.read_csv(CHURN)


@pytest.fixture(scope="module")
def model(frame):
    return drcli.sgd(frame, "churned", **FIXED)


@pytest.mark.parametrize("line", PREDICTIONS)
@pytest.mark.parametrize("saved_again", [False, True])
def test_models_of_format_1_predict_as_they_did(cli, line, saved_again):
    name, data, *options = line.split()
    path = FORMAT_1 / name
    assert np.load(path)["format_version"] == 1
    if saved_again:
        drcli.Model.load(path).save(path := "again.npz")
    lines = succeed(cli, "predict", path, FORMAT_1 / data, *options).out.decode().split()
    expected = PREDICTIONS[line]
    texts = 0 if name == "amounts.npz" else len(expected)  # the lines that are not numbers
    if options:  # probabilities, under a line of classes
        texts = 1
    assert lines[:texts] == expected[:texts]
    if texts < len(expected):  # the last digit depends on the processor
        found, stored = (np.loadtxt(own[texts:], delimiter=",") for own in (lines, expected))
        np.testing.assert_allclose(found, stored, rtol=1e-12)


def test_a_model_of_format_1_keeps_its_objective_and_refuses_gaps(cli):
    succeed(cli, "sgd", FORMAT_1 / "named.csv", "--init", FORMAT_1 / "words.npz", "-o", "on.npz")
    before, after = drcli.Model.load(FORMAT_1 / "words.npz"), drcli.Model.load("on.npz")
    assert (after.l2, after.standardized, after.feature_names) == (0.1, (), before.feature_names)
    np.testing.assert_allclose(after.coef, before.coef, atol=0.02)
    assert drcli.sgd(pd.read_csv(FORMAT_1 / "named.csv"), init="on.npz").l2 == 0.1
    Path("gap.csv").write_text("age,spend,member\n1,2,True\n3,,False\n")
    assert_refused(cli("predict", FORMAT_1 / "words.npz", "gap.csv"), "line 3, column spend")


@pytest.mark.parametrize("name", ["softmax", "squared", "held_out"])
def test_reports_of_format_1_are_drawn_as_they_were(name):
    report = json.loads((FORMAT_1 / f"{name}.json").read_text())
    stages, samples, _ = drcli.plot(report).axes
    assert {bar.get_label() for bar in stages.containers} == report["seconds"].keys() - {"total"}
    points = [[point["samples"], point["loss"]] for point in report["history"]]
    assert samples.lines[0].get_xydata().tolist() == points


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_a_frame_gives_the_model_of_its_file(cli, read):
    options = ("--l2", 0.01, "--seed", 0, "--threads", 1)
    succeed(cli, "sgd", CHURN, "--label-column", "churned", *options, "-o", "command.npz")
    table = read(CHURN)
    drcli.sgd(table, table["churned"], **FIXED).save("python.npz")
    ours, theirs = drcli.Model.load("python.npz"), drcli.Model.load("command.npz")
    assert ours.feature_names == theirs.feature_names
    np.testing.assert_allclose(ours.coef, theirs.coef, atol=1e-9)
    predicted = theirs.predict(table)
    assert type(predicted) is type(table["churned"])
    assert succeed(cli, "predict", "python.npz", CHURN).out.decode().split() == list(predicted)
    chances = theirs.predict_proba(table)
    assert type(chances) is type(table) and list(chances.columns) == ["no", "yes"]


def test_features_are_found_by_name(frame, model):
    assert "left out customer" in model.notes[0]
    shuffled = frame.sample(frac=1, random_state=0)[frame.columns[::-1]]
    assert model.predict(shuffled).sort_index().equals(model.predict(frame))
    assert model.predict_proba(shuffled).index.equals(shuffled.index)
    with pytest.raises(drcli.InputError, match="no column 'calls'"):
        model.predict(frame.drop(columns="calls"))
    with pytest.raises(drcli.InputError, match="no rows"):
        model.predict(frame[:0])
    with pytest.raises(drcli.InputError, match="give a table or a frame"):
        model.predict(np.zeros((2, model.coef.shape[1])))


@pytest.mark.parametrize("index", [None, "customer"])
def test_series_are_matched_by_label(frame, index):
    table = frame.assign(w=1.0 + frame["calls"], shift=frame["months"] / 50)
    expected = drcli.sgd(table, "churned", weights="w", offset="shift", **FIXED)
    other = (table if index is None else table.set_index(index)).sample(frac=1, random_state=0)
    x = table.drop(columns=["churned", "w", "shift"])
    given = {"y": other["churned"], "weights": other["w"], "offset": other["shift"]}
    found = drcli.sgd(x, **given, index=index, **FIXED)
    np.testing.assert_allclose(found.coef, expected.coef, atol=1e-9)
    scores = found.scores(x, offset=other["shift"], index=index)
    np.testing.assert_allclose(scores, expected.scores(table), atol=1e-7)
    labelled = drcli.sgd(x, **given | {"weights": other["w"].to_xarray()}, index=index, **FIXED)
    np.testing.assert_allclose(labelled.coef, expected.coef, atol=1e-9)
    for name, series in given.items():
        with pytest.raises(drcli.InputError, match=f"nothing for row '{series.index[0]}'"):
            drcli.sgd(x, **given | {name: series.iloc[1:]}, index=index)
    with pytest.raises(drcli.InputError, match="trained with an offset"):
        found.predict(x)


@pytest.mark.parametrize("dtype", [bool, int, str, "category"])
def test_predictions_compare_with_the_labels(frame, model, dtype):
    table = frame.assign(churned=(frame["churned"] == "yes").astype(int).astype(dtype))
    for y in ("churned", table["churned"], table[["churned"]]):
        right = drcli.sgd(table, y, **FIXED).predict(table) == table["churned"].astype(object)
        assert right.mean() == (model.predict(frame) == frame["churned"]).mean()


def test_positions_do_not_count_the_index(frame, model):
    found = drcli.sgd(frame.set_index("customer"), label_column=7, **FIXED)
    assert found.feature_names == model.feature_names


def test_partition_keeps_the_index(frame):
    table = frame.set_index("customer")
    groups = drcli.partition(table, 4, label_column="churned", seed=0)
    assert groups.index.equals(table.index) and groups.value_counts().tolist() == [100] * 4
    numbers = table[["months", "spend"]]
    assert np.array_equal(drcli.partition(numbers, seed=0), drcli.partition(numbers.values, seed=0))


@pytest.mark.parametrize("encoding", ["[]", "{", '{"numeric": [], "categorical": []}'])
def test_a_damaged_encoding_is_refused(cli, model, encoding):
    model.save("a.npz")
    np.savez("b.npz", **dict(np.load("a.npz")) | {"encoding": encoding})
    assert_refused(cli("predict", "b.npz", CHURN), "b.npz is a damaged model")


def test_a_series_is_one_feature_in_any_order(frame):
    x = frame["months"].rename(None)
    model = drcli.sgd(x, frame["spend"], **FIXED)
    assert model.predict(x[::-1]).sort_index().equals(model.predict(x))
