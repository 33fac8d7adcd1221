"""Time drcli.sgd beside its fastest peers, each run to the same quality.

    python scripts/bench_sgd.py [--data FOLDER] [--fashion FOLDER] [--quick] [--only WORD]

--data holds mnist.npz, cifar10_part.npz and imdb_tfidf.npz, and --fashion the Fashion-MNIST IDX
files; cases without their data are skipped. drcli has default settings, starts from the raw data
and counts its preprocessing. The peers get converted data and tuned settings. Scoring is not timed.
A peer whose search for its best settings passes a time limit is named under the table.
"""

import os

# A BLAS thread that spins after a peer's call would take a core from the next run.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import json
import math
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from benching import headline, paragraph, parser_for, region, table
from scipy import sparse
from scipy.sparse.linalg import lsqr
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier

import drcli
from drcli.formats import reading
from drcli.formats.source import Location

IMAGE_KEYS = ("X_train", "y_train", "X_test", "y_test")
PEER_SECONDS = 10
FRESH_CASES = ("Least squares", "MNIST", "IMDB")
LARGE_ENTRIES = 10**7  # of a sparse matrix, which then gets fewer runs


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def first_to_reach(fit, is_good, efforts, repeats):
    """Yield times of the least effort that is good enough."""
    for effort in efforts:
        seconds, fitted = timed(fit, effort)
        if is_good(fitted):
            yield seconds
            yield from (timed(fit, effort)[0] for _ in range(repeats - 1))
            return


def least_within(limit, values):
    """The least that a generator yields in `limit` seconds. A process can be ended at any time."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: list(map(writer.send, values))
    )
    child.start()
    child.join(limit)
    child.kill()
    child.join()
    found = [math.inf]
    while reader.poll():
        found.append(reader.recv())
    return min(found)


def in_fresh_processes(x, y, options, turns):
    """The median `compute` that the command reports, which includes all that is done only once."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/y.npy", y)
        data = "x.npz" if sparse.issparse(x) else "x.npy"
        if sparse.issparse(x):
            sparse.save_npz(f"{folder}/{data}", x, compressed=False)
        else:
            np.save(f"{folder}/{data}", x)
        command = [sys.executable, "-m", "drcli", "sgd", data, "--labels", "y.npy", "--force", "-q"]
        for name, value in options.items():
            if isinstance(value, np.ndarray):
                np.save(f"{folder}/{name}.npy", value)
                value = f"{name}.npy"
            flag = name.replace("_", "-")
            command += [f"--no-{flag}"] if value is False else [f"--{flag}", str(value)]
        seconds = []
        for seed in range(turns):
            more = ["--threads", "2", "--seed", str(seed), "--report", "r.json"]
            subprocess.run([*command, *more], cwd=folder)
            report = json.loads(Path(folder, "r.json").read_text())
            reached = report["outcome"] == "target"
            seconds.append(report["seconds"]["compute"] if reached else math.inf)
        return statistics.median(seconds)


def centred(x, test):
    scale = np.float32(1 / 255 if x.dtype == np.uint8 else 1)
    centre = x[:2000].mean(axis=0, dtype=np.float32)
    return (x - centre) * scale, (test - centre) * scale


def numpy_trainer(x, y, test, test_labels, accuracy, seed, rate, batch=64, epochs=8):
    """Softmax on centred float32 rows in minibatches, with a polynomially weighted average."""
    weights = np.zeros((x.shape[1] + 1, y.max() + 1), np.float32)
    average, coef, intercept = weights.copy(), weights[:-1], weights[-1]
    rng, places, step, seconds = np.random.default_rng(seed), np.arange(batch), 0, 0.0
    for _ in range(epochs):
        batches = rng.permutation(len(y))[len(y) % batch :].reshape(-1, batch)
        for stretch in np.array_split(batches, 10):
            start = time.perf_counter()
            for chosen in stretch:
                rows = x.take(chosen, axis=0)
                slopes = rows @ coef + intercept
                slopes -= slopes.max(axis=1, keepdims=True)
                np.exp(slopes, out=slopes)
                slopes /= slopes.sum(axis=1, keepdims=True)
                slopes[places, y[chosen]] -= 1
                slopes *= np.float32(rate / batch)
                coef -= rows.T @ slopes
                intercept -= slopes.sum(axis=0)
                average += np.float32(4 / (step + 4)) * (weights - average)
                step += 1
            seconds += time.perf_counter() - start
            predicted = (test @ average[:-1] + average[-1]).argmax(axis=1)
            if np.mean(predicted == test_labels) >= accuracy:
                return seconds
    return math.inf


class Bench:
    def __init__(self, quick):
        self.quick = quick
        self.limit = 1 if quick else PEER_SECONDS
        self.rows, self.notes = [], []
        self.seeds = range(1 if quick else 7)

    def runs(self, x, y, **options):
        seeds = self.seeds[:3] if sparse.issparse(x) and x.nnz > LARGE_ENTRIES else self.seeds
        return [drcli.sgd(x, y, seed=seed, **options).training for seed in seeds]

    def race(self, attempts, is_good):
        """Each peer's best time. `attempts` has its way to fit, and the efforts to try."""
        repeats = 1 if self.quick else 3
        return {
            peer: least_within(self.limit, first_to_reach(fit, is_good, efforts, repeats))
            for peer, (fit, efforts) in attempts.items()
        }

    def compare(self, case, peers, x, y, *, goal, **options):
        peer = min(peers, key=peers.get)
        peer_seconds = peers[peer]
        if missed := [name for name, seconds in peers.items() if seconds == math.inf]:
            self.notes.append(f"{case}: not reached in {self.limit} s by {', '.join(missed)}.")
        if peer_seconds == math.inf:
            peer = "None in time"

        def to_goal(threads):
            runs = self.runs(x, y, threads=threads, **goal, **options)
            return statistics.median(
                run.compute_seconds if run.outcome == "target" else math.inf for run in runs
            )

        one, two = to_goal(1), to_goal(2)
        whole = statistics.median(
            drcli.sgd(x, y, seed=seed, threads=2, **options).training.compute_seconds
            for seed in self.seeds[:3]
        )
        times = (1e3 * seconds for seconds in (peer_seconds, one, two))
        self.rows.append([case, peer, *times, peer_seconds / two, 1e3 * whole])
        if case.startswith(FRESH_CASES):
            fresh = in_fresh_processes(x, y, goal | options, len(self.seeds))
            self.notes.append(
                f"{case}, as a command in a fresh process: {1e3 * fresh:.1f} ms of `compute`, "
                f"and the peer takes {peer_seconds / fresh:.2g} times as long."
            )

    def ratios(self, *cases):
        return [row[-2] for row in self.rows if row[0].startswith(cases)]

    def least_squares(self):
        rng = np.random.default_rng(0)
        x = rng.standard_normal((5000, 200))
        y = x @ rng.standard_normal(200)
        limit = 1e-20 * np.mean(y**2) / 2
        times = first_to_reach(
            lambda iterations: lsqr(x, y, atol=0, btol=0, iter_lim=iterations)[0],
            lambda w: np.mean((x @ w - y) ** 2) / 2 <= limit,
            range(1, 100),
            len(self.seeds),
        )
        peers = {"lsqr": min(times)}
        self.compare("Least squares to 1e-20", peers, x, y, goal={"target_loss": limit})

    def classes(self, name, data, accuracy, rates):
        (x, test), y = centred(data[0], data[2]), data[1]

        def stochastic(epochs):
            settings = {"max_iter": epochs, "tol": None, "average": True, "random_state": 0}
            return SGDClassifier("log_loss", learning_rate="constant", eta0=0.01, **settings).fit(
                x, y
            )

        def liblinear(tol):
            return OneVsRestClassifier(LogisticRegression(solver="liblinear", tol=tol)).fit(x, y)

        attempts = {
            "scikit-learn SGD": (stochastic, (1, 2, 4)),
            "LIBLINEAR": (liblinear, (0.1, 0.01, 1e-3)),
            "scikit-learn L-BFGS": (
                lambda n: LogisticRegression(max_iter=n).fit(x, y),
                (1, 2, 3, 5, 8, 12, 20, 35, 60),
            ),
        }
        peers = self.race(attempts, lambda fitted: fitted.score(test, data[3]) >= accuracy)
        peers["NumPy"] = min(
            statistics.median(
                numpy_trainer(x, y, test, data[3], accuracy, seed, rate) for seed in self.seeds
            )
            for rate in rates
        )
        options = {"loss": "softmax", "test": data[2], "test_labels": data[3]}
        goal = {"target_accuracy": accuracy}
        self.compare(f"{name} to {accuracy:.1%}", peers, *data[:2], goal=goal, **options)

    def logistic(self, name, x, y):
        """C = 1 and no intercept, to within 1% of the optimum."""
        l2, sides = 1 / len(y), 2.0 * y - 1
        options = {"l2": l2, "intercept": False}

        def objective(coef):
            w = coef[0].astype(np.float64)
            return np.logaddexp(0, -sides * (x @ w.astype(x.dtype))).mean() + l2 / 2 * (w @ w)

        def stochastic(epochs):
            settings = {"alpha": l2, "max_iter": epochs, "tol": None, "random_state": 0}
            return SGDClassifier("log_loss", fit_intercept=False, **settings).fit(x, y)

        def solved(solver, **settings):
            return LogisticRegression(solver=solver, fit_intercept=False, **settings).fit(x, y)

        def optima():
            yield objective(solved("lbfgs", tol=1e-8, max_iter=1000).coef_)

        optimum = least_within(PEER_SECONDS, optima())
        if optimum == math.inf:
            optimum = objective(drcli.sgd(x, y, target_loss=0, epochs=40, **options).coef)
            self.notes.append(f"{name}: the optimum is that of a long run of drcli.")
        limit = 1.01 * optimum
        attempts = {
            "scikit-learn SGD": (stochastic, (1, 2, 3, 4, 6, 8)),
            "LIBLINEAR": (lambda tol: solved("liblinear", tol=tol), (0.3, 0.1, 0.03, 0.01, 1e-3)),
            "scikit-learn L-BFGS": (lambda n: solved("lbfgs", max_iter=n), (2, 3, 5, 8, 12, 20)),
        }
        peers = self.race(attempts, lambda fitted: objective(fitted.coef_) <= limit)
        self.compare(f"{name} within 1%", peers, x, y, goal={"target_loss": limit}, **options)

    def scaling(self, x, y):
        one, two = (
            min(run.compute_seconds for run in self.runs(x, y, threads=threads, l2=0, epochs=5))
            for threads in (1, 2)
        )
        split = min(timed(drcli.partition, x, 8, seed=seed, threads=2)[0] for seed in self.seeds)
        self.notes.append(
            f"On MNIST, two threads handle {one / two:.2f} times the samples a second of one, and "
            f"the partition into 8 groups takes as long as {5 * split / two:.1f} epochs."
        )

    def partitions(self, x, y):
        note = "Four epochs of sparse rows with clustered features, on two threads."
        for partition in ("random", "correlation"):
            runs = self.runs(x, y, threads=2, epochs=4, l2=1 / len(y), partition=partition)
            steps = min(run.compute_seconds - run.partition_seconds for run in runs)
            split = min(run.partition_seconds for run in runs)
            note += (
                f" `{partition}`: steps {1e3 * steps:.1f} ms, partition {1e3 * split:.1f} ms, "
                f"loss {runs[0].train_loss:.4f}."
            )
        self.notes.append(note)


def noisy_labels(x, rng):
    scores = x @ rng.standard_normal(x.shape[1]).astype(np.float32)
    return (2 * scores / scores.std() + rng.logistic(size=len(scores)) > 0).astype(np.uint8)


def tall(count):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((count, 20), np.float32)
    return x, noisy_labels(x, rng)


def words(count, features, topics=1, length=50):
    """Unit rows of words with Zipf's frequencies; each topic has a vocabulary of its own."""
    rng, vocabulary = np.random.default_rng(0), features // topics
    columns = (vocabulary ** rng.random((count, length))).astype(np.int32) - 1
    columns += rng.integers(topics, size=(count, 1), dtype=np.int32) * vocabulary
    values = np.full(columns.size, length**-0.5, np.float32)
    starts = np.arange(0, columns.size + 1, length, dtype=np.int32)
    x = sparse.csr_array((values, columns.ravel(), starts), (count, features))
    x.sum_duplicates()
    return x, noisy_labels(x, rng)


def hundred_classes(count):
    rng = np.random.default_rng(0)
    y = rng.integers(100, size=count * 6 // 5)
    x = (0.22 * rng.standard_normal((100, 256)))[y] + rng.standard_normal((len(y), 256))
    return x[:count].astype(np.float32), y[:count], x[count:].astype(np.float32), y[count:]


def images(file):
    with np.load(file) as archive:
        return [archive[key] for key in IMAGE_KEYS]


def fashion(folder):
    names = (f"{s}-{kind}" for s in ("train", "t10k") for kind in ("images-idx3", "labels-idx1"))
    return [reading.read(Location(f"{folder}/{name}-ubyte.gz")).tensors[0].values for name in names]


def reviews(file):
    with np.load(file) as archive:
        parts = tuple(archive[f"train_{part}"] for part in ("data", "indices", "indptr"))
        return sparse.csr_array(parts, tuple(archive["train_shape"])), archive["y_train"]


def cases(bench, data, fashion_folder):
    size = 0.01 if bench.quick else 1
    yield "least squares", bench.least_squares
    if data:
        yield "mnist", lambda: bench.classes("MNIST", images(data / "mnist.npz"), 0.92, [2])
        yield "imdb", lambda: bench.logistic("IMDB", *reviews(data / "imdb_tfidf.npz"))
        cifar = data / "cifar10_part.npz"
        yield "cifar", lambda: bench.classes("CIFAR-10", images(cifar), 0.36, [0.03, 0.1, 0.3])
    if fashion_folder:
        yield (
            "fashion",
            lambda: bench.classes("Fashion", fashion(fashion_folder), 0.84, [0.5, 1, 2]),
        )
    many = int(50_000 * size**0.5)
    aim = 0.5 if bench.quick else 0.74
    yield "classes", lambda: bench.classes("100 classes", hundred_classes(many), aim, [0.3, 1])
    yield "tall", lambda: bench.logistic("20 features", *tall(int(1e7 * size)))
    yield (
        "wide",
        lambda: bench.logistic("Sparse and wide", *words(int(4e5 * size), int(1e6 * size))),
    )
    if data:
        yield "mnist scaling", lambda: bench.scaling(*images(data / "mnist.npz")[:2])
    yield "partitions", lambda: bench.partitions(*words(int(2e5 * size), 40_000, topics=2))


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--only", default="", help="the cases whose name holds this word")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")  # peers are stopped early on purpose
    bench = Bench(options.quick)
    for name, run in cases(bench, options.data, options.fashion):
        if options.only in name:
            run()
    header = ["Job", "Fastest peer", "Peer", "1 thread", "2 threads", "Times faster", "No target"]
    with region("sgd"):
        table(header, bench.rows)
        for note in bench.notes:
            paragraph(note)
    if options.data:
        headline("headline-mnist", *bench.ratios("MNIST"))
        headline("headline-convex", *bench.ratios("Least squares", "IMDB"))


if __name__ == "__main__":
    main()
