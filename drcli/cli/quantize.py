"""`drcli quantize`: round a network's weights to a few levels."""

import math
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Option

from drcli.cli import network, options
from drcli.cli.job import Job
from drcli.resources import enforced_limit

if TYPE_CHECKING:
    from drcli.arrays import Array
    from drcli.networks.layers import Layer
    from drcli.networks.quantizing import Quantizer

EXAMPLES = options.examples(
    "drcli quantize model.safetensors --bits 5 --exclude 'conv1.*' --exclude 'fc.*'",
    "drcli quantize distilgpt2/ --bits 8 --report errors.json",
    "drcli quantize model.h5 --step 1/64 --method dependent --layout position",
    "drcli quantize model.h5 --bits 4 --codes",
)

Bits = Annotated[
    int | None,
    Option("--bits", metavar="B", help="From 2 to 16, with a scale for each output. Default: 8."),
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
        help="Store each weight as integers, and their scales as NAME_scale.",
        rich_help_panel=options.OUTPUT_PANEL,
    ),
]


def command(
    model: network.Model,
    bits: Bits = None,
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

    The result loads wherever MODEL did. Biases, norms and embeddings are left alone.
    Without -o, a.safetensors gives a.quantized.safetensors.
    """
    from drcli.formats.checkpoint.shard import Change, Part
    from drcli.formats.checkpoint.writing import Destination
    from drcli.networks import footprint, levels, quantizing

    quantizer = quantizing.Quantizer.of(bits, step, method, layout)
    location = network.locate(model)
    destination = Destination(location, output, "quantized", force)
    job = Job(
        "quantize",
        inputs=[location],
        outputs=[destination.file] if destination.file else [],
        seed=seed,
        random=method in levels.RANDOM_METHODS,
        threads=threads,
        memory=memory,
        report=report,
        quiet=quiet,
    )
    net = network.Network(job, location, destination, include, exclude, output_axis)
    if codes:
        quantizing.require_free_names(net.layers, net.checkpoint.homes)
    changes = {}
    found: dict[str, Any] = {}
    for name, layer in net.layers.items():
        parts = [Part(name, layer.shape, quantizer.code_type if codes else None)]
        scale = (name + quantizing.SCALE_ENDING, quantizer.scale_shape(layer), quantizer.scale_type)
        parts += [Part(*scale)] * codes
        changes[name] = Change(parts, partial(_quantize, net, quantizer, layer, codes, found))
    net.require_memory(partial(footprint.quantizing_bytes, quantizer, threads=job.threads))
    with enforced_limit():
        net.write("Quantising", changes)
    _finish(net, quantizer, step, found)


def _quantize(
    net: network.Network, quantizer: "Quantizer", layer: "Layer", codes: bool, found: dict[str, Any]
) -> "list[Array]":
    from drcli.networks.tensors import squared_length

    tensor = net.read(layer)
    with net.aside("compute"):
        result = quantizer.apply(layer, tensor, net.job.seed, net.job.threads)
        values = result.values if codes else net.as_stored(layer, result.values)
    with net.aside("score"):
        norm = math.sqrt(squared_length(tensor))
        errors = np.subtract(values, tensor, out=tensor if tensor.flags.writeable else None)
        error = math.sqrt(squared_length(errors))
        found[layer.name] = {
            "method": quantizer.method_for(layer),
            "norm": norm,
            "relative_error": error / (norm or 1),
            "max_error": float(max(errors.max(), -errors.min())),
        }
    return [result.codes, result.scale] if codes else [values]


def _finish(
    net: network.Network, quantizer: "Quantizer", step: str | None, found: dict[str, Any]
) -> None:
    norm = math.hypot(*(tensor["norm"] for tensor in found.values()))
    error = math.hypot(*(tensor["norm"] * tensor["relative_error"] for tensor in found.values()))
    overall, worst = error / (norm or 1), max(found, key=lambda name: found[name]["relative_error"])
    kinds = {layer.kind: quantizer.method_for(layer) for layer in net.layers.values()}
    by_kind = ", ".join(f"{method} for {kind} layers" for kind, method in sorted(kinds.items()))
    at_worst = f"at worst {found[worst]['relative_error']:.2%} in {worst}"
    target = f"{quantizer.bits} bits" if quantizer.bits else f"multiples of {step}"
    net.finish(
        f"Quantised {net.name} to {target}",
        [
            ("method", quantizer.method or by_kind),
            ("error", f"{overall:.2%} of the weights' norm, {at_worst}"),
        ],
        {
            "bits": quantizer.bits,
            "step": quantizer.step,
            "layout": quantizer.layout,
            "relative_error": overall,
        },
        found,
    )
