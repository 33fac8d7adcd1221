"""Write a document's new values, in its own format or another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from drcli.arrays import Values
from drcli.errors import InputError
from drcli.formats import convert, registry
from drcli.formats.document import Document, Replacement
from drcli.formats.output import Output, name_beside
from drcli.formats.registry import Format
from drcli.formats.source import Location

# Any other unknown extension gets the input's format. Under these, that would mislead.
_FOREIGN_EXTENSIONS = (
    ".arrow",
    ".feather",
    ".json",
    ".ods",
    ".pkl",
    ".pt",
    ".rds",
    ".xls",
    ".xz",
    ".zarr",
    ".zip",
    ".zst",
)


@dataclass(frozen=True)
class Destination:
    output: Output
    requested: Format | None  # None: the input's format

    @staticmethod
    def plan(
        location: Location,
        tag: str,
        file: str | None,
        to: str | None,
        *,
        force: bool,
        others: Sequence[Location] = (),
    ) -> "Destination":
        """Settle `-o`, `--to` and `--force` for this input, before it is read.

        `others` are further inputs, which the output must not replace either.
        """
        inputs = [location, *others]
        requested = registry.for_option(to) if to is not None else None
        if file is None:
            name = name_beside(location, tag, requested.extensions[0] if requested else None)
            return Destination(Output(name, force=force, inputs=inputs), requested)
        if (typed := Location.parse(file)).key and registry.for_extension(Path(typed.file).suffix):
            raise InputError(f"-o names a whole file, which is written afresh; give {typed.file}")
        output = Output(file, force=force, inputs=inputs)
        implied = registry.for_extension(output.suffix)
        if requested and implied and requested != implied:
            raise InputError(f"--to {to} contradicts the name {file}; leave one of them out")
        if not requested and not implied and output.suffix in _FOREIGN_EXTENSIONS:
            raise InputError(f"cannot write a {output.suffix} file; use one of {_extensions()}")
        return Destination(output, requested or implied)

    def format_for(self, document: Document) -> Format:
        """Call it before the work too: it refuses what cannot be written."""
        format = self.requested or registry.named(document.format)
        if format.writer is None and not self._rewrites(document, format):
            raise InputError(
                f"{format.name} cannot be written; name an output with -o: {_extensions()}"
            )
        if self.output.suffix == ".txt" and not self.requested and not format.is_text:
            raise InputError(f"{format.name} is not text; add --to csv, --to tsv or --to mtx")
        if not self._rewrites(document, format):
            if format.reader:  # not an archive
                convert.sole_tensor(document.shown, format.name)
            if format.matrices_only:
                convert.require_matrices(document.shown, format.name)
        if self.output.is_terminal and not format.is_text:
            raise InputError(
                f"{format.name} is not for a terminal; redirect it, name a file with -o, "
                "or add --to csv"
            )
        return format

    def rewrites(self, document: Document) -> bool:
        return self._rewrites(document, self.format_for(document))

    def streams(self, document: Document, values: Values) -> bool:
        """Whether a result of this kind can be written from disk."""
        kind = "dense" if convert.is_dense(values) else "sparse"
        return kind in self.format_for(document).streams

    def write(self, document: Document, replacement: Replacement) -> Sequence[str]:
        """Returns notes for the summary."""
        format = self.format_for(document)
        held = [
            values if self.streams(document, values) else convert.loaded(values)
            for values in replacement.values
        ]
        pruned = [convert.without_stored_zeros(values) for values in held]
        replacement = replace(replacement, values=pruned)
        with self.output.open(seekable=format.seeks) as stream:
            if document.rewrite and self._rewrites(document, format):
                return document.rewrite(replacement, stream)
            tensors = document.with_values(replacement.values)
            assert format.writer
            notes = list(registry.load(format.writer)(tensors, replacement.step, stream))
        labelled = any(tensor.is_labelled for tensor in tensors)
        if labelled and not format.keeps_labels:
            notes.append(f"{format.name} holds no labels; the values are in the input's order")
        if not format.is_table and format.name != "mtx" and convert.repeats_a_pair(pruned[0]):
            notes.append(f"{format.name} holds each pair once, so repeated pairs were added up")
        return notes

    @staticmethod
    def _rewrites(document: Document, format: Format) -> bool:
        return document.rewrite is not None and document.format in (format.name, *format.variants)


def _extensions() -> str:
    return ", ".join(registry.named(name).extensions[0] for name in registry.WRITABLE)
