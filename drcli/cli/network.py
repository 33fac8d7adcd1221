"""What `quantize` and `prune` share: their options, and the way from one checkpoint to another."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Argument, Option

from drcli.arrays import Array
from drcli.cli import console, options
from drcli.cli.job import Job
from drcli.errors import InputError
from drcli.formats.checkpoint.reading import open_checkpoint
from drcli.formats.checkpoint.writing import CheckpointOutput
from drcli.formats.source import Location
from drcli.networks.layers import ChosenLayers, Layer
from drcli.resources import require_memory
from drcli.table import counted, listed

TENSOR_PANEL = "Tensors"
_NOUNS = {"weight": "unselected weight", "bias": "bias tensor"}

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A safetensors, npz or Keras HDF5 file, an index of shards, or a model's folder. "
        "quantize also takes ONNX.",
    ),
]
OutputPath = Annotated[
    str | None,
    Option(
        "--output",
        "-o",
        metavar="PATH",
        help="Where to write, in MODEL's format: a file, - for standard output, or a folder.",
        rich_help_panel=options.OUTPUT_PANEL,
    ),
]
Include = Annotated[
    list[str] | None,
    Option(
        "--include",
        metavar="PATTERN",
        help="Only the weights with such names; repeatable. A pattern that matches no weight "
        "picks the embeddings, biases or norms that it matches.",
        rich_help_panel=TENSOR_PANEL,
    ),
]
Exclude = Annotated[
    list[str] | None,
    Option(
        "--exclude",
        metavar="PATTERN",
        help="Leave alone the tensors with such names; repeatable.",
        rich_help_panel=TENSOR_PANEL,
    ),
]
OutputAxis = Annotated[
    list[str] | None,
    Option(
        "--output-axis",
        metavar="[PATTERN=]N",
        help="The axis of the output channels, from 0, or -1 for the last; repeatable. "
        "Default: found from names and biases, and shown.",
        rich_help_panel=TENSOR_PANEL,
    ),
]


def locate(model: str) -> Location:
    location = Location.parse(model)
    if location.key is not None:
        raise InputError(f"choose tensors with --include {location.key}, not with ::")
    location.require()
    return location


def parse_axes(rules: Sequence[str] | None) -> dict[str, int] | None:
    axes = {}
    for rule in rules or ():
        pattern, _, axis = rule.rpartition("=")
        if not re.fullmatch(r"-?[0-9]{1,3}", axis.strip()):
            raise InputError(f"--output-axis must be like 0, -1 or 'fc.*=1', not {rule!r}")
        axes[pattern or "*"] = int(axis)
    return axes or None


class Network:
    """An open model, the layers chosen in it, and where the result goes."""

    def __init__(self, job: Job, location: Location, destination: CheckpointOutput) -> None:
        self.job, self.name, self.destination = job, location.name, destination
        with job.phase("read", f"Reading {self.name}"):
            self.file = open_checkpoint(location)
        destination.require_format(self.file)
        self._meter: console.Meter | None = None
        self._weights_read = self._weights_to_read = 0

    def work_on(
        self, choice: ChosenLayers, load: Callable[[Layer], Array], needs: Callable[[Layer], int]
    ) -> None:
        """`needs` gives the bytes for a layer. One is held at a time."""
        self.layers, self._left_alone, self._load = choice.layers, choice.left_alone, load
        self.weight_count = sum(layer.size for layer in self.layers.values())
        largest = max(self.layers.values(), key=needs)
        cure = "--exclude it, or run the job with more memory"
        require_memory(needs(largest), f"{self.name}: the tensor {largest.name}", cure)

    @contextmanager
    def errors_located(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if self.name in str(error):
                raise
            raise InputError(f"{self.name}: {error}") from None

    @contextmanager
    def phase(self, name: str, title: str, passes: int = 1) -> Iterator[None]:
        """Its progress follows `read`, over so many `passes` through the weights."""
        self._weights_read, self._weights_to_read = 0, passes * self.weight_count
        with self.job.phase(name, f"{title} {self.name}") as self._meter, self.errors_located():
            yield

    def read(self, layer: Layer) -> Array:
        if self._meter:
            self._meter(self._weights_read / self._weights_to_read, console.printable(layer.name))
        self._weights_read += layer.size
        with self.job.stopwatch.phase("read"):
            return self._load(layer)

    def finish(
        self, title: str, rows: console.Rows, results: dict[str, Any], tensors: dict[str, Any]
    ) -> None:
        """`tensors` holds what the report says of each layer, beyond its shape and axes."""
        roles = Counter(_NOUNS.get(role, role) for role in self._left_alone.values())
        axes = Counter(map(_describe_axes, self.layers.values()))
        left_out = self.file.left_out
        shown = [
            ("weights", f"{self.weight_count:,} in {counted(len(self.layers), 'tensor')}"),
            ("outputs", "; ".join(f"{text} in {counted(n, 'tensor')}" for text, n in axes.items())),
            ("left alone", ", ".join(counted(n, role) for role, n in roles.items())),
            *rows,
            ("not copied", f"{listed(left_out)} (other copies of the weights)" if left_out else ""),
            ("output", self.destination.name),
        ]
        described = [
            {"name": name, "shape": layer.shape, "output_axes": layer.output_axes, **tensors[name]}
            for name, layer in self.layers.items()
        ]
        results = {**results, "tensors": described, "left_alone": self._left_alone}
        self.job.finish(title, [(label, text) for label, text in shown if text], results)


def _describe_axes(layer: Layer) -> str:
    axes = layer.output_axes
    if len(axes) != 1:
        return f"axes {' and '.join(map(str, axes))} ({layer.evidence})" if axes else "no axis"
    axis = "last axis" if axes[0] == len(layer.shape) - 1 else f"axis {axes[0]}"
    return f"{axis} ({layer.evidence})"
