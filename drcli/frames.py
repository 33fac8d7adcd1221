"""pandas and Polars frames and series as Tables, and back. Neither library is imported here."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby, islice, repeat
from typing import Any, TypeAlias

import numpy as np

from drcli.arrays import Array
from drcli.binding.cells import read_texts
from drcli.edits import (
    distinct_names,
    headings_of,
    in_type,
    kept_columns,
    kept_rows,
    names_of,
    parts_of,
    runs_of,
)
from drcli.labels import readable
from drcli.table import LARGEST_EXACT, Declared, Edit, MemoryTable, Numbers, Part, Table, Texts

Frame: TypeAlias = Any  # a DataFrame or a Series of either library
_BLOCK_VALUES = 2**16


class TypedTable(MemoryTable):
    """From a `source` whose columns have types: a data frame, or a table of Arrow's."""

    def __init__(
        self, name: str, parts: Sequence[tuple[Part, Declared | None]], source: Frame
    ) -> None:
        super().__init__(name, [part for part, _ in parts])
        self.source = source
        self.declared = {
            column: declared
            for (_, declared), start, end in zip(parts, self.starts, self.starts[1:], strict=False)
            if declared
            for column in range(start, end)
        }


def text_column(name: str, codes: Array, values: Any, decimal: str = ".") -> Texts:
    """Its cells are read as a file's are. The code -1 is a blank."""
    given: list[Any] = values.tolist() if getattr(values, "dtype", None) == "O" else list(values)
    if set(map(type, given)) == {str}:  # as a million labels would be
        levels = [*map(str.strip, given, repeat(" \t")), ""]
    else:
        levels = ["" if value is None else _text_of(value) for value in given] + [""]
    cells = read_texts(levels, decimal)
    if cells.evidence.other_mark > cells.evidence.own_mark:
        cells.read_numbers("," if decimal == "." else ".")
    codes = np.where(codes < 0, len(levels) - 1, codes) if codes.min(initial=0) < 0 else codes
    return Texts(name, codes, levels, (cells.kinds[:, 0], cells.values[:, 0]))


def _text_of(value: object) -> str:
    if isinstance(value, str):
        return value.strip(" \t")
    return str(value).removesuffix(" 00:00:00").removesuffix(".0")


def loses_digits(values: Array) -> bool:
    """Whether integers, which became floats because some are missing, are no longer exact."""
    return values.dtype.kind == "f" and bool((np.abs(values) >= LARGEST_EXACT).any())


def _library_of(value: object) -> Any:
    for name in ("pandas", "polars"):
        library = sys.modules.get(name)
        if library and isinstance(value, library.DataFrame | library.Series):
            return library
    return None


def is_frame(value: object) -> bool:
    return _library_of(value) is not None


def as_table(frame: Frame, name: str | None = None) -> TypedTable:
    """The levels of a pandas index are the first columns, unless it just counts from 0."""
    library = _library_of(frame)
    is_series = isinstance(frame, library.Series)
    name = name or ("the series" if is_series else "the frame")
    whole = frame.to_frame() if is_series else frame
    if library.__name__ == "polars":
        return TypedTable(name, list(_polars_parts(library, whole)), frame)
    index = whole.index
    levels = [index.get_level_values(level) for level in range(_index_width(whole))]
    labels = [_pandas_labels(library, level) for level in levels]
    table = TypedTable(name, [*labels, *_pandas_parts(library, whole)], frame)
    table.first_position = len(levels)
    if whole.columns.nlevels > 1:
        lines = [[*map(_text_of, cells)] for cells in zip(*whole.columns, strict=True)]
        corners = [[""] * len(levels)] * (len(lines) - 1) + [table.headings[0][: len(levels)]]
        table.headings = [[*corner, *cells] for corner, cells in zip(corners, lines, strict=True)]
    elif is_series and frame.name is None:
        table.headings = [[*table.headings[0][:-1], ""]]
    return table


def _index_width(frame: Frame) -> int:
    """How many columns of the table a pandas index takes."""
    index = frame.index
    is_default = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    return 0 if is_default and index.name is None else int(index.nlevels)


def _pandas_labels(pandas: Any, level: Any) -> tuple[Part, Declared]:
    name = "" if level.name is None else _text_of(level.name)
    if isinstance(level.dtype, np.dtype) and level.dtype.kind in "iuf":
        return Numbers([name], level.to_numpy()[:, None]), "index"
    return text_column(name, *pandas.factorize(level)), "index"


def _runs(keys: Iterable[Any]) -> Iterator[tuple[Any, slice]]:
    start = 0
    for key, members in groupby(keys):
        end = start + sum(1 for _ in members)
        yield key, slice(start, end)
        start = end


def _pandas_parts(pandas: Any, frame: Frame) -> Iterator[tuple[Part, Declared | None]]:
    names = [*map(_text_of, frame.columns)]
    for dtype, run in _runs(frame.dtypes.tolist()):
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
            yield Numbers(names[run], frame.iloc[:, run].to_numpy()), None
            continue
        for at in range(run.start, run.stop):
            column = frame.iloc[:, at].infer_objects()
            if column.dtype.kind in "iuf":
                values = column.to_numpy(float, na_value=np.nan)
                if column.dtype.kind == "f" or not loses_digits(values):
                    yield Numbers([names[at]], values[:, None]), None
                    continue
            is_text = column.dtype.kind in "OUiu" and dtype.name != "category"
            part = text_column(names[at], *_factorized(pandas, column))
            yield part, "text" if is_text else "category"


def _factorized(pandas: Any, column: Any) -> Any:
    try:
        return pandas.factorize(column)
    except TypeError:  # its cells are lists or the like
        return pandas.factorize(column.map(str))


def _polars_parts(polars: Any, frame: Frame) -> Iterator[tuple[Part, Declared | None]]:
    for dtype, run in _runs(frame.dtypes):
        block = frame if run == slice(0, frame.width) else frame[:, run]
        if dtype.is_numeric():
            values = (block.cast(polars.Float64) if dtype.is_decimal() else block).to_numpy()
            if not (dtype.is_integer() and loses_digits(values)):
                yield Numbers(block.columns, values), None
                continue
        for column in block.get_columns():
            is_plain = dtype in (polars.String, polars.Categorical, polars.Enum)
            if not is_plain:
                cells = [None if cell is None else _text_of(cell) for cell in column.to_list()]
                column = polars.Series(column.name, cells, polars.String)
            texts = column.cast(polars.String).fill_null("")
            levels = texts.unique(maintain_order=True)
            codes = np.arange(len(texts), dtype=np.int32)
            if len(levels) < len(texts):
                codes[:] = texts.cast(polars.Enum(levels)).to_physical().to_numpy()
            is_text = dtype == polars.String or dtype.is_numeric()
            part = text_column(column.name, codes, levels.to_list())
            yield part, "text" if is_text else "category"


def as_frame(table: Table, edit: Edit = Edit(), like: Frame = None) -> Frame:  # noqa: B008
    """The edited table, as the frame or series that it came from, or else as a frame `like` one.

    A pandas index stays whole, and unchanged columns keep their types.
    """
    own = table.source if isinstance(table, TypedTable) and is_frame(table.source) else None
    library = _library_of(like if own is None else own)
    is_pandas = library.__name__ == "pandas"
    if own is None:
        blocks = [_block(library, part) for part in parts_of(table, edit, typed=True)]
        width = sum(block.shape[1] for block in blocks)
        return _joined(library, blocks, distinct_names(headings_of(table, edit), width))
    is_series = isinstance(own, library.Series)
    whole, rows = own.to_frame() if is_series else own, kept_rows(edit)
    cells, skipped = (whole.iloc, _index_width(whole)) if is_pandas else (whole, 0)
    dtypes = list(whole.dtypes)
    blocks = [_block(library, part) for part in edit.before]
    for columns, part in runs_of(table, edit):
        run = slice(columns.start - skipped, columns.stop - skipped)
        if run.start >= 0 and part:
            blocks.append(_block(library, part, dtypes[run.start]))
        elif run.start >= 0:
            blocks.append(cells[rows, run].copy() if is_pandas else cells[rows, run])
    blocks += [_block(library, part) for part in edit.after]
    kept = kept_columns(table, edit) - skipped
    names = whole.columns[kept[kept >= 0]] if is_pandas else np.array(whole.columns, object)[kept]
    if edit.before or edit.after:
        names = [*names_of(*edit.before), *names, *names_of(*edit.after)]
    result = _joined(library, blocks, names)
    if is_pandas:
        result.index = whole.index[rows]
    if not is_series or result.shape[1] != 1:
        return result
    return result.iloc[:, 0].rename(own.name) if is_pandas else result.to_series()


def _block(library: Any, part: Part, dtype: Any = None) -> Frame:
    """In the columns' old `dtype`, if that holds the new values exactly."""
    is_pandas = library.__name__ == "pandas"
    if isinstance(part, Texts):
        cells = np.array([readable(level) or None for level in part.levels], object)[part.codes]
        return library.DataFrame({"": cells if is_pandas else cells.tolist()})
    values = part.values
    if is_pandas and isinstance(dtype, np.dtype):
        values = in_type(values, dtype)
    if is_pandas:
        block = library.DataFrame(values, copy=False)
        own = np.dtype(getattr(dtype, "numpy_dtype", object))  # of a type that has missing values
        present = values[values == values] if own.kind in "iuf" else values
        return block.astype(dtype) if in_type(present, own).dtype == own else block
    block = library.from_numpy(by_columns(values), orient="row")
    has_blanks = values.dtype.kind == "f" and np.isnan(values.sum())
    block = block.fill_nan(None) if has_blanks else block
    if dtype is not None and dtype.is_numeric() and values.dtype.kind == "f":
        converted = block.cast(dtype, strict=False)
        if converted.dtypes != block.dtypes and converted.cast(block.dtypes[0]).equals(block):
            return converted
    return block


def by_columns(values: Array) -> Array:
    """The values in Fortran order, copied in blocks that stay in the cache."""
    if values.flags.f_contiguous:
        return values
    copy, height = np.empty_like(values, order="F"), max(_BLOCK_VALUES // values.shape[1], 128)
    for top in range(0, len(values), height):
        copy[top : top + height] = values[top : top + height]
    return copy


def _joined(library: Any, blocks: Sequence[Frame], names: Any) -> Frame:
    if library.__name__ == "polars":
        distinct = iter(distinct_names([list(names)], sum(block.width for block in blocks)))
        blocks = [block.clone() for block in blocks]
        for block in blocks:
            block.columns = list(islice(distinct, block.width))
        return reduce(library.DataFrame.hstack, blocks) if blocks else library.DataFrame()
    for block in blocks:
        block.index = library.RangeIndex(len(block))
    result = blocks[0] if len(blocks) == 1 else library.concat(blocks, axis=1)
    result.columns = names
    return result
