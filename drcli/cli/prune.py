"""`drcli prune`: keep a share of a network's weights."""

from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Annotated, Any

import numpy as np
from typer import Context, Option

from drcli.arrays import Array
from drcli.cli import network, options
from drcli.cli.job import Job
from drcli.errors import InputError
from drcli.formats import registry
from drcli.formats.archive import Change, Part
from drcli.formats.checkpoint.reading import Checkpoint
from drcli.formats.checkpoint.writing import CheckpointOutput
from drcli.formats.output import Output
from drcli.networks.layers import Layer, choose
from drcli.networks.pruning import Pruner
from drcli.resources import enforced_limit
from drcli.table import listed

EXAMPLES = options.examples(
    "drcli prune model.safetensors --keep 0.1 --masks masks.safetensors",
    "drcli prune model.h5 --keep 0.02 --method dependent --keep-units",
)
_MASK_WRITERS = {".safetensors": "safetensors:write_new", ".npz": "npz:write_new"}

Keep = Annotated[
    float, Option("--keep", metavar="FRACTION", help="The share of weights to keep, such as 0.1.")
]
Method = Annotated[
    str,
    Option(
        "--method",
        metavar="M",
        help="magnitude keeps the largest. dependent and independent draw in proportion to "
        "magnitude, the first in exact numbers.",
    ),
]
Budget = Annotated[
    str,
    Option("--budget", metavar="B", help="global: layers compete. layer: each keeps that share."),
]
Rescale = Annotated[
    bool, Option("--rescale", help="Divide each drawn weight by its probability, to keep its mean.")
]
KeepUnits = Annotated[
    bool, Option("--keep-units", help="Leave every output and every input at least one weight.")
]
Masks = Annotated[
    str | None,
    Option(
        "--masks",
        metavar="FILE",
        help="Also write which weights are kept, as safetensors or npz.",
        rich_help_panel=options.OUTPUT_PANEL,
    ),
]


def command(
    context: Context,
    model: network.Model,
    keep: Keep,
    method: Method = "magnitude",
    budget: Budget = "global",
    rescale: Rescale = False,
    keep_units: KeepUnits = False,
    include: network.Include = None,
    exclude: network.Exclude = None,
    output_axis: network.OutputAxis = None,
    output: network.OutputPath = None,
    masks: Masks = None,
    force: options.Force = False,
    seed: options.Seed = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Keep a share of a network's weights, and zero the rest.

    The result loads wherever MODEL did. Biases, norms and embeddings are left alone.
    Without -o, a.safetensors gives a.pruned.safetensors.
    """
    pruner = Pruner(keep, method, budget, rescale, keep_units)
    location = network.locate(model)
    destination = CheckpointOutput(location, output, "pruned", force)
    mask_file = None if masks is None else Output(masks, force=force, inputs=[location])
    if mask_file and mask_file.suffix not in _MASK_WRITERS:
        raise InputError(f"--masks {masks}: end the name in .safetensors or .npz")
    if mask_file and destination.file and mask_file.clashes_with(destination.file):
        raise InputError(f"--masks {masks} is also the output; give it another name")
    outputs = [file for file in (destination.file, mask_file) if file]
    job = Job.of("prune", context.params, [location], outputs, random=method != "magnitude")
    net = network.Network(job, location, destination)
    checkpoint, axes = net.file, network.parse_axes(output_axis)
    if not isinstance(checkpoint, Checkpoint):
        raise InputError(f"{net.name} is ONNX; prune the checkpoint, and export it again")
    with net.errors_located():
        choice = choose(checkpoint.float_shapes, include, exclude, axes)
    mask_bytes = sum(layer.size // 8 for layer in choice.layers.values()) if mask_file else 0
    net.work_on(
        choice,
        lambda layer: checkpoint.read(layer.name),
        lambda layer: pruner.peak_bytes(layer, checkpoint.itemsize(layer.name)) + mask_bytes,
    )
    passes = 2 if (method, budget) == ("magnitude", "global") else 1
    with enforced_limit():
        with net.phase("compute", "Weighing", passes):
            shares = pruner.shares(net.layers, net.read, job.seed)
        run = _Pruning(net, checkpoint, pruner, shares, mask_file)
        run.write()
    run.finish()


@dataclass
class _Pruning:
    net: network.Network
    checkpoint: Checkpoint
    pruner: Pruner
    shares: dict[str, int]
    mask_file: Output | None
    found: dict[str, Any] = field(default_factory=dict)  # for the report, by layer
    mask_bits: dict[str, Array] = field(default_factory=dict)

    def write(self) -> None:
        def changes(make: Any, dtype: np.dtype[Any] | None) -> dict[str, Change]:
            return {
                name: Change([Part(name, layer.shape, dtype)], partial(make, layer))
                for name, layer in self.net.layers.items()
            }

        with self.net.phase("write", "Pruning"):
            self.net.destination.write(self.checkpoint, changes(self._prune, None))
        if self.mask_file:
            write_masks = registry.load(_MASK_WRITERS[self.mask_file.suffix])
            title = f"Writing {self.mask_file.name}"
            with self.net.job.phase("write", title), self.mask_file.open(seekable=True) as stream:
                write_masks(changes(self._mask, np.dtype(bool)), stream)

    def _prune(self, layer: Layer) -> list[Array]:
        tensor, job = self.net.read(layer), self.net.job
        with job.stopwatch.phase("compute"):
            pruned = self.pruner.apply(
                layer, tensor, self.shares[layer.name], job.seed, job.threads
            )
        if self.mask_file:
            self.mask_bits[layer.name] = np.packbits(pruned.mask)
        self.found[layer.name] = {
            "kept": int(np.count_nonzero(pruned.mask)),
            "dead_outputs": pruned.dead_outputs,
            "dead_inputs": pruned.dead_inputs,
        }
        return [pruned.values]

    def _mask(self, layer: Layer) -> list[Array]:
        bits = np.unpackbits(self.mask_bits[layer.name], count=layer.size)
        return [bits.view(bool).reshape(layer.shape)]

    def finish(self) -> None:
        keys, size = ("kept", "dead_outputs", "dead_inputs"), self.net.weight_count
        totals = {key: sum(tensor[key] for tensor in self.found.values()) for key in keys}
        kept, outputs, inputs = totals.values()
        emptied = [name for name, tensor in self.found.items() if not tensor["kept"]]
        cure = "" if self.pruner.keep_units else " (--keep-units prevents it)"
        self.net.finish(
            f"Pruned {self.net.name} ({self.pruner.method}, {self.pruner.budget} budget)",
            [
                ("kept", f"{kept:,} ({100 * kept / size:.4g}%)"),
                ("dead units", f"{outputs:,} outputs and {inputs:,} inputs have no weight left"),
                ("emptied", listed(emptied) + cure if emptied else ""),
                ("masks", self.mask_file.name if self.mask_file else ""),
            ],
            {**asdict(self.pruner), "weights": size, **totals},
            self.found,
        )
