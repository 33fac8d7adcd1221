"""Thesis, Figure 4.1: find the zero vector from noisy gradients that are rounded to signs.

The thesis gives no sizes and no scaling. Here the start is normal in 100 dimensions, step t is
1 / sqrt(t), and the rounded updates scale the gradient as `drcli sgd` does.
"""

import common
import numpy as np

import drcli

DIMENSIONS = 100
UPDATES = ("sign", "stochastic", "dependent")


def distances(update, noise, steps, seed):
    random = np.random.default_rng(seed)
    x, found = random.normal(size=DIMENSIONS), []
    for step in range(1, steps + 1):
        gradient = x + noise * random.normal(size=DIMENSIONS)
        scaled = np.clip(gradient / np.sqrt(np.mean(gradient**2)), -1, 1)
        if update == "sign":
            move = np.sign(gradient)
        else:
            move = drcli.round(scaled, method=update, seed=seed * steps + step, threads=1)
        x = x - move / np.sqrt(step)
        found.append(np.linalg.norm(x))
    return found


def main():
    options = common.parse(common.parser_for(__doc__, seeds=30))
    marks = (3, 10) if options.quick else (10, 100, 1000)
    common.heading("Distance from zero", "Noise", "Update", *(f"Step {mark}" for mark in marks))
    for noise in (0.1, 1.0):
        for update in UPDATES:
            runs = np.array([distances(update, noise, marks[-1], seed) for seed in options.seeds])
            common.row(noise, update, *(common.spread(runs[:, mark - 1], ".3f") for mark in marks))


if __name__ == "__main__":
    main()
