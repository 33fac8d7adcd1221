"""`drcli quantize`: round a network's weights to a few levels."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Annotated, Any

import numpy as np
from typer import Context, Option

from drcli.arrays import Array
from drcli.binding.networks import Quantized
from drcli.cli import network, options
from drcli.cli.job import Job
from drcli.errors import InputError
from drcli.formats.archive import Change, Part
from drcli.formats.checkpoint.onnx import OnnxFile
from drcli.formats.checkpoint.reading import Checkpoint
from drcli.formats.checkpoint.writing import CheckpointOutput
from drcli.formats.source import damage_reported
from drcli.networks.layers import ChosenLayers, Layer, Patterns, choose
from drcli.networks.quantizing import RANDOM_METHODS, Quantizer, coded
from drcli.resources import enforced_limit, show_size

EXAMPLES = options.examples(
    "drcli quantize model.onnx --bits 4 --group-size 32",
    "drcli quantize model.safetensors --bits 5 --exclude 'conv1.*' --exclude 'fc.*'",
    "drcli quantize distilgpt2/ --bits 8 --report errors.json",
    "drcli quantize model.h5 --step 1/64 --method dependent --layout position",
    "drcli quantize model.h5 --bits 4 --codes",
)

Bits = Annotated[
    int | None,
    Option("--bits", metavar="B", help="From 2 to 16, or to 8 for ONNX. Default: 8."),
]
GroupSize = Annotated[
    int | None,
    Option("--group-size", metavar="G", help="A scale for each G inputs, not one for an output."),
]
ZeroPoints = Annotated[
    bool | None,
    Option(
        "--zero-points/--no-zero-points",
        help="Shift the levels under each scale to fit its weights. Default: for ONNX in groups.",
        show_default=False,
    ),
]
Step = Annotated[
    str | None,
    Option("--step", metavar="S", help="Round to multiples of S, such as 1/64, instead."),
]
Method = Annotated[
    str | None,
    Option(
        "--method",
        metavar="M",
        help="correlated, balanced, or any method of drcli round. "
        "Default: correlated for convolutions, nearest for linear layers.",
    ),
]
Layout = Annotated[
    str,
    Option(
        "--layout",
        metavar="L",
        help="The matrices in a convolution whose sums dependent and closest keep: "
        "filter, kernel, position or flat.",
    ),
]
Codes = Annotated[
    bool,
    Option(
        "--codes",
        help="Store a checkpoint's weights as integers beside NAME_scale, for your own loader.",
        rich_help_panel=options.OUTPUT_PANEL,
    ),
]


def command(
    context: Context,
    model: network.Model,
    bits: Bits = None,
    group_size: GroupSize = None,
    zero_points: ZeroPoints = None,
    step: Step = None,
    method: Method = None,
    layout: Layout = "filter",
    include: network.Include = None,
    exclude: network.Exclude = None,
    output_axis: network.OutputAxis = None,
    output: network.OutputPath = None,
    codes: Codes = False,
    force: options.Force = False,
    seed: options.Seed = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Round the weights of a network to a few levels.

    An ONNX file gives a smaller one, with integer weights. Any other result holds floats, and
    loads wherever MODEL did. Biases, norms and embeddings are left alone.
    Without -o, a.onnx gives a.quantized.onnx.
    """
    location = network.locate(model)
    destination = CheckpointOutput(location, output, "quantized", force)
    outputs = [destination.file] if destination.file else []
    job = Job.of("quantize", context.params, [location], outputs, random=method in RANDOM_METHODS)
    net = network.Network(job, location, destination)
    quantizer = Quantizer.of(
        bits,
        step,
        method=method,
        layout=layout,
        group_size=group_size,
        zero_points=zero_points,
        for_onnx=isinstance(net.file, OnnxFile),
    )
    run, axes = _Quantizing(net, quantizer), network.parse_axes(output_axis)
    if isinstance(net.file, Checkpoint):
        with net.errors_located():
            choice = choose(net.file.float_shapes, include, exclude, axes)
        size = run.write_checkpoint(net.file, choice, codes)
    elif axes:
        raise InputError(f"the graph of {net.name} gives each axis; leave out --output-axis")
    else:
        size = run.write_onnx(net.file, include, exclude)
    run.finish(f"{quantizer.bits} bits" if quantizer.bits else f"multiples of {step}", size)


@dataclass
class _Quantizing:
    net: network.Network
    quantizer: Quantizer
    found: dict[str, Any] = field(default_factory=dict)  # for the report, by layer

    def write_checkpoint(self, checkpoint: Checkpoint, choice: ChosenLayers, codes: bool) -> int:
        net, quantizer = self.net, self.quantizer

        def make(layer: Layer, parts: list[Any]) -> list[Array]:
            stored = partial(checkpoint.homes[layer.name].as_stored, layer.name)
            result = self._quantize(layer, None if codes else stored)
            return list(coded(parts, result).values()) if codes else [result.values]

        def needs(layer: Layer) -> int:
            return quantizer.peak_bytes(layer, checkpoint.itemsize(layer.name), net.job.threads)

        net.work_on(choice, lambda layer: checkpoint.read(layer.name), needs)
        changes = {}
        for name, layer in net.layers.items():
            parts = [Part(name, layer.shape)]
            if codes:
                # Loaders cast integers silently and only warn of new names, but refuse a new shape.
                parts = [Part(*part) for part in quantizer.parts(layer, checkpoint.homes)]
                parts[0] = parts[0]._replace(shape=(1, *layer.shape))
            changes[name] = Change(parts, partial(make, layer, parts))
        with enforced_limit(), net.phase("write", "Quantising"):
            return net.destination.write(checkpoint, changes)

    def write_onnx(self, file: OnnxFile, include: Patterns, exclude: Patterns) -> int:
        from drcli.networks.graph import Graph

        net, quantizer = self.net, self.quantizer
        assert quantizer.bits and net.destination.file
        with net.job.phase("read", f"Reading {net.name}"), net.errors_located():
            with damage_reported(net.name, "ONNX model"):
                graph = Graph(file.model, quantizer.bits, quantizer.group_size)
            choice = graph.choose(include, exclude)
        # Writing holds the result twice, and that is about the model's size at most.
        peak_bytes = partial(quantizer.peak_bytes, itemsize=4, threads=net.job.threads)
        net.work_on(choice, graph.load, lambda layer: peak_bytes(layer) + file.size)
        with net.phase("write", "Quantising"):
            for layer in net.layers.values():
                graph.store(layer, self._quantize(layer))
            graph.finish()
            return file.write(net.destination.file.file, net.destination.force)

    def _quantize(self, layer: Layer, stored: Callable[[Array], Array] | None = None) -> Quantized:
        tensor, job = self.net.read(layer), self.net.job
        with job.stopwatch.phase("compute"):
            result = self.quantizer.apply(layer, tensor, job.seed, job.threads)
            if stored:
                result = result._replace(values=stored(result.values))
        with job.stopwatch.phase("score"):
            errors = np.subtract(result.values, tensor, dtype=np.result_type(tensor, np.float32))
            norm = _norm(tensor)
            self.found[layer.name] = {
                "method": self.quantizer.method_for(layer),
                "norm": norm,
                "relative_error": _norm(errors) / (norm or 1),
                "max_error": float(max(errors.max(), -errors.min())),
            }
        return result

    def finish(self, target: str, size: int) -> None:
        net, quantizer, found = self.net, self.quantizer, self.found
        norm = math.hypot(*(each["norm"] for each in found.values()))
        error = math.hypot(*(each["norm"] * each["relative_error"] for each in found.values()))
        worst = max(found, key=lambda name: found[name]["relative_error"])
        at_worst = f"at worst {found[worst]['relative_error']:.2%} in {worst}"
        kinds = {layer.kind: quantizer.method_for(layer) for layer in net.layers.values()}
        by_kind = ", ".join(f"{method} for {kind} layers" for kind, method in sorted(kinds.items()))
        if quantizer.group_size:
            target += f" in groups of {quantizer.group_size}"
        if quantizer.zero_points:
            target += ", with zero points"
        before, overall = net.file.size, error / (norm or 1)
        settings = {name: value for name, value in asdict(quantizer).items() if name != "method"}
        net.finish(
            f"Quantised {net.name} to {target}",
            [
                ("method", quantizer.method or by_kind),
                ("error", f"{overall:.2%} of the weights' norm, {at_worst}"),
                (
                    "size",
                    f"{show_size(before)} before, {show_size(size)} after ({size / before:.1%})",
                ),
            ],
            {**settings, "relative_error": overall, "input_bytes": before, "output_bytes": size},
            found,
        )


def _norm(array: Array) -> float:
    """In the array's own type, or in doubles where that would overflow or underflow."""
    flat = array.ravel("K")
    with np.errstate(all="ignore"):
        quick = float(np.dot(flat, flat)) if flat.itemsize >= 4 else math.inf
        is_sound = 1e-20 < quick < math.inf
        return math.sqrt(quick if is_sound else np.square(flat, dtype=float).sum())
