"""Thesis, section 4.4: what independent and dependent sampling leave of a layer.

All weights are equal, and the budget is one weight for each output.
"""

import common
import numpy as np

import drcli

SIZE = 100


def losses(method, seed):
    def mask(rows):
        return drcli.prune(np.ones((rows, SIZE)), 1 / SIZE, method=method, masks=True, seed=seed)

    square = mask(SIZE)
    return not mask(1).any(), np.sum(~square.any(1)), np.sum(~square.any(0)), square.sum()


def main():
    options = common.parse(common.parser_for(__doc__, seeds=1000))
    columns = (f"1 × {SIZE}: emptied", f"{SIZE} × {SIZE}: dead outputs", "Dead inputs", "Kept")
    common.heading("Layer collapse", "Sampling", *columns)
    for method in ("independent", "dependent"):
        emptied, *counts = zip(*(losses(method, seed) for seed in options.seeds), strict=True)
        common.row(method, f"{np.mean(emptied):.1%}", *(common.spread(c, ".1f") for c in counts))


if __name__ == "__main__":
    main()
