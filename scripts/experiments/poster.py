"""The poster's Figures 1 to 3 and Tables 1 and 2, by its own algorithm and with our defaults.

Without --times it measures losses and accuracies, for which more threads than cores are fine.
With it, it measures only times: Figure 2, and the partitions on clustered sparse data.
"""

import itertools
import sys
from pathlib import Path

import common
import numpy as np

import drcli
from drcli.table import counted
from drcli.training.groups import correlation

sys.path.append(str(Path(__file__).resolve().parents[1]))
from bench_sgd import words

THREADS = (1, 2, 4, 8)
TRAINERS = {"--plain": {"plain": True}, "default": {}}
PARTITIONS = ("random", "correlation")
GOAL = 1e-20  # of the first loss


def by_threads(title, cell, threads=THREADS):
    """`cell` takes the settings of one trainer, partition and number of threads."""
    common.heading(title, "Trainer", "Partition", *(counted(n, "thread") for n in threads))
    for trainer, partition in itertools.product(TRAINERS, PARTITIONS):
        settings = TRAINERS[trainer] | {"partition": partition}
        common.row(trainer, partition, *(cell(settings | {"threads": n}) for n in threads))


def simulation(options, seed, settings):
    """Train on y = Xw until the goal, and return how that went."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(200, 8) if options.quick else (5000, 200))
    y = x @ random.normal(size=x.shape[1])
    goal = GOAL * np.mean(y**2) / 2
    training = drcli.sgd(x, y, intercept=False, target_loss=goal, seed=seed, **settings).training
    assert training.train_loss <= goal
    return training


def figure_1(options):
    def thousands(settings):
        runs = (simulation(options, seed, settings) for seed in options.seeds)
        return common.spread([run.history[-1].samples / 1000 for run in runs], ".1f")

    by_threads("Figure 1: thousands of samples to 1e-20 of the first loss", thousands)


def figure_2(options):
    def milliseconds(settings):
        runs = (simulation(options, seed, settings) for seed in options.seeds)
        return common.spread([1000 * run.compute_seconds for run in runs], ".1f")

    by_threads("Figure 2: milliseconds to 1e-20 of the first loss", milliseconds)


def table_1(options, x):
    common.heading("Table 1: mean inner product, within / between", "Method", *THREADS[1:])
    for method in ("random", "greedy", "lloyd"):
        cells = []
        for parts in THREADS[1:]:
            seeds = [0] if method == "greedy" else options.seeds
            found = [
                correlation(x, drcli.partition(x, parts, method=method, seed=s)) for s in seeds
            ]
            cells.append(
                " / ".join(common.spread(side, ".2f") for side in zip(*found, strict=True))
            )
        common.row(method, *cells)


def mnist(options):
    x, y, x_test, y_test = common.images(options.mnist, 16)
    x, x_test = (pixels / np.float32(255) for pixels in (x, x_test))
    table_1(options, x[:5000])

    def fits(settings, epochs):
        data = {"test": x_test, "test_labels": y_test, "epochs": epochs, "l2": 0}
        return [drcli.sgd(x, y, seed=seed, **data, **settings).training for seed in options.seeds]

    def loss(settings):
        return common.spread([run.train_loss for run in fits(settings, 1)], ".3f")

    def accuracy(settings):
        runs = fits(settings, 3 if settings.get("plain") else None)
        return common.spread([100 * run.test_accuracy for run in runs], ".1f")

    by_threads("Figure 3: training loss after one epoch", loss)
    by_threads("Table 2: test accuracy (--plain: after three epochs)", accuracy)


def clustered(options):
    """Each topic has words of its own, so workers on different topics share no weight."""
    x, y = words(*((2000, 400) if options.quick else (200_000, 400_000)), topics=8)

    def runs(settings):
        seeds = options.seeds
        return [drcli.sgd(x, y, l2=0, epochs=2, seed=seed, **settings).training for seed in seeds]

    def loss(settings):
        return common.spread([run.train_loss for run in runs(settings)], ".4f")

    def milliseconds(settings):
        found = [(run.compute_seconds, run.partition_seconds) for run in runs(settings)]
        total, split = 1000 * np.transpose(found)
        return f"{common.spread(total - split, '.0f')} + {split.mean():.0f}"

    if options.times:
        title = "Clustered sparse data: milliseconds for two epochs + the partition"
        by_threads(title, milliseconds, THREADS[:2])
    else:
        by_threads("Clustered sparse data: training loss after two epochs", loss)


def main():
    parser = common.parser_for(__doc__, seeds=5)
    parser.add_argument("--mnist", help="an npz of X_train, y_train, X_test and y_test")
    parser.add_argument("--times", action="store_true", help="on an otherwise idle machine")
    options = common.parse(parser, *([] if parser.parse_args().times else ["mnist"]))
    for experiment in (figure_2, clustered) if options.times else (figure_1, mnist, clustered):
        experiment(options)


if __name__ == "__main__":
    main()
