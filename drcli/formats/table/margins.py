"""Settle the totals of a table's rows and columns, or say what the user must decide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from drcli.arrays import Array
from drcli.binding.table import Kind
from drcli.errors import InputError
from drcli.formats.table.axis import Axis, Key
from drcli.formats.table.blocks import (
    DOUBT_BITS,
    HEAD_LINES,
    SURE_BITS,
    Block,
    Findings,
    Lines,
    Name,
    find_blocks,
)
from drcli.formats.table.evidence import LOOSE_SHARE, Scale, agree, slack
from drcli.formats.table.frame import Frame
from drcli.formats.table.grid import as_slice, block, listed
from drcli.formats.table.keyed import TangledTotalsError, find_keyed
from drcli.formats.table.selection import NONE, join_list, spell_columns, split_list
from drcli.formats.table.totals import Totals

# Offices perturb small counts by a few units, totals and parts apart.
PERTURBATION = 6


@dataclass(frozen=True)
class Verdict:
    """What one axis holds."""

    axis: Axis
    totals: Totals
    doubts: Sequence[str] = ()  # as --totals names them
    rival: Block | None = None
    label_blocks: Sequence[Sequence[Block]] = field(default_factory=list)  # for each key

    @property
    def is_unnamed(self) -> bool:
        """Whether it has one total, sure or not, for which only the numbers speak."""
        one = len(self.totals) + len(self.doubts) == 1
        return one and not self.axis.names[self.totals.lines].any()

    @property
    def unexplained(self) -> Array:
        """Lines called `Total` that add up nothing."""
        named = np.flatnonzero(self.axis.names >= Name.TOTAL)
        return np.setdiff1d(named, self.totals.lines) if len(named) < len(self.axis) else named[:0]


class Margins:
    def __init__(self, frame: Frame, option: str | None) -> None:
        self.frame, self.grid = frame, frame.grid
        self.disabled = option is not None and option.strip().lower() == NONE
        self.given = [] if self.disabled else split_list(option)
        self.guessing = option is None

    def cells(self, columns: Array) -> tuple[Array, Array]:
        grid, body = self.grid, self.frame.body
        return block(grid.values, body, columns), block(grid.kinds, body, columns)

    def of_wide(self, labels: Sequence[int], columns: Array) -> tuple[Verdict, Verdict]:
        rows = Axis.of_rows(self.frame, labels, self.given)
        cols = Axis.of_columns(self.frame, columns, self.given)
        values, kinds = self.cells(columns)
        down = self._search(rows, values, kinds)
        leaves = as_slice(down.totals.leaves)
        across = self._search(cols, values[leaves].T, kinds[leaves].T)
        if (down.doubts or across.doubts) and down.is_unnamed and across.is_unnamed:
            # Margins on both sides are no accident.
            down = self._by_position(rows, values, kinds, DOUBT_BITS)
            across = self._by_position(cols, values.T, kinds.T, DOUBT_BITS)
        elif down.doubts and len(across.totals):
            leaves = as_slice(across.totals.leaves)
            down = self._search(rows, values[:, leaves], kinds[:, leaves])
        return down, across

    def of_long(self, rows: Axis, keys: Sequence[Key], column: int) -> Verdict:
        values, kinds = self.cells(np.array([column]))
        if self.disabled:
            return Verdict(rows, Totals.none(len(rows)))
        keyed = self._by_keys(rows, keys, values)
        if len(keyed.totals) and not self._misfits(keyed, values, kinds).any():
            return keyed
        # Weights often add up by chance, so here a line needs a name, or labels of its own.
        alone = self._has_lone_end(keys)
        if not alone and not rows.names.any():
            return keyed
        placed = self._by_position(rows, values, kinds, unnamed=False)
        if alone and not len(placed.totals):
            placed = self._by_position(rows, values, kinds)
            if not set(placed.totals.lines) <= {0, len(rows) - 1}:
                return keyed
        usable = len(placed.totals) > 0 and not len(placed.unexplained)
        return placed if usable else keyed

    @staticmethod
    def _has_lone_end(keys: Sequence[Key]) -> bool:
        """Whether the first or last line shares no label with another, in a table where most do."""
        if any(2 * len(key.labels) > len(key.codes) + 2 for key in keys[:1]):
            return False
        return any(
            all(np.count_nonzero(key.codes == key.codes[end]) == 1 for key in keys)
            for end in (0, -1)
        )

    def _search(self, axis: Axis, values: Array, kinds: Array) -> Verdict:
        if self.disabled or len(axis) < 2:
            return Verdict(axis, Totals.none(len(axis)))
        keyed = self._across_blocks(axis, values, kinds)
        complete = keyed and len(keyed.totals) and not len(keyed.unexplained)
        if keyed and complete and not self._misfits(keyed, values, kinds).any():
            return keyed
        placed = self._by_position(axis, values, kinds)
        undecided = len(placed.unexplained) or not len(placed.totals)
        return keyed if keyed and (len(keyed.totals) or keyed.doubts) and undecided else placed

    def _across_blocks(self, axis: Axis, values: Array, kinds: Array) -> Verdict | None:
        """Totals such as `Total,Men`, whose parts lie one in each block of a two-level axis."""
        if len(axis.labels) < 2 or values.shape[1] > HEAD_LINES:
            return None
        keys = [key for key in axis.keys if 1 < len(key.labels) <= len(axis) // 2]
        if len(keys) < 2:
            return None
        keyed = self._by_keys(axis, keys, values)
        lines = keyed.totals.lines
        if len(lines) and not axis.names[lines].any():
            # Scattered counts with no name for their total must add up exactly.
            miss = np.abs(values[lines] - keyed.totals.add_up(values))
            precision = Scale(values).precision
            allowed = np.where(precision < 1, np.inf, 0)
            if (miss > allowed)[kinds[lines] >= Kind.NONFINITE].any():
                return None
        return keyed

    def _by_keys(self, axis: Axis, keys: Sequence[Key], values: Array) -> Verdict:
        try:
            found = find_keyed(keys, values, self.given, self.guessing)
        except TangledTotalsError:
            raise self.grid.error(
                "its totals cross in too many ways to be recomputed; remove their lines, or round "
                f"them as data with {self.grid.command(totals=NONE)}"
            ) from None
        return Verdict(axis, found.totals, found.doubts, label_blocks=found.blocks)

    def _by_position(
        self,
        axis: Axis,
        values: Array,
        kinds: Array,
        sure_bits: float = SURE_BITS,
        unnamed: bool = True,
    ) -> Verdict:
        lines = Lines(values, lambda line: kinds[line] >= Kind.NONFINITE, axis.names, axis.handicap)
        found: Findings = find_blocks(lines, unnamed and self.guessing, sure_bits)
        doubts = [axis.handle(block.total) for block in found.doubts[:100]]
        return Verdict(axis, Totals.of_blocks(len(axis), found.blocks), doubts, found.rival)

    def _misfits(self, verdict: Verdict, values: Array, kinds: Array) -> Array:
        """Totals × columns: where a total is further from its sum than publishing explains."""
        totals = verdict.totals
        stated, sums = values[totals.lines], totals.add_up(values)
        miss = np.where(kinds[totals.lines] >= Kind.NONFINITE, np.abs(stated - sums), 0)
        if agree(stated, sums)[miss > 0].all():
            return np.zeros(miss.shape, bool)
        precision = Scale(values).precision
        allowed = slack(precision, np.diff(totals.bounds)[:, None], stated)
        allowed = np.maximum(allowed, LOOSE_SHARE * np.abs(stated))
        if miss.sum() <= LOOSE_SHARE * np.abs(stated).sum() and (miss > 0).sum() > 2:
            allowed = np.maximum(allowed, PERTURBATION * slack(precision, 1, stated))
        return np.asarray(miss > allowed)

    def require_known(self, axes: Sequence[Axis]) -> None:
        for item in self.given:
            if not any(axis.has(item) for axis in axes):
                raise self.grid.error(
                    f"--totals: no row or column of the data is labelled {item!r}; give labels, "
                    "positions such as row:12 or column:4, or none"
                )

    def require_clear(self, verdicts: Sequence[Verdict], columns: Array) -> None:
        """Refuse a table whose totals only the user can settle."""
        if not self.guessing:
            return
        values, kinds = self.cells(columns)
        for verdict in verdicts:
            axis, turned = verdict.axis, verdict.axis.noun == "column"
            if verdict.rival:
                raise self._rival_error(verdict, verdicts)
            if len(lines := verdict.unexplained):
                handles = [axis.handle(line) for line in lines[:100]]
                problem = f"{axis.noun} {axis.title(lines[0])} is not the sum of the others"
                raise self._choice(problem, verdicts, handles)
            if verdict.doubts:
                problem = (
                    f"{listed(verdict.doubts)} is a sum of other {axis.noun}s, perhaps by chance"
                )
                raise self._choice(problem, verdicts, verdict.doubts, doubt=True)
            if len(verdict.totals):
                cells = (values.T, kinds.T) if turned else (values, kinds)
                if (misfits := self._misfits(verdict, *cells)).any():
                    raise self._misfit_error(verdict, verdicts, columns, misfits)

    def _handles(self, verdicts: Sequence[Verdict]) -> list[str]:
        """The totals that need naming in --totals: those called `Total` are found in any case."""
        return [
            verdict.axis.handle(line)
            for verdict in verdicts
            for line in verdict.totals.lines[verdict.axis.names[verdict.totals.lines] == 0][:100]
        ]

    def _choice(
        self, problem: str, verdicts: Sequence[Verdict], more: Sequence[str], doubt: bool = False
    ) -> InputError:
        known = self._handles(verdicts)
        if doubt:
            more = [handle for verdict in verdicts for handle in verdict.doubts]
            sure = [v.axis.handle(v.totals.lines[0]) for v in verdicts if len(v.totals)]
            without = join_list(list(dict.fromkeys(known or sure))) or NONE
        else:
            without = NONE
        return self.grid.error(
            f"{problem}; to recompute it as a total run "
            f"{self.grid.command(totals=join_list(list(dict.fromkeys([*known, *more]))))}, "
            f"and to round it as data {self.grid.command(totals=without)}"
        )

    def _rival_error(self, verdict: Verdict, verdicts: Sequence[Verdict]) -> InputError:
        axis, rival = verdict.axis, verdict.rival
        assert rival
        own = verdict.totals.parts_of(int(np.searchsorted(verdict.totals.lines, rival.total)))
        spans = [
            f"{axis.title(parts[0])} to {axis.title(parts[-1])}" for parts in (own, rival.parts)
        ]
        problem = (
            f"{axis.noun} {axis.title(rival.total)} is the sum of {spans[0]} and also of "
            f"{spans[1]}, and one rounding cannot keep both"
        )
        if axis.noun == "row":
            return self._choice(problem, verdicts, [axis.handle(rival.total)])
        command = self.grid.command(columns=spell_columns(self.frame, axis.indices[own]))
        return self.grid.error(f"{problem}; choose one set, as in {command}")

    def _misfit_error(
        self, verdict: Verdict, verdicts: Sequence[Verdict], columns: Array, misfits: Array
    ) -> InputError:
        axis = verdict.axis
        number, crossing = np.unravel_index(misfits.argmax(), misfits.shape)
        line = int(verdict.totals.lines[number])
        if axis.noun == "column":
            where = f"on {self.grid.place(self.frame.body[crossing])}"
        else:
            where = f"in {self.frame.column_place(columns[crossing])}"
        problem = f"{axis.noun} {axis.title(line)} is not the sum of its parts {where}"
        additive = columns[~misfits.any(axis=0)] if axis.noun == "row" else columns[:0]
        if len(additive):
            command = self.grid.command(columns=spell_columns(self.frame, additive))
            problem += f"; to leave that column as it is run {command}"
        return self._choice(problem, verdicts, [axis.handle(line)])

    def beside(
        self, across: Verdict, chosen: Array, others: Sequence[int]
    ) -> tuple[Array, Verdict]:
        """Widen the columns by totals that `--columns` left out, and by all that those add up."""
        frame = self.frame
        spare = [c for c in others if frame.numbers[c] and not frame.texts[c]]
        spare = [c for c in spare if not frame.counts[c, Kind.NONFINITE]]
        if self.disabled or not spare:
            return chosen, across
        everything = np.union1d(chosen, spare)
        blocks = {
            int(chosen[b.total]): chosen[b.parts] for b in across.totals.blocks() if len(b.parts)
        }
        leaves = chosen[across.totals.leaves]
        for column in self._sums_of(leaves, spare):
            blocks[column] = leaves
        values, kinds = self.cells(everything)
        wider = self._search(Axis.of_columns(frame, everything, self.given), values.T, kinds.T)
        rounded = set(chosen.tolist())
        for found in wider.totals.blocks():
            total, parts = int(everything[found.total]), everything[found.parts]
            # A total that is chosen without its parts is data.
            if total not in blocks and rounded.intersection(parts.tolist()):
                blocks[total] = parts
        blocks = {t: parts for t, parts in blocks.items() if not np.isin(parts, list(blocks)).any()}
        columns = np.unique(np.concatenate([chosen, np.array(list(blocks), int), *blocks.values()]))
        placed = [
            Block(int(np.searchsorted(columns, total)), np.searchsorted(columns, parts))
            for total, parts in blocks.items()
        ]
        axis = Axis.of_columns(frame, columns, self.given)
        return columns, replace(across, axis=axis, totals=Totals.of_blocks(len(columns), placed))

    def _sums_of(self, leaves: Array, spare: Sequence[int]) -> list[int]:
        """The spare columns that are the sum of `leaves`, wherever they stand."""
        grid, body = self.grid, self.frame.body[:HEAD_LINES]
        sums = block(grid.values, body, leaves).sum(axis=1)
        found = []
        for column in spare:
            if 3 * (np.abs(grid.values[body, column] - sums) > 0.05 * np.abs(sums) + 2).mean() > 1:
                continue
            columns = np.append(leaves, column)
            axis = Axis.of_columns(self.frame, columns, self.given)
            cells = [array[np.ix_(body, columns)].T for array in (grid.values, grid.kinds)]
            totals = self._by_position(axis, cells[0], cells[1], DOUBT_BITS).totals
            if list(totals.lines) == [len(leaves)] and len(totals.parts) == len(leaves):
                found.append(column)
        return found
