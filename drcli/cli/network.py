"""What `quantize` and `prune` share: their options, and the way from one checkpoint to another."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from drcli.cli import console, options
from drcli.cli.job import Job
from drcli.errors import InputError
from drcli.formats.source import Location
from drcli.resources import require_memory

if TYPE_CHECKING:
    from drcli.arrays import Array
    from drcli.formats.checkpoint.shard import Change
    from drcli.formats.checkpoint.writing import Destination
    from drcli.networks.layers import Layer

TENSOR_PANEL = "Tensors"

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A safetensors, npz or Keras HDF5 file, an index of shards, or a model's folder.",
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
    """An open checkpoint and the layers chosen in it."""

    def __init__(
        self,
        job: Job,
        location: Location,
        destination: "Destination",
        include: Sequence[str] | None,
        exclude: Sequence[str] | None,
        output_axis: Sequence[str] | None,
    ) -> None:
        from drcli.formats.checkpoint.reading import open_checkpoint
        from drcli.networks.layers import choose

        self.job, self.name, self._destination = job, location.name, destination
        axes = parse_axes(output_axis)
        with job.phase("read", f"Reading {self.name}"):
            self.checkpoint = open_checkpoint(location)
        destination.require_format(self.checkpoint)
        shapes = self.checkpoint.float_shapes
        with self.errors_located():
            choice = choose(shapes, include, exclude, axes)
        self.layers, self._left_alone = choice.layers, choice.left_alone
        self.weight_count = sum(layer.size for layer in self.layers.values())
        self._phase = "read"
        self._meter: console.Meter | None = None
        self._weights_read = self._weights_to_read = 0

    def require_memory(self, needs: "Callable[[Layer, int], int]", besides: int = 0) -> None:
        """`needs` takes a layer and the size of one of its weights. One is held at a time."""
        homes = self.checkpoint.homes
        sizes = {
            name: needs(layer, homes[name].itemsize(name)) for name, layer in self.layers.items()
        }
        largest = max(sizes, key=lambda name: sizes[name])
        cure = "--exclude it, or run the job with more memory"
        require_memory(sizes[largest] + besides, f"{self.name}: the tensor {largest}", cure)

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
        self._phase = name
        self._weights_read, self._weights_to_read = 0, passes * self.weight_count
        with self.job.phase(name, f"{title} {self.name}") as self._meter, self.errors_located():
            yield

    @contextmanager
    def aside(self, name: str) -> Iterator[None]:
        """Count the block's time under `name`, and not under the phase that it interrupts."""
        seconds, start = self.job.seconds, time.perf_counter()
        yield
        spent = time.perf_counter() - start
        seconds[name] = seconds.get(name, 0.0) + spent
        seconds[self._phase] -= spent

    def read(self, layer: "Layer") -> "Array":
        if self._meter:
            self._meter(self._weights_read / self._weights_to_read, console.printable(layer.name))
        self._weights_read += layer.size
        with self.aside("read"):
            return self.checkpoint.read(layer.name)

    def as_stored(self, layer: "Layer", values: "Array") -> "Array":
        return self.checkpoint.homes[layer.name].as_stored(layer.name, values)

    def write(self, title: str, changes: "dict[str, Change]") -> None:
        with self.phase("write", title):
            self._destination.write(self.checkpoint, changes)

    def finish(
        self, title: str, rows: console.Rows, results: dict[str, Any], tensors: dict[str, Any]
    ) -> None:
        """`tensors` holds what the report says of each layer, beyond its shape and axes."""
        from drcli.formats.container import brief_list

        roles = Counter(
            "unselected weight" if role == "weight" else role for role in self._left_alone.values()
        )
        axes = Counter(map(_describe_axes, self.layers.values()))
        left_out = self.checkpoint.left_out
        shown = [
            ("weights", f"{self.weight_count:,} in {_count(len(self.layers), 'tensor')}"),
            ("outputs", "; ".join(f"{text} in {_count(n, 'tensor')}" for text, n in axes.items())),
            ("left alone", ", ".join(_count(n, role) for role, n in roles.items())),
            *rows,
            ("not copied", left_out and f"{brief_list(left_out)} (other copies of the weights)"),
            ("output", self._destination.name),
        ]
        described = [
            {"name": name, "shape": layer.shape, "output_axes": layer.output_axes, **tensors[name]}
            for name, layer in self.layers.items()
        ]
        results = {**results, "tensors": described, "left_alone": self._left_alone}
        self.job.finish(title, [(label, text) for label, text in shown if text], results)


def _describe_axes(layer: "Layer") -> str:
    axes = layer.output_axes
    if len(axes) != 1:
        return f"axes {axes[0]} and {axes[1]} ({layer.evidence})" if axes else "no axis"
    axis = "last axis" if axes[0] == len(layer.shape) - 1 else f"axis {axes[0]}"
    return f"{axis} ({layer.evidence})"


def _count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{plural * (number != 1)}"
