"""Thesis, Figure 4.3 and section 4.4: lottery tickets on CIFAR-10, and masks by each method.

Train a small network, take a mask from the result, rewind the kept weights to their first values,
round those, and train again. A weight that was rounded to zero either stays zero or may train.
Needs PyTorch.
"""

from collections import defaultdict
from fractions import Fraction

import common
import numpy as np
import torch
from torch import nn

import drcli
from drcli.networks.layers import choose
from drcli.networks.levels import round_filters
from drcli.networks.tensors import float_shapes, seed_for

BATCH, RATE, KEEP = 100, 3e-3, 0.2
STEPS = ("1", "1/4", "1/16", "1/64")
ROUNDINGS = ("nearest", "stochastic", "dependent")
MASK_KEEPS = (0.2, 0.02)
MASKS = {
    "magnitude": {},
    "magnitude, --keep-units": {"keep_units": True},
    "independent": {"method": "independent"},
    "dependent": {"method": "dependent"},
}


def network():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 4, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(16, 32, 4, stride=4), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def weights_of(model):
    return {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}


def masked(weights, masks):
    return {name: tensor * masks.get(name, True) for name, tensor in weights.items()}


class Trainer:
    def __init__(self, path, epochs):
        x, y, x_test, y_test = common.images(path, 3072)
        self.x, self.x_test = (
            (torch.tensor(pixels).reshape(-1, 32, 32, 3).permute(0, 3, 1, 2) / 64 - 2)
            for pixels in (x, x_test)
        )
        self.y, self.y_test, self.epochs = torch.tensor(y).long(), torch.tensor(y_test), epochs

    def train(self, weights, masks, seed, epochs=None):
        """The test accuracy in percent, and the trained weights."""
        model, order = network(), torch.Generator().manual_seed(seed)
        model.load_state_dict({k: torch.tensor(w) for k, w in masked(weights, masks).items()})
        for name, mask in masks.items():
            model.get_parameter(name).register_hook(torch.tensor(mask).mul)
        optimizer = torch.optim.Adam(model.parameters(), RATE)
        for _ in range(self.epochs if epochs is None else epochs):
            for batch in torch.randperm(len(self.x), generator=order).split(BATCH):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(self.x[batch]), self.y[batch]).backward()
                optimizer.step()
        with torch.no_grad():
            right = model(self.x_test).argmax(1) == self.y_test
        return 100 * right.float().mean().item(), weights_of(model)


def rounded_to(step, weights, method, seed):
    """As `drcli.quantize` with the layout "position", which refuses steps that erase a layer."""
    step, rounded = float(Fraction(step)), dict(weights)
    for name, layer in choose(float_shapes(weights), None, None, None).layers.items():
        settings = {"method": method, "layout": "position", "seed": seed_for(seed, name)}
        in_steps = layer.to_filters(weights[name]).astype(float) / step
        codes = round_filters(in_steps, layer, threads=1, **settings)
        rounded[name] = layer.from_filters(codes * step).astype(np.float32)
    return rounded


def trials(trainer, seed):
    """Each result, under its table, row and column."""
    torch.manual_seed(seed)
    first = weights_of(network())
    accuracy, trained = trainer.train(first, {}, seed)
    yield "Baselines", "not pruned", "Accuracy", accuracy
    masks = drcli.prune(trained, KEEP, masks=True)
    ticket = masked(first, masks)
    signs = ticket | {name: np.sign(ticket[name]) * first[name].std() for name in masks}
    for name, weights in (("ticket, not rounded", ticket), ("ticket, signs only", signs)):
        yield "Baselines", name, "Accuracy", trainer.train(weights, masks, seed)[0]
    for method in ROUNDINGS:
        for step in STEPS:
            rounded = rounded_to(step, ticket, method, seed)
            nonzero = {name: rounded[name] != 0 for name in masks}
            for zeros, trainable in (("stay", nonzero), ("train", masks)):
                accuracy, _ = trainer.train(rounded, trainable, seed)
                yield "Rounded tickets", f"zeros {zeros}, {method}", f"Step {step}", accuracy
    for keep in MASK_KEEPS:
        for name, settings in MASKS.items():
            masks = drcli.prune(trained, keep, masks=True, seed=seed, **settings)
            dead = sum(np.sum(~mask.reshape(len(mask), -1).any(1)) for mask in masks.values())
            place = ("Masks", f"{keep:.0%}, {name}")
            yield *place, "Dead outputs", dead
            yield *place, "Accuracy as pruned", trainer.train(trained, masks, seed, 0)[0]
            yield *place, "One more epoch", trainer.train(trained, masks, seed, 1)[0]
            yield *place, "Rewound", trainer.train(first, masks, seed)[0]


def main():
    parser = common.parser_for(__doc__, seeds=5)
    parser.add_argument("--cifar", help="an npz of X_train, y_train, X_test and y_test")
    parser.add_argument("--epochs", type=int, default=4)
    options = common.parse(parser, "cifar")
    trainer = Trainer(options.cifar, 1 if options.quick else options.epochs)
    tables = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for seed in options.seeds:
        for table, row, column, value in trials(trainer, seed):
            tables[table][row][column].append(value)
    for title, rows in tables.items():
        common.heading(title, "", *next(iter(rows.values())))
        for name, cells in rows.items():
            common.row(name, *(common.spread(values, ".1f") for values in cells.values()))


if __name__ == "__main__":
    main()
