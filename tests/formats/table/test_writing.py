"""What comes out: the same bytes but for the data, `--only`, and fresh tables."""

import csv
import io
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from drcli.formats.table.document import write_csv
from drcli.tensor import Tensor

EXAMPLE = Path(__file__).parents[3] / "examples" / "households.csv"
GERMAN = (
    "Bevölkerung\n\nNr;Gebiet;Männer;Frauen;Summe;Lage\n"
    '01001;"Groß; Süd"; {} ;"{}";{};a\n\n01002;NA;-;{};{};\n\nQuelle: Amt, 2020'
)


def nearest(cli, content, *options):
    result = cli("round", "-", "--method", "nearest", *options, stdin=content)
    assert result.status == 0, result.err
    return result


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "cp850"])
def test_all_but_the_data_comes_back_byte_for_byte(encoding, line_end, cli):
    def saved(*numbers):
        return GERMAN.format(*numbers).replace("\n", line_end).encode(encoding)

    result = nearest(cli, saved("1.200,26", "0,04", "1.200,30", "2,98", "2,98"), "--step", "0.1")
    assert result.out == saved("1200,3", "0,0", "1200,3", "3,0", "3,0")


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("0.1", b"0.3,-0.7,0.0"),
        ("1/16", b"0.3125,-0.6875,0.0000"),
        ("1/3", b"0.3333333333333333,-0.6666666666666666,0"),
        ("5", b"0,0,0"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_multiples_are_written_exactly(step, expected, dtype, cli):
    assert nearest(cli, b"0.31,-0.68,-0.01", "--step", step, "--dtype", dtype).out == expected


def test_a_decimal_comma_is_quoted_between_commas(cli):
    result = nearest(cli, b'z,a,b\nA,"1,26",2\n', "--step", "0.1")
    assert result.out == b'z,a,b\nA,"1,3","2,0"\n'


def test_a_long_table_keeps_its_lines(cli):
    result = nearest(cli, b"to,from,w\nb,A,1.6\na,B,0.2\nb,A,2.7\n")
    assert result.out == b"to,from,w\nb,A,2\na,B,0\nb,A,3\n"


def test_only_leaves_out_the_numbers_that_the_summary_warns_of(cli):
    table = b"Year,2020\n\nz,a,secret,b\nA,1.6,77.7,2.2\nB,0.2,88.8,4.1\n"
    whole = nearest(cli, table, "--columns", "a,b")
    assert b"77.7" in whole.out
    assert "unrounded: secret" in whole.err and "the numbers on line 1" in whole.err
    only = nearest(cli, table, "--columns", "a,b", "--only")
    assert only.out == b"z,a,b\nA,2,2\nB,0,4\n"
    assert "unrounded" not in only.err


def test_another_table_format_keeps_labels_and_totals(cli):
    table = b'Title\n\nz\ta\tb\tTotal\nA, "x"\t1.6\t-\t1.6\nB\t0.2\t4.1\t4.3\n'
    result = nearest(cli, table, "--to", "csv")
    assert result.out == b'z,a,b,Total\n"A, ""x""",2,-,2\nB,0,4,4\n'
    assert "own format" in result.err


@pytest.mark.parametrize("step", ["5", "0.5"])
def test_the_example_adds_up_as_published(step, cli):
    result = cli("round", EXAMPLE, "-o", "-", "--step", step, "--seed", 1)
    rows = list(csv.reader(io.StringIO(result.out.decode())))[3:12]
    cells = np.array([[0 if cell == "-" else float(cell) for cell in row[2:]] for row in rows])
    assert not (cells % float(step)).any()
    assert (cells[:, :3].sum(axis=1) == cells[:, 3]).all()
    assert (cells[[3, 7, 8]] == [cells[:3].sum(0), cells[4:7].sum(0), cells[3] + cells[7]]).all()
    assert "North total" in result.err
    assert cli("check", EXAMPLE, "-", "--step", step, stdin=result.out).status == 0
    tampered = cli(
        "check", EXAMPLE, "-", "--step", step, stdin=result.out.replace(b"l,17", b"l,18")
    )
    assert tampered.status == 1
    assert "line 12 (Total), column no car" in tampered.err


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        (Tensor(np.array([[1, 2], [3, -4]])), "1,2\n3,-4\n"),
        (Tensor(np.array([1, 2])), "1\n2\n"),
        (Tensor(np.array([[1, 2]]), labels=(None, ["a", "b"])), "a,b\n1,2\n"),
        (Tensor(np.array([[1, 2]]), labels=(['x,"'], None)), ',0,1\n"x,""",1,2\n'),
        (Tensor(sparse.csr_array([[0, 2], [3, 0]])), "row,column,value\n0,1,2\n1,0,3\n"),
        (
            Tensor(sparse.csr_array([[0, 2]]), labels=(["é"], ["", "b"])),
            "row,column,value\né,b,2\n",
        ),
    ],
)
def test_fresh_tables(matrix, expected):
    stream = io.BytesIO()
    write_csv([matrix], Fraction(1), stream)
    assert stream.getvalue().decode() == expected


def test_a_table_of_many_chunks(cli):
    values = np.random.default_rng(0).normal(0, 1000, (30_000, 7))
    np.savetxt("a.csv", values, delimiter=",", fmt="%.17g")
    assert cli("round", "a.csv", "--method", "nearest").status == 0
    assert (np.loadtxt("a.rounded.csv", delimiter=",") == np.rint(values)).all()
