"""Time samples beside NumPy and SciPy, and compare their quality with the standard methods'."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from benching import paragraph, parser_for, race, region, show, table
from sample_peers import balance_error, cube, local_pivotal, voronoi_balance
from scipy.spatial import KDTree

import drcli
from drcli.arrays import Array

WIDTHS = (5, 20, 50)

Row = list[str | float]


def draws_of(weights: Array, count: int, draws: int, **design: Array) -> tuple[Array, Array]:
    return drcli.sample(weights, count, **design, draws=draws, seed=1, return_probabilities=True)


def speed(quick: bool) -> None:
    header = ["Job", "Peer", "drcli, 1 thread, ms", "2 threads, ms", "Peer, ms", "2 threads / peer"]
    with region("sample-speed"):
        table(header, _races(1000 if quick else 1_000_000, quick))


def _races(units: int, quick: bool) -> Iterator[Row]:
    rng = np.random.default_rng(0)

    def row(job: str, who: str, ours: partial[Array], peer: partial[object]) -> Row:
        one, two, theirs = race(
            partial(ours, threads=1), partial(ours, threads=2), peer, quick=quick
        )
        return [job, who, 1e3 * one, 1e3 * two, 1e3 * theirs, two / theirs]

    many, few = 10 * units, units // 1000
    for name, weights in (("uniform", rng.random(many)), ("heavy-tailed", rng.pareto(1, many))):
        weights /= weights.sum()
        choice = partial(rng.choice, many, few, replace=False, p=weights)
        job = f"{few:,} of {many:,} {name} weights"
        yield row(job, "NumPy's `choice`", partial(drcli.sample, weights, few), choice)
    tenth = partial(drcli.sample, rng.lognormal(0, 0.5, units), units // 10)
    job = f"{units // 10:,} of {units:,}"
    for width in WIDTHS:
        numbers = rng.lognormal(0, 0.5, (units, width))
        ours, covariance = partial(tenth, balance=numbers), partial(np.cov, numbers, rowvar=False)
        yield row(f"{job}, balanced on {width} columns", "`np.cov` of them", ours, covariance)
    points = rng.random((units, 2))
    ours, build = partial(tenth, spread=points), partial(KDTree, points)
    yield row(f"{job}, spread in 2 dimensions", "Building SciPy's `KDTree`", ours, build)
    square = rng.random((round(units**0.5),) * 2)
    ours, rounding = (
        partial(drcli.sample, square, per_row=3),
        partial(drcli.round, square, threads=2),
    )
    yield row(f"3 in each row of {len(square)} × {len(square)}", "`drcli.round`", ours, rounding)


def balance(quick: bool) -> None:
    units, count, draws = (200, 60, 2) if quick else (5000, 500, 20)
    rng, rows = np.random.default_rng(1), list[Row]()
    for width in WIDTHS:
        weights, numbers = rng.lognormal(0, 0.5, units), rng.lognormal(0, 0.5, (units, width))
        plain, chances = draws_of(weights, count, 20 * draws)
        balanced = draws_of(weights, count, 20 * draws, balance=numbers)[0]
        theirs = np.array([cube(chances, numbers, rng) for _ in range(draws)])
        errors = [balance_error(drawn, chances, numbers) for drawn in (plain, theirs, balanced)]
        ratios = rng.normal(size=(units, 500)) / chances[:, None]
        variances = [(((drawn - chances) @ ratios) ** 2).mean() for drawn in (balanced, plain)]
        rows.append([str(width), *errors, errors[2] / errors[1], variances[0] / variances[1]])
    with region("sample-balance"):
        paragraph(
            f"{count:,} of {units:,} units, with log-normal weights and columns. An error is the "
            "root mean square over the whitened columns and the draws, in standard deviations of "
            "what one unit adds to an estimate. The last column is for 500 unrelated outcomes."
        )
        methods = ["Error without balance", "Cube method", "drcli", "drcli / cube"]
        table(["Columns", *methods, "Variance of others / without balance"], rows)
        paragraph(
            "Balance ties unusual units to each other. With 60 of 600 units and 5 columns, the "
            f"outcome that suffers most has {show(_worst_variance(quick))} times the variance of "
            "independent draws. It is found in one half of the draws, and measured in the other."
        )


def _worst_variance(quick: bool) -> float:
    numbers = np.random.default_rng(0).lognormal(0, 0.5, (600, 5))
    drawn, chances = draws_of(np.ones(600), 60, 20 if quick else 60_000, balance=numbers)
    first, second = np.split((drawn - chances) / np.sqrt(chances * (1 - chances)), 2)
    worst = np.linalg.eigh(first.T @ first).eigenvectors[:, -1]
    return float(((second @ worst) ** 2).mean())


def spread(quick: bool) -> None:
    side, draws = (15, 2) if quick else (50, 100)
    rng, units, rows = np.random.default_rng(2), side * side, list[Row]()
    square, equal = rng.random((units, 2)), np.ones(units)
    clusters = rng.random((20, 2))[rng.integers(20, size=units)] + rng.normal(0, 0.03, (units, 2))
    for name, points, weights, share in (
        ("Uniform, 2% drawn", square, equal, 0.02),
        ("Uniform, 10% drawn", square, equal, 0.1),
        ("Uniform, 10% by unequal weights", square, rng.lognormal(0, 0.5, units), 0.1),
        ("20 clusters, 5% drawn", clusters, equal, 0.05),
        ("A grid, 5% drawn", np.indices((side, side), float).reshape(2, -1).T, equal, 0.05),
    ):
        count, others = round(share * units), rng.normal(size=(units, 5))
        plain, chances = draws_of(weights, count, draws)
        theirs = np.array([local_pivotal(chances, points, rng) for _ in range(draws)])
        ours = draws_of(weights, count, draws, spread=points)[0]
        both = draws_of(weights, count, draws, spread=points, balance=others)[0]
        samples = (plain, theirs, ours, both)
        rows.append([name, *(voronoi_balance(drawn, chances, points) for drawn in samples)])
    with region("sample-spread"):
        paragraph(f"Voronoi balance among {units:,} points, over {draws} draws. Less is better.")
        table(["Points", "Not spread", "Local pivotal", "drcli", "Balanced on 5 columns too"], rows)


def coverage(quick: bool) -> None:
    rng, (units, count), draws = np.random.default_rng(3), (2000, 200), 20 if quick else 10_000
    sizes = np.sort(rng.lognormal(0, 0.6, units))
    outcome, shares = sizes * (1 + sizes + rng.normal(0, 0.3, units)), []
    for order in (rng.permutation(units), np.arange(units)):
        drawn, chances = draws_of(sizes[order], count, draws)
        picked = np.nonzero(drawn)[1].reshape(draws, count)
        ratios, weights = (outcome[order] / chances)[picked], 1 - chances[picked]
        centred = ratios - np.average(ratios, 1, weights, keepdims=True)
        errors = np.sqrt((weights * centred**2).sum(1) * count / (count - 1))
        shares.append(show(100 * np.mean(np.abs(ratios.sum(1) - outcome.sum()) < 1.96 * errors)))
    with region("sample-coverage"):
        paragraph(
            f"In {draws:,} draws of {count} from {units:,} units with log-normal weights, its 95% "
            f"intervals covered the true total {shares[0]}% of the time, and {shares[1]}% with the "
            "file sorted by weight."
        )


def main() -> None:
    sections = {own.__name__: own for own in (speed, balance, spread, coverage)}
    parser = parser_for(__doc__)
    parser.add_argument("--only", choices=sections)
    options = parser.parse_args()
    for name in [options.only] if options.only else sections:
        sections[name](options.quick)


if __name__ == "__main__":
    main()
