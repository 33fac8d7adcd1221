"""How numbers and labels are written into cells."""

import re

import numpy as np

from drcli.arrays import Array

# Dashes alone and signed numbers are no formulas.
_FORMULA = re.compile(r"'*\s*(?!-+$|[-+][$€£¥]?[\d.,' ]+([eE][-+]?\d+)?[%$€£¥]?$)[=+\-@]")


def as_printed(values: Array) -> Array:
    """As float64, in which float32's 0.1 is 0.1 too."""
    is_short = values.dtype.kind == "f" and values.itemsize < 8 and (values % 1 > 0).any()
    return (values.astype(str) if is_short else values).astype(np.float64, copy=False)


def unit_around(text: str) -> tuple[str, str]:
    """What stands before and after the digits of a number, such as `$` and ` %`."""
    found = re.fullmatch(r"[-+−–]?([^\d.,+−–-]*).*\d[.,]?(\D*)", text)
    return (found[1], found[2]) if found else ("", "")


def spelled(value: float, unit: tuple[str, str], decimals: int, mark: str) -> str:
    """A number with this decimal `mark`, between the two parts of its `unit_around`."""
    digits = np.format_float_positional(abs(value), min_digits=decimals).rstrip(".")
    return f"{'-' if value < 0 else ''}{unit[0]}{digits.replace('.', mark)}{unit[1]}"


def inert(text: str) -> str:
    """A label for CSV that no spreadsheet will run as a formula. Reading removes the apostrophe."""
    return "'" + text if _FORMULA.match(text) else text


def from_inert(text: str) -> str:
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text
