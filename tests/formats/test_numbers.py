"""The C library's decimal reader and writer, against Python's own."""

import random
from decimal import Decimal, localcontext

import numpy as np
import pytest

from drcli.binding.text import Fault, format_entries, read_entries


def parse(words, dtype=np.float64):
    values = np.zeros(len(words), dtype)
    parsed = read_entries("\n".join(words).encode(), [], [], values, threads=2)
    assert parsed.count == len(words)
    return parsed.fault or values


def written(values):
    return bytes(format_entries([], values)).decode().split()


def doubles(count):
    """Of every size, and many of the sizes that data has."""
    rng = np.random.default_rng(1)
    anything = rng.integers(0, 2**64, count, np.uint64).view(np.float64)
    usual = rng.normal(size=count) * 10.0 ** rng.integers(-12, 20, count)
    edges = np.concatenate([2.0 ** np.arange(-70, 70), 10.0 ** np.arange(-20, 25)])
    around = [np.nextafter(edges, 0), edges, np.nextafter(edges, np.inf)]
    return np.concatenate([anything[np.isfinite(anything)], usual, *around, [0, 5e-324]])


@pytest.mark.parametrize("style", ["{!r}", "{:.6g}", "{:.15E}", "{:.18e}", "{:+.25g}", "{:.20f}"])
def test_reads_the_nearest_double(style):
    words = [style.format(value) for value in doubles(10_000).tolist()]
    assert parse(words).tobytes() == np.array([float(word) for word in words]).tobytes()


def test_reads_random_digits():
    rng = random.Random(2)
    words = [
        f"{rng.randrange(10 ** rng.randint(1, 21))}e{rng.randint(-30, 30)}" for _ in range(50_000)
    ]
    assert parse(words).tolist() == [float(word) for word in words]


def test_decides_ties_and_near_ties():
    words = []
    with localcontext(prec=2000):
        for value in np.abs(doubles(500)).tolist():
            tie = (Decimal(value) + Decimal(np.nextafter(value, np.inf))) / 2
            nudge = tie.scaleb(-900)
            words += [str(tie), str(tie + nudge), str(tie - nudge), f"{tie:.18e}"]
    assert parse(words).tolist() == [float(word) for word in words]


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("2.5D+02", 250),
        ("2.5d-1", 0.25),
        ("1Q2", 100),
        ("0.1-100", 1e-101),
        ("0.1+101", 1e100),
        ("+.5", 0.5),
        ("5.", 5),
        ("0" * 50 + "1.5", 1.5),
        ("0e999999999999999999999", 0),
        ("1e-999999999999999999999", 0),
        ("1e999", np.inf),
        ("-Infinity", -np.inf),
    ],
)
def test_reads_unusual_spellings(word, value):
    assert parse([word]).tolist() == [value]


@pytest.mark.parametrize(
    "word", ["1,5", ".", "-", "1e", "1e+", "e5", "1.5.2", "0x10", "1-100", "1.5-2", "1_0", "nano"]
)
def test_refuses_what_is_not_wholly_a_number(word):
    assert parse([word]) is Fault.BAD_VALUE


def test_integers_are_exact_to_their_limits():
    values = [0, -1, 2**63 - 1, -(2**63)] + [10**k + d for k in range(19) for d in (-1, 0)]
    assert written(np.array(values)) == [str(value) for value in values]
    assert parse([str(value) for value in values], np.int64).tolist() == values
    assert written(np.array([2**64 - 1, 10**19], np.uint64)) == [str(2**64 - 1), str(10**19)]
    for word in (str(2**63), str(-(2**63) - 1), str(2**64 + 5), "1.5"):
        assert parse([word], np.int64) is Fault.BAD_VALUE


def test_written_doubles_read_back():
    values = doubles(20_000)
    assert [float(word) for word in written(values)] == values.tolist()


def test_short_decimals_are_written_short():
    rng = random.Random(3)
    exact = [
        Decimal(rng.randrange(10 ** rng.randint(1, 15))).scaleb(-rng.randint(0, 9)).normalize()
        for _ in range(20_000)
    ]
    assert written(np.array(exact, float)) == [f"{number:f}" for number in exact]
    assert written(np.array([-0.0, -0.3])) == ["0", "-0.3"]
