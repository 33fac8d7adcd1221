"""What comes out as CSV or TSV: the same bytes but for the changes, or fresh lines."""

import io

import numpy as np
import pytest

from drcli.formats.table.output import write_draws
from drcli.table import ColumnChange, Edit, MemoryTable, Numbers, Texts

GERMAN = (
    "Bevölkerung\n\nNr;Gebiet;Männer;Frauen;Lage\n"
    '01001;"Groß; Süd"; {} ;"{}";a\n\n01002;NA;-;{};\n\nQuelle: Amt, 2020'
)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "cp850"])
def test_all_but_the_changes_comes_back_byte_for_byte(encoding, line_end, opened, written):
    def saved(*numbers):
        return GERMAN.format(*numbers).replace("\n", line_end).encode(encoding)

    table = opened(saved("1.200,26", "0,04", "2,98"))
    assert written(table, "3-4", decimals=1)[0] == saved("1200,3", "0,0", "3,0")


def test_signs_stay_with_their_numbers(opened, written):
    table = opened('z,a,b|A,"$1,033.336",9.26%|B,-$0.5,<5|C,7,12 €')
    assert written(table, "a,b")[0].decode() == 'z,a,b\nA,"$1033",9%\nB,$0,<5\nC,7,12 €\n'
    assert (
        written(table, "a,b", "tsv")[0].decode() == "z\ta\tb\nA\t$1033\t9%\nB\t$0\t<5\nC\t7\t12 €\n"
    )


@pytest.mark.parametrize("format", ["csv", "tsv"])
def test_each_change_has_its_own_decimals_and_cells(format, opened, written):
    table = opened("z,n,share|A,1.2,0.40|B,-,0.60|C,3.3,")
    counts = ColumnChange([1], np.array([[1], [9], [3]]))
    shares = ColumnChange(
        [2], np.array([[np.nan], [0.5], [0.75]]), 2, np.array([[1], [0], [1]], bool)
    )
    text = written(table, format=format, changes=[counts, shares])[0]
    assert text.replace(b"\t", b",") == b"z,n,share\nA,1,\nB,-,0.60\nC,3,0.75\n"


def test_a_decimal_comma_is_quoted_between_commas(opened, written):
    assert written(opened('z,a,b|A,"1,26",2'), "a,b", decimals=1)[0] == b'z,a,b\nA,"1,3","2,0"\n'


def test_only_some_rows_and_columns(opened, written):
    table = opened("Year,2020||,N,,S|z,secret,a,b|A,77.7,1.6,2.2|B,88.8,0.2,4.1|Total,1,2,3")
    assert "copied unrounded: the numbers on line 1" in written(table, "a,b")[1]
    text, notes = written(table, "a,b", columns=[0, 2, 3], rows=[0, 1], only=True)
    assert (text, notes) == (b",N,S\nz,a,b\nA,2,2\nB,0,4\n", "")


def test_added_columns(opened, written):
    added = [Numbers(["selected"], np.array([[1], [0]])), Texts("why", np.array([0, 0]), ["a;b"])]
    table = opened(b"Title\r\n\r\nz;w;note\r\nA;1,5;x\r\nB;2\r\n")
    expected = b'Title\r\n\r\nz;w;note;selected;why\r\nA;1,5;x;1;"a;b"\r\nB;2;;0;"a;b"\r\n'
    assert written(table, after=added)[0] == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"Title\n\nz;a\nA;1,5", b"draw;z;a\n1;A;1\n2;A;2"),
        (b"1.5,2\n", b"draw,0,1\n1,1.5,1\n2,1.5,2\n"),
        (b'"V1"\n"r" 1.5\n', b'draw "" "V1"\n1 "r" 1\n2 "r" 2\n'),
    ],
)
def test_draws(content, expected, opened):
    table, stream = opened(content), io.BytesIO()
    write_draws(
        [(table, Edit([ColumnChange([1], np.array([[n]]))])) for n in (1, 2)], "csv", stream
    )
    assert stream.getvalue() == expected
    assert opened(expected, like=table).column(2).tolist() == [1, 2]


def test_labels_never_become_formulas_and_still_match(opened, written):
    labels = ["=1+1", "+x", "-a", "@b", "'=c", "-5", "-", "it's", 'q,"']
    table = MemoryTable("m", [Texts("=z", np.arange(9), labels), Numbers(["n"], np.ones((9, 1)))])
    text = written(table, format="csv")[0]
    assert text.split()[:8] == b"'=z,n '=1+1,1 '+x,1 '-a,1 '@b,1 ''=c,1 -5,1 -,1".split()
    again = opened(text)
    assert (again.names[0], list(again.coded(0).levels)) == ("=z", labels)
    assert written(opened("z,n|=A1,1"))[0] == b"z,n\n=A1,1\n"


def test_fresh_numbers_are_exact(written):
    parts = [
        Numbers(["a"], np.array([[2**53 + 1], [-7]])),
        Numbers(["b"], np.array([[2**64 - 1], [0]], np.uint64)),
        Numbers(["c"], np.array([[0.1], [np.nan]], np.float32), 2),
        Numbers(["d"], np.array([[1 / 3], [-0.0]]), 1),
    ]
    assert written(MemoryTable("m", parts, header=False), format="csv")[0] == (
        b"9007199254740993,18446744073709551615,0.10,0.3333333333333333\n-7,0,,0.0\n"
    )


def test_a_table_of_many_chunks(opened, written):
    values, text = np.random.default_rng(0).normal(0, 1000, (30_000, 7)), io.BytesIO()
    np.savetxt(text, values, delimiter=",", fmt="%.17g")
    table = opened(text.getvalue())
    assert np.array_equal(table.numbers(range(7)), values)
    assert (np.loadtxt(io.BytesIO(written(table, "1-")[0]), delimiter=",") == np.rint(values)).all()
