"""Random input: the splitter against the csv module, numbers against float, and damaged tables."""

import csv
import io
import os
import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drcli.binding.table import Cells, Kind
from drcli.errors import InputError
from drcli.formats.document import Replacement, Selection
from drcli.formats.source import Source
from drcli.formats.table.grid import Grid
from drcli.formats.table.rounded import read_rounded
from drcli.formats.table.text import write_tsv

ROUNDS = int(os.environ.get("DRCLI_FUZZ_ROUNDS", "600"))
SEEDS = [
    b"Title\n\nzone,2019,2020,Total\n01,1.5,2,3.5\n02,-,4,4\nTotal,1.5,6,7.5\n\nSource: x, 2020\n",
    b"r,s,n\nN,m,1\nN,f,2\nN,Total,3\nS,m,4\nS,Total,4\nTotal,m,5\nTotal,f,2\nTotal,Total,7\n",
    b'"";"a";"b"\r\n"1";1.200,5;2\r\n"2";3,25;4\r\n',
    b"1 7 0.5\n1 8 0.5\n2 7 1.0\n",
    b",N,,S,,Total,\nz,m,f,m,f,m,f\nA,1,2,3,5,4,7\nB,9,9,0,0,9,9\n",
    b"a\tb\nN\t430\t519\nA\t129\t307\nB\t301\t212\nS\t677\t383\nC\t555\t81\nD\t122\t302\n",
]
PIECES = [
    *(bytes([byte]) for byte in b'\n\n\r,,;\t "0019.-#\xff'),
    *(b"Total", b"NA", b"nan", b"1e308", b"1e-300", b"2020", b"id", b"all", b"share", b"\n\n"),
]
OPTIONS = [{}] * 6 + [
    *({"columns": text} for text in ("2", "2-", "3", "2-3")),
    *({"index": text} for text in ("1", "1,2", "none", "2,1,3")),
    *({"totals": text} for text in ("none", "Total", "row:2", "column:2", "N")),
]
FINDS = [
    (b",N,,S,,Total,\nz,m,f,m,f,m,f\nA,1,2,3,5,4,7\nB,9,9,0,02id209\n", {"columns": "2-3"}),
    (b"-9 0,\n", {}),
    (b"1\xff 7 0,", {"index": "none"}),
    (b"\t0010,\n2020-all#", {"columns": "2-"}),
    (b"#2020Total\r1\t1e308", {"totals": "column:2"}),
    (b"zone,a,b,Total\n01,10.5,2,3.5\n02,-,4,4\nTotal,1.5,6,7.5\n", {"columns": "3"}),
]


@given(
    st.lists(st.lists(st.text('a1,;"\n\r\t é', max_size=5), min_size=1, max_size=4), max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_cells_are_those_that_the_csv_module_wrote(rows, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    grid = Grid("t", Cells(memoryview(text.getvalue().encode()), delimiter, "."))
    assert grid.cells.counts.tolist() == [len(row) for row in rows]
    for line, row in enumerate(rows):
        assert grid.texts(line, np.arange(len(row))) == [cell.strip(" \t") for cell in row]


@given(
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(["", ".3f", ",.2f", ".18e", "+g"]),
    st.sampled_from(".,"),
)
def test_numbers_are_read_as_float_reads_them(value, style, decimal):
    text = format(value, style)
    written = text if decimal == "." else text.translate(str.maketrans(".,", ",."))
    cells = Cells(memoryview(written.encode()), ";", decimal)
    if len(text) < 400:
        assert cells.kinds[0, 0] >= Kind.NONFINITE
        assert cells.values[0, 0] == float(text.replace(",", ""))


def damaged(chance):
    text = bytearray(chance.choice(SEEDS))
    for _ in range(chance.randint(1, 5)):
        at = chance.randrange(len(text) + 1)
        text[at : at + chance.choice([0, 0, 1, 1, 3, 20])] = chance.choice([b"", *PIECES])
    return bytes(text)


def read_write_and_read_again(content, options, read_table):
    """Whatever is accepted can be written, and reads back as the same data."""
    try:
        table = read_table(content, **options)
    except InputError as error:
        assert "\n" not in str(error)
        return
    if np.abs(table.data).max() > 1e9 or (np.array(table.data) * 100 % 1).any():
        return
    outputs = [io.BytesIO() for _ in range(3)]
    for only in (False, True):
        replacement = Replacement([table.matrix.values], Fraction(1, 100), only)
        table.document.rewrite(replacement, outputs[only])
    write_tsv([table.matrix], Fraction(1, 100), outputs[2])
    again = read_rounded(Source("r", outputs[0].getvalue()), Selection(**options), table.matrix)
    values = again.document.tensors[0].values
    assert (values.data if table.is_long else values).tolist() == table.data
    assert again.wrong_total_count == 0


@pytest.mark.filterwarnings("error")
def test_damaged_tables_are_read_or_refused_in_one_line(read_table):
    chance = random.Random(ROUNDS)
    for _ in range(ROUNDS):
        content, options = damaged(chance), chance.choice(OPTIONS)
        try:
            read_write_and_read_again(content, options, read_table)
        except Exception as error:
            error.add_note(repr((content, options)))
            raise


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("content", "options"), FINDS)
def test_past_finds(content, options, read_table):
    read_write_and_read_again(content, options, read_table)
