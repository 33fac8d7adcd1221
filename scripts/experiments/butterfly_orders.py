"""Thesis, Table 3.2: the floating edges that each order of butterflies leaves to later stages."""

import common
import numpy as np
import reference

SHAPES = [(32, 32), (32, 256), (32, 2048), (32, 16384), (256, 256), (256, 2048)]
SHAPES += [(256, 16384), (2048, 2048), (2048, 16384)]


def edges_left(shape, seed):
    x = np.random.default_rng(seed).random(shape)
    counts = []
    for pairs in (reference.serial_pairs, reference.round_robin_pairs):
        rounded, stages = reference.round_matrix(x, pairs, seed)
        assert np.isin(rounded, (0, 1)).all()
        assert all(np.abs((rounded - x).sum(axis)).max() < 1 for axis in (0, 1))
        counts.append(stages["butterflies"][1])
    ours = {stage.name: stage.floating_edges for stage in common.stages_of(x, seed)}
    return *counts, stages["cycles"][1], ours.get("butterflies", ours["survey"])


def main():
    parser = common.parser_for(__doc__, seeds=3)
    parser.add_argument("--shapes", type=int, default=8, help="how many of the table's nine")
    options = common.parse(parser)
    columns = ("Serial", "Round robin", "Then no cycles", "drcli")
    common.heading("Floating edges after the butterflies", "Shape", *columns)
    for shape in SHAPES[: 2 if options.quick else options.shapes]:
        counts = zip(*(edges_left(shape, seed) for seed in options.seeds), strict=True)
        common.row("{} × {}".format(*shape), *(common.spread(c, ",.0f") for c in counts))


if __name__ == "__main__":
    main()
