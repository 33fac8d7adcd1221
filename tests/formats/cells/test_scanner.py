"""The splitter against the csv module, numbers against float, and codes against a dict."""

import csv
import io
import random

import numpy as np
import pytest
from drcli._native import lib
from hypothesis import given
from hypothesis import strategies as st

from drcli.binding import cells as binding
from drcli.binding.cells import Cells, read_texts
from drcli.table import Kind


def test_the_kinds_are_those_of_the_c_library():
    assert [getattr(lib, f"DR_KIND_{kind.name}") for kind in Kind] == list(range(lib.DR_KINDS))


@given(
    st.lists(st.lists(st.text('a1,;"\n\r\t é', max_size=9), min_size=1, max_size=4), max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    st.sampled_from([1, 7, 1000]),
    st.booleans(),
)
def test_cells_are_those_that_the_csv_module_wrote(rows, delimiter, quoting, chunk, by_column):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binding, "CHUNK_BYTES", chunk)
        content = memoryview(text.getvalue().encode())
        cells = Cells(content, delimiter, ".", threads=2, by_column=by_column)
    assert cells.counts.tolist() == [len(row) for row in rows]
    for line, row in enumerate(rows):
        assert cells.texts(line, np.arange(len(row))) == [cell.strip(" \t") for cell in row]


@given(
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(["", ".3f", ",.2f", ".18e", "+g"]),
    st.sampled_from(".,"),
)
def test_numbers_are_read_as_float_reads_them(value, style, decimal):
    text = format(value, style)
    spelled = text if decimal == "." else text.translate(str.maketrans(".,", ",."))
    cells = Cells(memoryview(f"{spelled};padding".encode()), ";", decimal)
    if len(text) < 400:
        assert cells.kinds[0, 0] >= Kind.NONFINITE
        assert cells.values[0, 0] == float(text.replace(",", ""))


def test_short_cells_are_read_as_quoted_ones_are():
    """Quotes send a cell past every short cut."""
    chance = random.Random(0)
    texts = [
        "".join(chance.choices("00123459-..,e sxnai/:", k=chance.randint(1, 9)))
        for _ in range(30_000)
    ]
    for decimal in ".,":
        bare, slow = (
            Cells(memoryview("\n".join(texts).encode()), "\t", decimal),
            read_texts(texts, decimal),
        )
        assert np.array_equal(bare.kinds, slow.kinds)
        assert np.array_equal(bare.values, slow.values, equal_nan=True)
        assert (bare.evidence.own_mark, bare.evidence.other_mark) == (
            slow.evidence.own_mark,
            slow.evidence.other_mark,
        )


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (
            Kind.MARK,
            dict.fromkeys(["<5", "< 10", "≤3", "<0.1%", "[REDACTED]", "[c]", "S", "?", "NA"]),
        ),
        (
            Kind.TEXT,
            dict.fromkeys(["3 (10.2)", "[0, 5]", "<b>", "$", "%", "$5%", "5 kg", "65+", "(5)"]),
        ),
        (
            Kind.INTEGER,
            {"$1,200": 1200, "-$3": -3, "$-3": -3, "12 %": 12, "5 €": 5, str(2**53): 2**53},
        ),
        (Kind.DECIMAL, {"£0.5": 0.5, "33.4%": 33.4, "1e20": 1e20}),
        (Kind.CODE, {"01001": 1001}),
        (Kind.LONG, {str(2**53 + 1): 2**53, "-12,345,678,901,234,567.0": -12345678901234568}),
    ],
)
def test_kinds(kind, values):
    cells = read_texts(list(values))
    assert cells.kinds[:, 0].tolist() == [kind] * len(values)
    assert np.array_equal(cells.values[:, 0], np.array([*values.values()], float), equal_nan=True)


def test_codes_follow_the_text(opened):
    chance = random.Random(1)
    pool = ["", "7", "07", "7.0", "7.00", "a", "a\0", "sixsix", "sevensev", "x" * 300_000]
    pool += [f"zone {n}" for n in range(3000)]
    rows = [
        [chance.choice(pool[: 9 if n % 500 else 10]), chance.choice(pool[10:])]
        for n in range(20_000)
    ]
    rows[500][0] = rows[1000][0] = pool[9]
    table = opened("\n".join(["a,b,n", *(f"{a},{b},1" for a, b in rows)]).encode())
    for column, (codes, levels) in enumerate(table.coded_columns([0, 1])):
        texts = [row[column] for row in rows]
        assert list(levels) == list(dict.fromkeys(texts))
        assert [levels[code] for code in codes] == texts
    assert table.counts.sum(axis=1).tolist() == [20_000] * 3


def test_decimals_and_units(opened):
    table = opened("z,a,b,c|A,1.50,12.5%,$3|B,2e-3,7%,-")
    assert table.decimals([1, 2, 3]).tolist() == [[2, 1, 0], [3, 0, 0]]
    assert [table.unit(column) for column in range(4)] == ["", "", "%", "$"]
    assert table.unit(3, row=1) == ""
