"""`drcli sgd --mpi`, under a real mpiexec."""

import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import drcli
from drcli.cluster import World
from drcli.training.ranks import Ranks
from tests.training.hooked import sgd_with_hooks
from tests.training.problems import LOSSES, make, make_hard, objective, optimum, train

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def train_on(mpiexec, monkeypatch, tmp_path):
    """Many cases in one job, since starting it is the slow part. Gives rank 0's models."""

    def run(ranks, cases):
        monkeypatch.setenv("PYTHONPATH", str(ROOT))
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
        Path("cases").write_bytes(pickle.dumps(cases))
        result = mpiexec(ranks, tmp_path, program=(sys.executable, "-m", "tests.training.on_ranks"))
        assert result.status == 0, result.err
        first, *others = (pickle.loads(Path(f"models-{r}").read_bytes()) for r in range(ranks))
        for models in others:
            assert all(np.array_equal(models[name].weights, first[name].weights) for name in cases)
        return first

    return run


def test_every_loss_reaches_the_optimum_from_sorted_rows(train_on):
    ways = [
        ("scaled", {"l2": 0}, {"partition": "correlation", "place": "memory"}),
        ("correlated", {"l1": 3e-3}, {"place": "disk"}),
        ("sparse", {"l2": 1e-3}, {"partition": "correlation", "threads": 2}),
    ]
    cases = {
        (kind, loss): (*make(kind, loss), {"loss": loss, **penalties, **options})
        for kind, penalties, options in ways
        for loss in LOSSES
    }
    for name, model in train_on(3, cases).items():
        x, y, options = cases[name]
        penalties = {key: options[key] for key in ("l1", "l2") if key in options}
        reached = objective(x, y, model.loss, model.coef, model.intercept, **penalties)
        assert model.training.outcome == "converged", name
        assert reached == pytest.approx(optimum(x, y, model.loss, **penalties), rel=0.01), name
        assert model.training.train_loss == pytest.approx(reached, rel=1e-4), name


def test_weights_offsets_and_a_chosen_penalty(train_on):
    x, y = make_hard("plain", "poisson", 0, count=300)
    given = {"loss": "poisson", "weights": np.arange(300) % 3, "offset": x[:, 0] / 4}
    ways = {"l2": {}, "l1": {"l1": "auto", "place": "memory"}}
    for name, model in train_on(2, {n: (x, y, given | way) for n, way in ways.items()}).items():
        chosen = getattr(model.training, name)
        assert chosen > 0 and model.training.validation
        alone = train(x, y, **given, **{name: chosen}, standardized=(name,))
        np.testing.assert_allclose(model.weights, alone.weights, atol=2e-3)


def test_stochastic_steps_alone_come_close(train_on):
    x, y = make("plain", "softmax", count=4000)
    ways = {
        "random": {},
        "correlation": {"partition": "correlation", "place": "disk"},
        "none": {"partition": "none"},
        "sign": {"update": "sign", "batch": 64, "threads": 2},
        "dependent": {"update": "dependent-sign", "batch": 64, "place": "disk"},
    }
    common = {"l2": 0, "epochs": 10, "test": x[:2], "test_labels": y[:2], "measure_partition": True}
    models = train_on(3, {name: (x, y, common | options) for name, options in ways.items()})
    best = drcli.sgd(x, y).training.train_loss
    for name, model in models.items():
        assert model.training.hogwild_samples == 40_000, name
        assert model.training.train_loss < 1.03 * best, name
        assert model.training.test_accuracy == np.mean(model.predict(x[:2]) == y[:2]), name
    intra, inter = models["correlation"].training.correlation
    assert intra > 0.5 > 0 > inter


@pytest.mark.parametrize("workers", [1, 2, 7, 300])
def test_packed_signs_add_up(workers):
    class Twins(World):
        size = 2

        def gather_all(self, message):
            self.bytes_sent += len(message)
            return [message, message]

    world, steps = Twins(), np.random.default_rng(0).integers(-workers, workers + 1, (13, 3))
    assert np.array_equal(Ranks(world).add_signs(steps.astype(float), workers), 2 * steps)
    assert world.bytes_sent == 5 * np.ceil(np.log2(2 * workers + 1))


@pytest.mark.parametrize("update", ["gradient", "sign"])
def test_the_bytes_sent_follow_the_formula_in_the_docs(mpiexec, update):
    x, y = make("plain", "softmax", count=3000, features=1000)
    np.savez("a.npz", X=x.astype(np.float32), y=y)
    options = ("--update", update, "--l2", 0.1, "--threads", 1, "--report", "r.json")
    result = mpiexec(2, "sgd", "a.npz", "--mpi", *options)
    assert result.status == 0 and result.err.count("Trained") == 1
    assert sorted(os.listdir()) == ["a.model.npz", "a.npz", "r.json"]
    report = json.loads(Path("r.json").read_text())
    weights, features, traffic = 3 * 1001, 1000, report["traffic"]
    each = (
        8 * weights * traffic["weight_sums"]
        + 8 * traffic["curvature_numbers"]
        + 2 * -(-weights // 8) * traffic["sign_steps"]
        + 8 * features * 2  # the sums of the two groups, for the report
    )
    assert report["bytes_sent"] == pytest.approx(2 * each + 16 * features, rel=0.03)
    if update == "sign":
        assert traffic["sign_steps"] == np.ceil(report["hogwild_samples"] / (2 * 512))
        assert traffic["weight_sums"] == 0


@pytest.mark.parametrize("options", [(), ("--update", "sign"), ("--partition", "correlation")])
def test_a_nan_on_one_rank_ends_the_job_with_one_line(mpiexec, options):
    x, y = make("plain", "logistic", count=20_000)
    x[17_654, 6] = np.nan
    np.save("x.npy", x)
    np.save("y.npy", y)
    result = mpiexec(2, "sgd", "x.npy", "--labels", "y.npy", "--mpi", *options)
    assert result.status == 2 and result.err.count("\n") == 1
    assert "x.npy" in result.err and "[17654, 6]" in result.err
    assert not os.path.exists("x.model.npz")


@pytest.mark.parametrize("options, message", [({"plain": True}, "--plain"), ({}, "too few")])
def test_refusals(options, message):
    class Many(World):
        size = 500

    with pytest.raises(drcli.InputError, match=message):
        sgd_with_hooks(*make("plain", "logistic"), world=Many(), **options)


@pytest.mark.parametrize("partition", ["random", "correlation"])
def test_mnist_sorted_by_label_reaches_92_percent_on_four_ranks(mpiexec, mnist, partition):
    order = np.argsort(mnist["y_train"], kind="stable")
    for name, values in mnist.items():
        np.save(name, values[order] if name.endswith("train") else values)
    files = ("X_train.npy", "--labels", "y_train.npy", "--test", "X_test.npy")
    options = ("--partition", partition, "--seed", 0, "--report", "r.json")
    result = mpiexec(4, "sgd", *files, "--test-labels", "y_test.npy", "--mpi", *options)
    assert result.status == 0, result.err
    assert json.loads(Path("r.json").read_text())["test_accuracy"] >= 0.92


def test_a_missed_target_writes_the_model_and_fails_once(mpiexec):
    x, y = make("plain", "logistic")
    np.savez("a.npz", X=x, y=y)
    result = mpiexec(2, "sgd", "a.npz", "--mpi", "--target-loss", 1e-3, "-q", "--seed", 0)
    assert result.status == 1 and result.err.count("\n") == 1 and "--target-loss" in result.err
    assert os.path.exists("a.model.npz")


def test_sigterm_on_one_rank_leaves_one_partial_model(mpiexec):
    x, y = make("plain", "logistic")
    np.savez("a.npz", X=x, y=y)
    program = (
        "import os, drcli.__main__ as entry, drcli.training.monitor as m\n"
        "real = m.Monitor.observe\n"
        "def observe(self, problem, *a, **k):\n"
        "    if problem.ranks.rank: os.kill(os.getpid(), 15)\n"
        "    return real(self, problem, *a, **k)\n"
        "m.Monitor.observe = observe\n"
        "entry.main()"
    )
    result = mpiexec(2, "sgd", "a.npz", "--mpi", program=(sys.executable, "-c", program))
    assert result.status == 143 and result.err.count("--init a.model.partial.npz") == 1
    assert sorted(os.listdir()) == ["a.model.partial.npz", "a.npz"]
