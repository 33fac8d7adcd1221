"""`drcli sgd`, `drcli predict` and `drcli partition`, and the files that they read and write."""

import gzip
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import sparse

import drcli
from drcli.formats import registry, svmlight
from drcli.formats.source import Source
from tests.training.problems import make, objective

X, Y = make("plain", "softmax", count=300, features=4)
STORED = Path(__file__).parent / "stored"


def svm_text(x, y, base=1):
    rows = (" ".join(f"{j + base}:{v!r}" for j, v in enumerate(row) if v) for row in x.tolist())
    return "".join(f"{label} {row}\n" for label, row in zip(y, rows, strict=True))


def idx_bytes(array, code=8):
    return (
        bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
    )


def succeed(cli, *arguments, **options):
    result = cli(*arguments, **options)
    assert result.status == 0, result.err
    return result


def assert_refused(result, *words):
    assert result.status == 2
    assert result.err.count("\n") == 1
    assert all(word in result.err for word in words), result.err
    assert not list(Path().glob("*.model*"))


def test_model_report_and_predictions(cli):
    np.savez("a.npz", X_train=X[::2], y_train=Y[::2], X_test=X[1::2], y_test=Y[1::2])
    options = ("--partition", "correlation", "--threads", 2, "--l2", 0.01, "--report", "r.json")
    result = succeed(cli, "sgd", "a.npz", *options)
    assert result.out == b"" and "softmax" in result.err and "converged" in result.err
    model, report = np.load("a.model.npz"), json.loads(Path("r.json").read_text())
    assert model["format_version"] == 2 and model["classes"].tolist() == [0, 1, 2]
    reached = objective(X[::2], Y[::2], "softmax", model["coef"], model["intercept"], l2=0.01)
    assert report["train_loss"] == pytest.approx(reached) == report["history"][-1]["loss"]
    expected = (X[1::2] @ model["coef"].T + model["intercept"]).argmax(axis=1)
    assert report["test_accuracy"] == np.mean(expected == Y[1::2])
    assert report["partition"]["intra"] > report["partition"]["inter"]
    assert report["seconds"].keys() == {"read", "compute", "score", "write", "total"}
    assert succeed(cli, "predict", "a.model.npz", "a.npz").out.split() == [
        b"%d" % c for c in expected
    ]
    succeed(cli, "predict", "a.model.npz", "a.npz::X_test", "-o", "p.npy")
    assert np.array_equal(np.load("p.npy"), expected)
    lines = succeed(cli, "predict", "a.model.npz", "a.npz", "--proba").out.decode().splitlines()
    assert lines[0] == "0,1,2"
    assert np.array_equal(np.loadtxt(lines[1:], delimiter=",").argmax(axis=1), expected)


def test_every_container_gives_the_same_model(cli):
    pixels, labels = np.clip(X * 30 + 128, 1, 255).astype(np.uint8), Y.astype(np.uint8)
    np.save("x.npy", pixels)
    np.save("y.npy", labels)
    sparse.save_npz("x.npz", sparse.csc_array(pixels))
    with h5py.File("a.h5", "w") as file:
        file["X"], file["y"] = pixels.reshape(-1, 2, 2), labels[:, None]
    Path("images.gz").write_bytes(gzip.compress(idx_bytes(pixels.reshape(-1, 2, 2))))
    Path("shorts").write_bytes(idx_bytes(pixels.astype(">i2"), 0x0B))
    Path("labels").write_bytes(idx_bytes(labels))
    Path("one.svm").write_text(svm_text(pixels, labels))
    Path("zero.gz").write_bytes(gzip.compress(svm_text(pixels, labels, base=0).encode()))
    expected = drcli.sgd(pixels, labels, l2=0.1).coef
    for source in [
        ("x.npy", "--labels", "y.npy"),
        ("x.npz", "--labels", "a.h5::y"),
        ("a.h5",),
        ("images.gz", "--labels", "labels"),
        ("shorts", "--labels", "a.h5"),
        ("one.svm",),
        ("zero.gz",),
    ]:
        model = np.load(io.BytesIO(succeed(cli, "sgd", *source, "--l2", 0.1, "-o", "-").out))
        np.testing.assert_allclose(model["coef"], expected, atol=5e-4)


def test_svmlight_keeps_the_training_files_base_and_width(cli):
    Path("train.svm").write_text(svm_text(X, 2 * (Y == 0) - 1, base=0))
    middle = X * [0, 1, 1, 0]
    Path("narrow.svm").write_text(svm_text(middle, 2 * (Y == 0) - 1, base=0))
    Path("wide.svm").write_text(svm_text(np.hstack([middle, X]), Y, base=0))
    succeed(cli, "sgd", "train.svm", "--test", "narrow.svm", "--report", "r.json")
    model = np.load("train.model.npz")
    expected = np.where(middle @ model["coef"][0] + model["intercept"] > 0, 1, -1)
    accuracy = np.mean(expected == 2 * (Y == 0) - 1)
    assert json.loads(Path("r.json").read_text())["test_accuracy"] == accuracy
    for file in ("narrow.svm", "wide.svm"):
        result = succeed(cli, "predict", "train.model.npz", file)
        assert list(map(int, result.out.split())) == expected.tolist()
    assert "training never met" in result.err


@pytest.mark.parametrize(
    "text",
    [
        "+1 1:2 3:.5\n-1\n1 2:-1e1",
        "\ufeff# note: 1:2\r\n1.0\t3:0.5  1:2 \r\n\r\n-1 # bare\r\n1 qid:4 2:-10\r\n",
        "1 1:2 3:0.5\r-1\r1 2:-10\r",
    ],
)
@pytest.mark.parametrize("piece", [1, 1 << 22])
def test_svmlight_as_people_save_it(monkeypatch, text, piece):
    monkeypatch.setattr(svmlight, "PIECE_BYTES", piece)
    found = svmlight.read_labelled(Source("a", text.encode()), threads=2)
    assert found.features.toarray().tolist() == [[2, 0, 0.5], [0, 0, 0], [0, -10, 0]]
    assert found.labels.tolist() == [1, -1, 1]


@pytest.mark.parametrize(
    "line, words",
    [
        ("0 1:nan", ["line 2", "'1:nan'"]),
        ("0 1:1,5", ["line 2", "'1:1,5'"]),
        ("0 1:", ["line 2", "'1:'"]),
        ("0 -1:3", ["line 2", "index"]),
        ("0 99999999999:3", ["line 2", "index"]),
        ("0,2 1:3", ["line 2", "not a label"]),
        ("0 2:3 1:1 2:4", ["sample 2", "feature 2 twice"]),
        ("1:3", ["sample 2", "blank"]),
        ("1 1:3", ["two classes"]),
    ],
)
def test_bad_svmlight(cli, line, words):
    Path("a.svm").write_text(f"1 1:2\n{line}\n")
    assert_refused(cli("sgd", "a.svm"), "a.svm", *words)


@pytest.mark.parametrize("change, word", [(-3, "cut short"), (-1205, "header"), (2, "more than")])
def test_bad_idx(cli, change, word):
    whole = idx_bytes(np.ones((300, 4), np.uint8))
    Path("a.idx").write_bytes((whole + bytes(9))[: len(whole) + change])
    assert_refused(cli("sgd", "a.idx", "--labels", "a.idx"), "a.idx", word)


def test_errors_name_the_file_at_fault(cli):
    holed = X.copy()
    holed[7, 2] = np.nan
    for name, array in {"x": X, "y": Y, "holed": holed, "short": Y[1:]}.items():
        np.save(name, array)
    assert_refused(cli("sgd", "x.npy"), "x.npy has no labels", "--labels")
    assert_refused(cli("sgd", "holed.npy", "--labels", "y.npy"), "holed.npy: row 8, column 3")
    assert_refused(cli("sgd", "x.npy", "--labels", "short.npy"), "short.npy: there are 299")
    train = ("sgd", "x.npy", "--labels", "y.npy")
    assert_refused(cli(*train, "--test", "holed.npy", "--test-labels", "y.npy"), "holed.npy: row 8")
    assert_refused(cli(*train, "--test", "x.npy", "--test-labels", "short.npy"), "short.npy")
    assert_refused(cli(*train, "--init", "y.npy"), "y.npy is not a model")
    assert_refused(cli(*train, "--init", STORED / "version_1.npz"), "3 features", "has 4")
    assert_refused(cli(*train, "--rate", 1e4), "diverged")
    assert_refused(cli(*train, "-o", "m.npy"), ".npz")
    assert_refused(cli("sgd", "absent.npy", "--l2", -1), "--l2")


def test_targets_and_the_epoch_limit(cli):
    np.savez("a.npz", X_train=X, y_train=Y, X_test=X, y_test=Y)
    train = ("sgd", "a.npz", "--force")
    missed = cli(*train, "--target-loss", 0.01)
    assert missed.status == 1 and "above --target-loss" in missed.err
    assert np.load("a.model.npz")["coef"].shape == (3, 4)
    assert cli(*train, "--target-accuracy", 1).status == 1
    assert "reached the target" in succeed(cli, *train, "--target-accuracy", 0.5).err
    assert "epoch limit" in succeed(cli, *train, "--epochs", 1).err


def test_sigterm_leaves_a_partial_model_to_go_on_from(cli):
    np.savez("a.npz", X=X, y=Y)
    # The signal comes from within the first checkpoint, so that it is sure to land in training.
    program = (
        "import os, drcli.__main__ as entry, drcli.training.monitor as m\n"
        "real = m.Monitor.observe\n"
        "m.Monitor.observe = lambda *a, **k: os.kill(os.getpid(), 15) or real(*a, **k)\n"
        "entry.main()"
    )
    command = [sys.executable, "-c", program, "sgd", "a.npz", "--l2", "0.5"]
    for more in ([], ["--init", "a.model.partial.npz"]):
        ended = subprocess.run(command + more, capture_output=True, text=True, timeout=60)
        assert ended.returncode == 128 + signal.SIGTERM and "--init a.model.partial" in ended.stderr
    assert sorted(os.listdir()) == ["a.model.partial-2.npz", "a.model.partial.npz", "a.npz"]
    succeed(cli, "sgd", "a.npz", "--init", "a.model.partial-2.npz")
    expected = drcli.sgd(X, Y, l2=0.5).coef
    np.testing.assert_allclose(np.load("a.model.npz")["coef"], expected, atol=0.01)


def test_a_stored_version_1_model_still_predicts(cli):
    np.save("x.npy", [[25.0, 900, 1], [60, 100, 0]])
    model = STORED / "version_1.npz"
    assert succeed(cli, "predict", model, "x.npy").out == b"leaves\nstays\n"
    arrays = dict(np.load(model))
    for change, word in [({"format_version": 3}, "upgrade"), ({"intercept": [1, 2]}, "damaged")]:
        np.savez("other.npz", **arrays | change)
        assert_refused(cli("predict", "other.npz", "x.npy"), "other.npz", word)


def test_partition(cli):
    np.savez("a.npz", X=X, y=Y)
    succeed(cli, "partition", "a.npz", "--parts", 3, "--seed", 1, "--report", "r.json")
    assert np.array_equal(np.load("a.partition.npy"), drcli.partition(X, 3, seed=1))
    assert json.loads(Path("r.json").read_text())["partition"].keys() == {
        "seconds",
        "intra",
        "inter",
    }
    result = succeed(cli, "partition", "-", "--method", "greedy", stdin=svm_text(X, Y).encode())
    assert list(map(int, result.out.split())) == drcli.partition(X, method="greedy").tolist()


def test_reported_inputs(cli, shared):
    corpus = shared / "corpus"
    sorted_rows = corpus / "reported" / "sorted_01_labels.svm"
    succeed(cli, "sgd", sorted_rows, "--test", sorted_rows, "-o", "a.npz", "--report", "r.json")
    assert json.loads(Path("r.json").read_text())["test_accuracy"] > 0.95
    succeed(cli, "sgd", corpus / "reported" / "unscaled.svm", "-o", "b.npz")
    np.testing.assert_allclose(np.load("b.npz")["coef"], [[1e-4, 2]], rtol=0.05)
    train, test = (
        corpus / "files" / "svmlight" / f"agaricus.txt.{part}" for part in ("train", "test")
    )
    succeed(cli, "sgd", train, "--test", test, "-o", "c.npz", "--report", "r.json")
    assert json.loads(Path("r.json").read_text())["test_accuracy"] > 0.99


@pytest.mark.parametrize("text", ["zone\t10:00\t11:00\n1\t2\t3\n", "1\t10:30\t5\n", "1,10:30,5\n"])
def test_times_of_day_do_not_make_a_table_svmlight(text):
    assert registry.recognise(Source("a", text.encode())).is_table
