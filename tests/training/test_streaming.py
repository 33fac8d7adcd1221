"""Training, predicting and partitioning with the samples left on disk."""

import json
import os
import re
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import drcli
from drcli.binding.training import Round
from drcli.formats import dataset_views, stored
from drcli.training import rows
from drcli.training import stored as reading
from drcli.training.dealing import deal
from drcli.training.feed import Feed, WorkerGroups
from drcli.training.problem import FitProblem
from tests.training.hooked import sgd_with_hooks
from tests.training.problems import LOSSES, OnDisk, make, objective, optimum

pytestmark = pytest.mark.usefixtures("no_room")


@given(st.integers(0, 3000), st.integers(1, 9), st.integers(1, 40))
def test_hands_hold_each_row_once_and_differ_by_at_most_one(count, hands, runs):
    dealt = [deal(count, hands, hand, 5, runs) for hand in range(hands)]
    assert np.array_equal(np.sort(np.concatenate(dealt)), np.arange(count))
    assert [len(hand) for hand in dealt] == [len(range(h, count, hands)) for h in range(hands)]
    assert all((np.diff(hand) > 0).all() for hand in dealt)


@pytest.mark.parametrize("labels", [np.arange(40_000) // 10_000, np.arange(40_000) % 4])
@pytest.mark.parametrize("hands", [4, 100])
def test_a_hand_is_a_fair_sample_of_a_sorted_or_periodic_file(labels, hands):
    classes = labels[deal(len(labels), hands, 1, 0)]
    np.testing.assert_allclose(np.bincount(classes) / len(classes), 0.25, atol=0.07)


@pytest.mark.parametrize("group_of", [None, np.arange(301) % 2])
def test_an_epoch_steps_on_each_sample_once(group_of):
    count, seen = 301, []
    samples = replace(rows.SampleRows.of(OnDisk(np.arange(count, dtype=float))), block_rows=40)
    problem = FitProblem(samples=samples, targets=np.arange(count, dtype=float))

    def record(block, split, span):
        assert span.earlier + span.first == len(seen)
        assert np.array_equal(block.samples.values[:, 0], block.targets)
        seen.extend(block.targets[span.first : span.first + span.size])
        return span.size

    with closing(Feed(problem, WorkerGroups(2, 0, group_of=group_of))) as feed:
        assert sum(feed.run(Round(at, 86, 1, 0), record) for at in range(0, 602, 86)) == 602
    assert sorted(seen[:count]) == sorted(seen[count:]) == list(range(count))
    assert seen[:count] != seen[count:]


@pytest.mark.parametrize("penalties", [{"l2": 0}, {"l2": 1e-3}, {"l1": 3e-3}], ids=str)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", ["scaled", "correlated"])
def test_a_file_sorted_by_label_reaches_the_optimum(kind, loss, penalties):
    x, y = make(kind, loss)
    model = drcli.sgd(OnDisk(x), y, loss=loss, seed=1, **penalties)
    reached = objective(x, y, loss, model.coef, model.intercept, **penalties)
    assert model.training.block_rows < len(x) / 2
    assert model.training.outcome == "converged"
    assert reached == pytest.approx(optimum(x, y, loss, **penalties), rel=0.01)
    assert model.training.train_loss == pytest.approx(reached, rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [{}, {"partition": "correlation"}, {"partition": "none"}, {"plain": True}, {"update": "sign"}],
    ids=str,
)
def test_stochastic_steps_alone_do_as_well_as_in_memory(options):
    x, y = make("plain", "softmax", count=6000)
    options = {"l2": 0, "epochs": 5, "threads": 2, "seed": 0, "test_labels": y[::2], **options}
    held = drcli.sgd(x, y, test=x[::2], **options).training
    model = drcli.sgd(OnDisk(x), y, test=OnDisk(x[::2]), **options)
    assert model.training.train_loss < 1.03 * held.train_loss
    assert model.training.test_accuracy == np.mean(model.predict(x[::2]) == y[::2])


@pytest.mark.parametrize("dtype", [bool, "u1", "i2", ">i8", "f2", ">f4"])
def test_any_type_and_further_axes(dtype):
    x, y = make("plain", "logistic")
    x = np.abs(np.rint(x * 2)).astype(dtype)
    model = drcli.sgd(OnDisk(x.reshape(-1, 2, 4)), y, seed=0)
    np.testing.assert_allclose(model.coef, drcli.sgd(x, y, seed=0).coef, atol=0.01)


def test_the_next_block_is_read_while_one_is_in_use():
    second_read = threading.Event()

    class Watched(OnDisk):
        def __getitem__(self, rows):
            if rows.start:
                second_read.set()
            return super().__getitem__(rows)

    blocks = reading.Reader(Watched(np.eye(4))).read_ahead([slice(0, 2), slice(2, 4)], 2)
    first = next(blocks)
    assert second_read.wait(30)
    assert np.array_equal(first.values, np.eye(4)[:2])


@pytest.mark.parametrize("after", [1, 5, 1000])
def test_a_stop_does_not_wait_for_a_pass(after):
    x, y = make("correlated", "softmax", count=4000)
    source, stop, seen = OnDisk(x), threading.Event(), []

    def watch(checkpoint):
        seen.append(checkpoint)
        if len(seen) == after or checkpoint.samples > 4 * len(x):
            source.rows_read = 0
            stop.set()

    model = sgd_with_hooks(source, y, l2=0, seed=0, stop=stop, progress=watch)
    assert model.training.outcome == "stopped"
    assert objective(x, y, "softmax", model.coef, model.intercept) < np.log(3)
    assert source.rows_read <= len(x)  # the block in flight, with the gaps between its runs


def save(layout, x, y):
    """The arguments that name the samples, and those that name the labels."""
    np.save("y.npy", y)
    if layout in ("C", "F"):
        np.save("x.npy", np.asarray(x, order=layout))
        return "x.npy", ("--labels", "y.npy")
    with h5py.File("x.h5", "w") as file:
        chunks = {"chunks": (len(x), 1), "compression": "gzip"} if layout == "columns" else {}
        file.create_dataset("X", data=x, **chunks)
        file["y"] = y
    return "x.h5", ()


@pytest.mark.parametrize("layout", ["C", "F", "plain", "columns"])
def test_the_commands_give_what_they_give_in_memory(cli, monkeypatch, layout):
    monkeypatch.setattr(rows, "BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(stored, "BLOCK_BYTES", 1 << 15)
    x, y = make("plain", "softmax", count=6001)
    data, labels = save(layout, x, y)
    assert "shuffled blocks" in cli("sgd", data, *labels, "--l2", 0, "-o", "m.npz").err
    model = drcli.sgd(x, y, l2=0)
    np.testing.assert_allclose(np.load("m.npz")["intercept"], model.intercept, atol=0.05)
    np.savez("whole.npz", X=x)
    for command in (("predict", "m.npz"), ("predict", "--proba", "m.npz"), ("partition",)):
        for form in ("csv", "npy", "npz"):
            options = ("-o", "-", "--to", form, "--seed", 1, "--threads", 1)
            streamed, held = (cli(*command, file, *options) for file in (data, "whole.npz"))
            assert streamed.status == 0 and streamed.out == held.out


@pytest.mark.parametrize("command", ["sgd", "test", "predict", "partition"])
def test_a_nan_deep_in_a_file_is_named(cli, monkeypatch, command):
    monkeypatch.setattr(rows, "BLOCK_BYTES", 1 << 14)
    x, y = make("plain", "logistic", count=20_000)
    np.savez("good.npz", X=x, y=y)
    assert cli("sgd", "good.npz", "-o", "m.npz").status == 0
    x[17_654, 6] = np.nan
    data, labels = save("C", x, y)
    arguments = {
        "sgd": ("sgd", data, *labels),
        "test": ("sgd", "good.npz", "--test", data, "--test-labels", "y.npy"),
        "predict": ("predict", "m.npz", data),
        "partition": ("partition", data),
    }
    result = cli(*arguments[command], "-o", "out.npz")
    assert result.status == 2 and result.err.count("\n") == 1
    assert all(word in result.err for word in ("x.npy", "[17654, 6]", "fill it in"))
    assert not os.path.exists("out.npz")


def run_measured(*arguments):
    """The exit status, the errors and the peak in MiB, which a small parent measures."""
    parent = (
        "import os, sys\n"
        "_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)\n"
        "print(os.waitstatus_to_exitcode(status), usage.ru_maxrss)"
    )
    command = [sys.executable, "-c", parent, sys.executable, "-m", "drcli", *map(str, arguments)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    status, peak = map(int, ended.stdout.split())
    return status, ended.stderr, peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def test_memory_is_a_promise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = make("plain", "softmax", count=20_000, features=64)
    np.save("x.npy", np.repeat(x, 16, axis=0))
    np.save("y.npy", np.repeat(y, 16).astype(np.uint8))
    assert os.path.getsize("x.npy") > 150 << 20
    for arguments in [
        ("sgd", "x.npy", "--labels", "y.npy", "--report", "r.json"),
        ("predict", "x.model.npz", "x.npy", "--proba", "-o", "p.npy"),
        ("partition", "x.npy"),
    ]:
        status, errors, peak = run_measured(*arguments, "--memory", "128M")
        assert status == 0 and peak < 128, errors
    os.remove("x.npy")
    best = drcli.sgd(x, y).training.train_loss
    assert json.loads(Path("r.json").read_text())["train_loss"] == pytest.approx(best, rel=0.01)


def test_sparse_data_that_cannot_fit_says_how_much_it_needs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sparse.save_npz("x.npz", sparse.random_array((2000, 400_000), density=1e-4, rng=0).tocsr())
    np.save("y.npy", np.arange(2000) % 2)
    train = ("sgd", "x.npz", "--labels", "y.npy", "--l2", 1e-4, "--memory")
    status, errors, peak = run_measured(*train, "128M")
    assert status == 2 and errors.count("\n") == 1 and peak < 128
    needed = int(re.search(r"--memory (\d+)M", errors)[1])
    status, errors, peak = run_measured(*train, f"{needed}M")
    assert status == 0 and peak < needed, errors


def test_named_features_on_disk_are_put_in_the_models_order(monkeypatch):
    monkeypatch.setattr(dataset_views, "BLOCK_BYTES", 200)
    x = np.arange(400.0).reshape(50, 8)
    base = stored.RawArray.in_scratch(x.shape, x.dtype, "a test")
    base[:] = x
    assert np.array_equal(dataset_views.Columns(base, [5, 0, 2])[7:43], x[7:43, [5, 0, 2]])
