"""What each column of a table is, and the question that is asked where that is in doubt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.errors import QuestionError, Reading
from drcli.selection import Selection
from drcli.table import NO_COLUMNS, Kind, Table, listed, shown, split_list

SAMPLED_ROWS = 20_000
ALL_TEXT = "text:all"  # for --keep: the numbers in titles, notes and labels
NOT_RECOMPUTED = "holds shares or rates that cannot be recomputed from the counts"
_OTHER_READINGS = 4


class Role(IntEnum):
    EMPTY = 0  # or not judged yet
    LABEL = 1
    DATA = 2
    KEPT = 3  # copied on the user's word
    OTHER = 4  # numbers that were not chosen: copied, unless they follow from the data
    TEXT = 5  # copied, and no label


_MEANINGS = {
    Role.LABEL: "{} holds labels",
    Role.DATA: "{} is to be rounded",
    Role.KEPT: "{} may be published unrounded",
    Role.OTHER: "{} is to be left out",
}


class Doubt(NamedTuple):
    problem: str
    roles: Sequence[Role]  # likeliest first
    needs_columns: bool = True  # whether it takes `--columns` to make it data, or just `--index`


@dataclass
class Roles:
    """Until `settle` has passed, each column in doubt has its likeliest role."""

    table: Table
    selection: Selection
    of: Array  # each column's Role
    index: list[int] | None  # as the user gave it
    kept_rows: list[int]
    doubts: dict[int, Doubt] = field(default_factory=dict)
    are_rows_data: bool = False  # the likelier reading of the rows in doubt

    def having(self, *roles: Role) -> Array:
        return np.flatnonzero(np.isin(self.of, roles))

    @property
    def keeps_text(self) -> bool:
        return ALL_TEXT in split_list(self.selection.keep)

    @property
    def labels(self) -> list[int]:
        return self.having(Role.LABEL).tolist() if self.index is None else self.index

    def doubt(self, column: int, doubt: Doubt) -> None:
        self.doubts[column], self.of[column] = doubt, doubt.roles[0]

    def settle(self, doubtful_rows: Sequence[int]) -> None:
        """Ask about all doubts at once, so that each reading goes through as it stands."""
        if not self.doubts and not doubtful_rows:
            return
        table, doubts = self.table, dict(sorted(self.doubts.items()))
        problems = [doubt.problem for doubt in doubts.values()]
        problems += [f"{table.row_place(row)} {NOT_RECOMPUTED}" for row in doubtful_rows]
        more = f" ({len(problems) - 1:,} more in doubt)" if len(problems) > 1 else ""
        readings = [*self._readings(doubts, doubtful_rows)][: _OTHER_READINGS + 1]
        details = [
            (name, listed([table.title(column) for column in self.having(role).tolist()], 12))
            for name, role in (("labels", Role.LABEL), ("data", Role.DATA), ("copied", Role.KEPT))
            if role in self.of
        ]
        details += [("in doubt", problem) for problem in problems[1:6]]
        raise QuestionError(f"{table.name}: {problems[0]}{more}", readings, details)

    def _readings(self, doubts: dict[int, Doubt], rows: Sequence[int]) -> Iterator[Reading]:
        likeliest = {column: doubt.roles[0] for column, doubt in doubts.items()}
        if rows:
            places = _each([self.table.row_place(row) for row in rows])
            meaning = "".join(f"{part}, and " for part in self._meanings(likeliest))
            kept = Reading(meaning + _MEANINGS[Role.KEPT].format(places), self._options({}, rows))
            options = {"keep": NO_COLUMNS} | self._options({}, [])
            rounded = Reading(meaning + _MEANINGS[Role.DATA].format(places), options)
            yield from (rounded, kept) if self.are_rows_data else (kept, rounded)
        elif Role.DATA in self.of:
            yield Reading(", and ".join(self._meanings(likeliest)), self._options({}, rows))
        changes = [{c: role} for c, doubt in doubts.items() for role in doubt.roles[1:]]
        if len(doubts) > 1:
            changes.insert(0, {c: doubt.roles[1] for c, doubt in doubts.items()})
        for change in changes[: 2 * _OTHER_READINGS]:
            if Role.DATA in change.values() or set(self.having(Role.DATA).tolist()) - set(change):
                meaning = ", and ".join(self._meanings(change))
                yield Reading(meaning, self._options(change, rows))

    def _meanings(self, roles: dict[int, Role]) -> Iterator[str]:
        for role, meaning in _MEANINGS.items():
            if titles := [shown(self.table.title(c)) for c, own in roles.items() if own == role]:
                yield meaning.format(_each(titles))

    def _options(self, change: dict[int, Role], rows: Sequence[int]) -> dict[str, str | bool]:
        """Those that give the likeliest roles, but for `change`, and that keep these `rows`."""
        table, roles, options = self.table, self.of.copy(), dict[str, str | bool]()
        roles[list(change)] = list(change.values())
        chosen = [(roles[column], doubt) for column, doubt in self.doubts.items()]
        if any(Role.LABEL in doubt.roles for _, doubt in chosen):
            # A column of remarks on the right is no axis.
            is_text = table.counts[:, Kind.TEXT] > 0
            is_remark = is_text & (np.arange(table.width) > np.argmax(roles == Role.DATA))
            labels = np.flatnonzero((roles == Role.LABEL) & ~is_remark).tolist()
            options["index"] = table.spell([*dict.fromkeys([*(self.index or ()), *labels])])
        leaves_out = any(role == Role.OTHER for role, _ in chosen)
        if leaves_out or any(role == Role.DATA and doubt.needs_columns for role, doubt in chosen):
            options["columns"] = self.selection.columns or table.spell(
                np.flatnonzero(roles == Role.DATA)
            )
        kept = [f"row:{table.row_number(row)}" for row in [*self.kept_rows, *rows]]
        if self.keeps_text:
            kept.append(ALL_TEXT)
        if rows or any(role == Role.KEPT for role, _ in chosen):
            if len(columns := np.flatnonzero(roles == Role.KEPT)):
                kept.insert(0, table.spell(columns))
            options["keep"] = ",".join(kept)
        return options | {"only": True} if leaves_out else options


def _each(titles: Sequence[str]) -> str:
    return titles[0] if len(titles) == 1 else f"each of {listed(titles)}"
