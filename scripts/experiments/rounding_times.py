"""Thesis, Table 3.3 and Figures 3.6 and 3.7: the original, the thesis's and our time to round.

In the figures, a method drops out once a size has taken it longer than --patience.
"""

import math
from functools import partial

import common
import numpy as np
import reference

import drcli

STAGES = ("butterflies", "cycles", "forest")
METHODS = {
    "Original": partial(drcli.round, method="gandhi"),
    "Reference, serial": partial(reference.round_matrix, pairs=reference.serial_pairs),
    "Reference, round robin": partial(reference.round_matrix, pairs=reference.round_robin_pairs),
    "drcli": drcli.round,
}


def stage_seconds(method, x, seed):
    if method == "drcli":
        return {stage.name: stage.seconds for stage in common.stages_of(x, seed)}
    result = METHODS[method](x, seed=seed)
    return {} if method == "Original" else {name: found[0] for name, found in result[1].items()}


def by_stage(shape, seeds, original):
    title = "Table 3.3: seconds by stage at {} × {}".format(*shape)
    common.heading(title, "Method", *map(str.title, STAGES), "Total")
    for method in list(METHODS)[0 if original else 1 :]:
        runs = []
        for seed in seeds[:1] if method == "Original" else seeds:
            x = np.random.default_rng(seed).random(shape)
            runs.append(common.timed(stage_seconds, method, x, seed))
        stages = ([found[name] for found, _ in runs if name in found] for name in STAGES)
        cells = (common.spread(seconds) if seconds else "" for seconds in stages)
        common.row(method, *cells, common.spread([seconds for _, seconds in runs]))


def by_size(title, shapes, seeds, patience):
    common.heading(title, "Shape", *METHODS)
    slowest = dict.fromkeys(METHODS, 0.0)
    for shape in shapes:
        x, cells = np.random.default_rng(0).random(shape), []
        for method, function in METHODS.items():
            if slowest[method] > patience:
                cells.append("")
                continue
            times = [common.timed(function, x, seed=seed)[1] for seed in seeds]
            slowest[method] = min(times)
            cells.append(common.spread(times))
        common.row("{} × {}".format(*shape), *cells)


def main():
    parser = common.parser_for(__doc__, seeds=2)
    parser.add_argument("--patience", type=float, default=0.5, help="in seconds")
    parser.add_argument("--largest", type=int, default=4096, help="the most rows")
    parser.add_argument("--original", action="store_true", help="in the table too; takes minutes")
    options = common.parse(parser)
    largest, width = (32, 64) if options.quick else (options.largest, 16384)
    sides = [2**power for power in range(3, int(math.log2(largest)) + 1)]
    drcli.round(np.ones((2, 2)), method="gandhi")  # imports are not timed
    by_stage((8, 64) if options.quick else (128, 8192), options.seeds, options.original)
    settings = (options.seeds, options.patience)
    by_size("Figure 3.6: seconds for squares", [(n, n) for n in sides], *settings)
    by_size(f"Figure 3.7: seconds for {width} columns", [(n, width) for n in sides], *settings)


if __name__ == "__main__":
    main()
