"""Errors that the user can mend. Each message is one line: the place, the cause and the cure."""


class InputError(ValueError):
    """Bad input or usage. The command prints the message and exits with status 2."""


class EntryError(InputError):
    """One entry is at fault. `index` counts from 0, and lets a caller name it by its labels."""

    def __init__(self, index: tuple[int, ...], problem: str) -> None:
        super().__init__(index, problem)
        self.index = index
        self.problem = problem

    def __str__(self) -> str:
        return f"entry {list(self.index)} {self.problem}"
