"""Errors that the user can mend. Each message is one line: the place, the cause and the cure."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

MAX_NAMED = 5  # rows, columns or groups in one message


class InputError(ValueError):
    """Bad input or usage. The command prints the message and exits with status 2."""


class Reading(NamedTuple):
    """One way to read an ambiguous input, and the options that ask for it."""

    meaning: str  # it follows "if", as in "if ethnic is a code"
    options: Mapping[str, str | bool]  # by keyword; True for a flag


class QuestionError(InputError):
    """The input can be read in several ways, and a wrong guess would do harm.

    `details` are rows of a name and a text, such as how each column would be read. The command
    shows them, and for each reading, likeliest first, its own whole line with those options set.
    """

    def __init__(
        self, problem: str, readings: Sequence[Reading], details: Sequence[tuple[str, str]] = ()
    ) -> None:
        super().__init__(problem, readings, details)
        self.problem, self.readings, self.details = problem, readings, details

    def __str__(self) -> str:
        choices = [
            ", ".join(f"{name}={value!r}" for name, value in options.items()) + f" if {meaning}"
            for meaning, options in self.readings
        ]
        return f"{self.problem}; give {'; or '.join(choices)}"


class MissedSumsWarning(UserWarning):
    """Sums that cross could not all be kept."""


class CannotStreamError(Exception):
    """Only the whole matrix will do, for the reason given. Every rank raises it at once."""


class EntryError(InputError):
    """One entry is at fault. `index` counts from 0, and lets a caller name it by its labels."""

    def __init__(self, index: tuple[int, ...], problem: str) -> None:
        super().__init__(index, problem)
        self.index = index
        self.problem = problem

    def __str__(self) -> str:
        return f"entry {list(self.index)} {self.problem}"


class Lines(NamedTuple):
    """Some rows, columns or groups in a message: the first few, and how many there are."""

    noun: str
    axis: int | None  # None for groups, whose `first` are names already
    first: Sequence[Any]
    number: int


class LinesError(InputError):
    """Rows, columns or groups are at fault. They count from 0; `describe` can give their labels."""

    def __init__(self, *parts: str | Lines) -> None:
        super().__init__(*parts)
        self.parts = parts

    def describe(self, name: Callable[[int, int], str]) -> str:
        """`name` takes an axis and a position along it."""
        return "".join(p if isinstance(p, str) else _listed(p, name) for p in self.parts)

    def __str__(self) -> str:
        return self.describe(lambda axis, line: str(line))


def _listed(lines: Lines, name: Callable[[int, int], str]) -> str:
    names = [repr(line) if lines.axis is None else name(lines.axis, line) for line in lines.first]
    if lines.number == 1:
        return f"{lines.noun} {names[0]}"
    if lines.number > len(names):
        names.append(f"{lines.number - len(names):,} more")
    return f"{lines.noun}s {', '.join(names[:-1])} and {names[-1]}"
