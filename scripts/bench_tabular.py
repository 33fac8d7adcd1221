"""Time whole `drcli sgd` commands on a million-row CSV with categories, beside the fastest peers.

    python scripts/bench_tabular.py [--quick] [--only fixed|lasso] [--adelie PYTHON]

A peer that is not installed is skipped: liblinear-multicore, glum, vowpalwabbit and adelie. adelie
needs NumPy 1, so --adelie names the Python of another environment, which has adelie and polars.
Its cross-validation takes a minute or more.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from benching import paragraph, parser_for, region, table
from scipy import sparse

THREADS = 2
NUMBERS = [f"x{j}" for j in range(10)]
LEVELS = {f"c{j}": count for j, count in enumerate((3, 5, 10, 20, 50, 300, 500, 1000))}
NOT_INSTALLED = 3


def make_table(rows):
    """Correlated numbers and Zipf categories, which decide a class `y` and an amount `t`."""
    rng, columns = np.random.default_rng(0), {}
    number, score = np.zeros(rows), np.zeros(rows)
    for place, name in enumerate(NUMBERS):
        number = rng.standard_normal(rows) + number / 2
        columns[name] = number.round(3)
        score += number * rng.normal(0, 0.3) * (place < 6)
    for name, count in LEVELS.items():
        shares = 1 / np.arange(1, count + 1)
        level = rng.choice(count, rows, p=shares / shares.sum())
        columns[name] = pl.Series([f"v{i}" for i in range(count)]).gather(level)
        score += (rng.normal(0, 0.7, count) * (rng.random(count) < 0.3))[level]
    score -= score.mean()
    columns["y"] = (rng.random(rows) < 1 / (1 + np.exp(-score))).astype("i1")
    columns["t"] = (score + rng.standard_normal(rows)).round(3)
    return pl.DataFrame(columns)


def write_files(folder, rows):
    whole = make_table(rows + rows // 5)
    for part, frame in (("train", whole[:rows]), ("test", whole[rows:])):
        frame.drop("t").write_csv(folder / f"y-{part}.csv")
        frame.drop("y").write_csv(folder / f"t-{part}.csv")
        cells = [pl.format(f"{name}:{{}}", name) for name in NUMBERS]
        cells += [pl.format(f"{name}={{}}", name) for name in LEVELS]
        lines = frame.select(pl.concat_str(2 * pl.col("y") - 1, pl.lit("|"), *cells, separator=" "))
        lines.write_csv(folder / f"{part}.vw", include_header=False)


def read(file):
    """The peers are told the levels, which spares them the search."""
    kinds = {name: pl.Enum([f"v{i}" for i in range(count)]) for name, count in LEVELS.items()}
    frame = pl.read_csv(file, schema_overrides=kinds)
    codes = frame.select(pl.col(list(LEVELS)).to_physical()).to_numpy()
    return frame.select(NUMBERS).to_numpy(), codes, frame[:, -1].to_numpy().astype(float)


def one_hot(numbers, codes):
    firsts = len(NUMBERS) + np.cumsum([0, *LEVELS.values()])
    columns = np.c_[np.tile(np.arange(len(NUMBERS)), (len(codes), 1)), codes + firsts[:-1]]
    values = np.c_[numbers, np.ones(codes.shape)]
    starts = np.arange(0, values.size + 1, values.shape[1])
    parts = values.ravel(), columns.astype("i4").ravel(), starts
    return sparse.csr_matrix(parts, (len(codes), firsts[-1]))


def test_scores(file, coefficients, intercept):
    return one_hot(*read(file)[:2]) @ coefficients + intercept


# Each peer imports its library, and gives a fit to time and the way from its result to test scores.


def liblinear():
    from liblinear.liblinearutil import train

    def fit():
        numbers, codes, y = read("y-train.csv")
        return train(y, one_hot(numbers, codes), f"-s 0 -c 1 -B 1 -q -m {THREADS}")

    return fit, lambda model: test_scores(
        "y-test.csv", *model.get_decfun(model.get_labels().index(1))
    )


def glum():
    import pandas as pd
    import tabmat
    from glum import GeneralizedLinearRegressor

    def fit():
        numbers, codes, y = read("y-train.csv")
        parts = [tabmat.DenseMatrix(numbers)]
        for column, count in zip(codes.T, LEVELS.values(), strict=True):
            parts.append(tabmat.CategoricalMatrix(pd.Categorical.from_codes(column, range(count))))
        model = GeneralizedLinearRegressor(family="binomial", alpha=1 / len(y), l1_ratio=0)
        return model.fit(tabmat.SplitMatrix(parts), y)

    return fit, lambda model: test_scores("y-test.csv", model.coef_, model.intercept_)


def vowpal_wabbit():
    from vowpalwabbit import Workspace

    def run(options):
        Workspace(f"{options} --loss_function logistic --quiet").finish()

    def scores(_):
        run("-d test.vw -i model.vw -t -p scores.txt")
        return np.loadtxt("scores.txt")

    return lambda: run("-d train.vw -f model.vw"), scores


def adelie():
    import adelie as ad

    def fit():
        numbers, codes, y = read("t-train.csv")
        x = ad.matrix.sparse(one_hot(numbers, codes).tocsc(), n_threads=THREADS)
        family = ad.glm.gaussian(y)
        options = {"n_threads": THREADS, "progress_bar": False}
        # The default path ends at a hundredth of the first penalty, far above the best one.
        validated = ad.cv_grpnet(x, family, min_ratio=1e-5, seed=0, **options)
        return validated.fit(x, family, **options)

    return fit, lambda path: test_scores(
        "t-test.csv", path.betas[-1].toarray()[0], path.intercepts[-1]
    )


PEERS = {"LIBLINEAR": liblinear, "glum": glum, "Vowpal Wabbit": vowpal_wabbit, "adelie": adelie}


def test_loss(label, scores):
    y = read(f"{label}-test.csv")[2]
    return np.mean(np.logaddexp(0, (1 - 2 * y) * scores) if label == "y" else (scores - y) ** 2 / 2)


def be_peer(name):
    try:
        fit, scores = PEERS[name]()
    except ImportError:
        sys.exit(NOT_INSTALLED)
    start = time.perf_counter()
    model = fit()
    seconds = time.perf_counter() - start
    print(json.dumps([seconds, test_loss("t" if name == "adelie" else "y", scores(model))]))


def run_peer(name, python, turns):
    """Its best seconds and its test loss, or None if it is not installed."""
    limits = dict.fromkeys(("OMP_NUM_THREADS", "POLARS_MAX_THREADS"), str(THREADS))
    command, found = [python, Path(__file__).resolve(), "--peer", name], []
    while len(found) < turns and sum(seconds for seconds, _ in found) < 8:
        ended = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | limits)
        if ended.returncode == NOT_INSTALLED:
            return None
        ended.check_returncode()
        found.append(json.loads(ended.stdout.splitlines()[-1]))
    return min(found)


def run_drcli(*arguments):
    """Even with -q, a command tells the seed that it drew. All else that it says is shown."""
    command = [sys.executable, "-m", "drcli", *arguments, "--force", "-q"]
    ended = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    sys.stderr.write(re.sub(r"(?m)^seed \d+\n", "", ended.stderr))
    ended.check_returncode()


def run_ours(label, options, turns):
    best = math.inf
    train = ["sgd", f"{label}-train.csv", "--label-column", label, *options, "-o", "model.npz"]
    for _ in range(turns):
        start = time.perf_counter()
        run_drcli(*train, "--threads", str(THREADS))
        best = min(best, time.perf_counter() - start)
    predict = ["predict", "model.npz", f"{label}-test.csv", "-o", "out.npy"]
    run_drcli(*predict, *(["--proba"] if label == "y" else []))
    found = np.load("out.npy")
    return best, test_loss(
        label, np.log(found[:, 1] / found[:, 0]) if label == "y" else found.ravel()
    )


def compare(job, ours, peers):
    """A row for drcli, against the fastest of the peers."""
    present = {name: found for name, found in peers.items() if found}
    if not present:
        return [job, ours[0], f"{ours[1]:.4f}", "None installed", "", "", ""]
    name = min(present, key=present.get)
    seconds, loss = present[name]
    return [job, ours[0], f"{ours[1]:.4f}", name, seconds, f"{loss:.4f}", seconds / ours[0]]


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--only", choices=["fixed", "lasso"])
    parser.add_argument("--adelie", default=sys.executable, help="a Python that has adelie")
    parser.add_argument("--peer", choices=PEERS, help="run this peer alone, in the current folder")
    options = parser.parse_args()
    if options.peer:
        return be_peer(options.peer)
    count, turns = (5000, 1) if options.quick else (1_000_000, 3)
    rows, peers, python = [], {}, os.path.abspath(options.adelie)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_files(Path(folder), count)
        if options.only != "lasso":
            peers = {name: run_peer(name, sys.executable, turns) for name in list(PEERS)[:3]}
            rows.append(
                compare("A fixed penalty", run_ours("y", ["--l2", str(1 / count)], turns), peers)
            )
            rows.append(compare("The default", run_ours("y", [], turns), peers))
        if options.only != "fixed":
            lasso = {"adelie": run_peer("adelie", python, 1)}
            rows.append(
                compare("`--l1 auto`, an amount", run_ours("t", ["--l1", "auto"], turns), lasso)
            )
            peers |= lasso
    with region("tabular"):
        header = ["Job", "drcli, s", "Test loss", "Fastest peer", "Peer, s", "Its test loss"]
        table([*header, "Times faster"], rows)
        times = (
            f"{name} {f'{found[0]:.2f} s' if found else 'not installed'}"
            for name, found in peers.items()
        )
        paragraph(f"{count:,} rows. All peers: {', '.join(times)}.")


if __name__ == "__main__":
    main()
