"""Totals are found, recomputed and turned into groups. In the tables below, | ends a line."""

import io
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from drcli.formats.document import Replacement

# Each table, and what it becomes when every value of its data is replaced by 1.
RECOMPUTED = {
    "last": ("z,a,b,Total|A,1,2,3|B,2,2,4|Total,3,4,7", "z,a,b,Total|A,1,1,2|B,1,1,2|Total,2,2,4"),
    "first": ("z,All,a,b|All,9,4,5|A,4,1,3|B,5,3,2", "z,All,a,b|All,4,2,2|A,2,1,1|B,2,1,1"),
    "middle": ("z,a,Summe,b|A,5,7,2|B,2,6,4", "z,a,Summe,b|A,1,2,1|B,1,2,1"),
    "any name": ("z,m,f|N,1207,733|S,911,1140|UK,2118,1873", "z,m,f|N,1,1|S,1,1|UK,2,2"),
    "no name": ("z,m,f|N,1207,733|S,911,1140|,2118,1873", "z,m,f|N,1,1|S,1,1|,2,2"),
    "no labels": ("12.5,7.3,19.8|9.1,11.4,20.5|21.6,18.7,40.3", "1,1,2|1,1,2|2,2,4"),
    "numbered rows": ("zone,a,b|1,5,2|2,3,4|Total,8,6", "zone,a,b|1,1,1|2,1,1|Total,2,2"),
    "years": ("z,2019,2020,Total|A,5,2,7|B,3,4,7", "z,2019,2020,Total|A,1,1,2|B,1,1,2"),
    "printed digits": ("z,a|A,1.3|B,1.3|C,1.3|Total,4.0", "z,a|A,1|B,1|C,1|Total,3"),
    "printed digits, any name": (
        "z,m,f,x|N,1207.3,733.1,88.2|S,911.3,1140.8,301.7|UK,2118.7,1873.9,389.8",
        "z,m,f,x|N,1,1,1|S,1,1,1|UK,2,2,2",
    ),
    "perturbed": ("z,a,b|A,120,77|B,51,46|Total,174,121", "z,a,b|A,1,1|B,1,1|Total,2,2"),
    "blank corner": ("z,a,b,Sum|A,1,2,3|B,2,2,4|Sum,3,4,", "z,a,b,Sum|A,1,1,2|B,1,1,2|Sum,2,2,"),
    "blank cells": ("z,a,b,Total|A,-,2,2|B,2,,2", "z,a,b,Total|A,-,1,1|B,1,,1"),
    "zeros": ("z,a|A,0|B,3|C,4|D,0|Total,7", "z,a|A,1|B,1|C,1|D,1|Total,4"),
    "negative": ("z,a,b|A,-5,2|B,3,-2|Total,-2,0", "z,a,b|A,1,1|B,1,1|Total,2,2"),
    "one part": ("z,a,b|A,5,2|Total,5,2", "z,a,b|A,1,1|Total,1,1"),
    "shares": (
        "z,n,share|A,30,75.0|B,10,25.0|Total,40,100",
        "z,n,share|A,1,75.0|B,1,25.0|Total,2,100",
    ),
    "subtotals": (
        "z,a|A,1|B,2|Subtotal,3|C,4|Subtotal,4|D,2|E,3|Subtotal,5|Total,12",
        "z,a|A,1|B,1|Subtotal,2|C,1|Subtotal,1|D,1|E,1|Subtotal,2|Total,5",
    ),
    "subtotals first": (
        "z,a,b|Land,1107,902|North,430,519|A,129,307|B,301,212|South,677,383|C,555,81|D,122,302",
        "z,a,b|Land,4,4|North,2,2|A,1,1|B,1,1|South,2,2|C,1,1|D,1,1",
    ),
    "subtotals and a lone line": (
        "z,a|A,1|B,2|North total,3|C,9|D,2|E,3|South total,5|Total,17",
        "z,a|A,1|B,1|North total,2|C,1|D,1|E,1|South total,2|Total,5",
    ),
    "subtotal columns": (
        "z,Jan,Feb,Q1,Apr,May,Q2,Year|A,12,31,43,57,8,65,108|B,71,25,96,19,44,63,159",
        "z,Jan,Feb,Q1,Apr,May,Q2,Year|A,1,1,2,1,1,2,4|B,1,1,2,1,1,2,4",
    ),
    "across blocks": (
        "r,s,a,b|N,m,1,2|N,f,3,4|S,m,5,6|S,f,7,9|Total,m,6,8|Total,f,10,13",
        "r,s,a,b|N,m,1,1|N,f,1,1|S,m,1,1|S,f,1,1|Total,m,2,2|Total,f,2,2",
    ),
    "across a two-line header": (
        ",N,,S,,Total,|z,m,f,m,f,m,f|A,1,2,3,5,4,7",
        ",N,,S,,Total,|z,m,f,m,f,m,f|A,1,1,1,1,2,2",
    ),
    "long": (
        "r,s,n|N,m,1|N,f,2|N,Total,3|S,m,4|S,Total,4|Total,m,5|Total,f,2|Total,Total,7",
        "r,s,n|N,m,1|N,f,1|N,Total,2|S,m,1|S,Total,1|Total,m,2|Total,f,1|Total,Total,3",
    ),
    "long, one line": (
        "from,to,n|A,x,1|A,y,2|B,x,4|Total,,7",
        "from,to,n|A,x,1|A,y,1|B,x,1|Total,,3",
    ),
    "long, numeric ids": (
        "from,to,n|1,7,1|1,8,2|2,7,4|Total,,7",
        "from,to,n|1,7,1|1,8,1|2,7,1|Total,,3",
    ),
    "long, any name": (
        "r,s,n|N,m,1207|N,f,733|S,m,911|S,f,1140|UK,m,2118|UK,f,1873",
        "r,s,n|N,m,1|N,f,1|S,m,1|S,f,1|UK,m,2|UK,f,2",
    ),
    "long, subtotals": (
        "r,d,n|N,a,1|N,b,2|N total,,3|S,c,4|S,d,5|S total,,9|Total,,12",
        "r,d,n|N,a,1|N,b,1|N total,,2|S,c,1|S,d,1|S total,,2|Total,,4",
    ),
    "an average": ("z,a|A,1|B,4|Total,5|Mean,2.5", "z,a|A,1|B,1|Total,2|Mean,2.5"),
    "average as a grade": ("z,a|Good,1|Poor,4|Average,9", "z,a|Good,1|Poor,1|Average,1"),
    "named like a label": (
        "z,north,south,country|a,1207,733,1940|b,911,1140,2051",
        "z,north,south,country|a,1,1,2|b,1,1,2",
    ),
    "chance": ("z,a,b|A,1,2|B,2,1|C,3,3", "z,a,b|A,1,1|B,1,1|C,1,1"),
    "chance, tens": ("z,a,b,c|N,10,20,30|S,20,30,50", "z,a,b,c|N,1,1,1|S,1,1,1"),
    "chance, halves": ("0.5,0.25,0.25|0.5,0.25,0.25", "1,1,1|1,1,1"),
    "chance, products": ("1,2,3|2,4,6|3,6,9", "1,1,1|1,1,1|1,1,1"),
    "a name alone": ("z,a,total area|A,5,90|B,2,41", "z,a,total area|A,1,1|B,1,1"),
    "the only column": ("z,Total|A,5|B,2", "z,Total|A,1|B,1"),
}


def with_ones(table):
    values = table.matrix.values
    ones = (
        replace(values, data=np.ones_like(values.data)) if table.is_long else np.ones_like(values)
    )
    stream = io.BytesIO()
    table.document.rewrite(Replacement([ones], Fraction(1)), stream)
    return stream.getvalue().decode().strip().replace("\n", "|")


def groups(tensor, axis):
    return [g.codes.tolist() for g in tensor.groupings if g.axis == axis]


@pytest.mark.parametrize("name", RECOMPUTED)
def test_recomputed(name, read_table):
    text, expected = RECOMPUTED[name]
    assert with_ones(read_table(text)) == expected


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("z,a|A,1|B,2|C,3", {"totals": "C"}, "z,a|A,1|B,1|C,2"),
        (
            "from,to,m,f,Total|A,x,3,4,7|A,y,5,1,6",
            {"key": "m"},
            "from,to,m,f,Total|A,x,1,4,5|A,y,1,1,2",
        ),
        ("z,a|A,1|B,2|C,9", {"totals": "C"}, "z,a|A,1|B,1|C,2"),
        ("1,2,3|5,4,9", {"totals": "column:3"}, "1,1,2|1,1,2"),
        ("z,a|A,1|B,2|Total,3", {"totals": "none"}, "z,a|A,1|B,1|Total,1"),
        ("r,s,n|N,m,1|N,f,2|N,T,3", {"totals": "T"}, "r,s,n|N,m,1|N,f,1|N,T,2"),
        (
            "z,hh,x,a,b|A,79,5,31,48|B,52,1,45,7",
            {"columns": "a,b"},
            "z,hh,x,a,b|A,2,5,1,1|B,2,1,1,1",
        ),
        ("z,a,b,c,Total|A,3,4,0.25,7.25", {"columns": "a,b"}, "z,a,b,c,Total|A,1,1,0.25,2.25"),
        ("z,a,b,Total|A,3,4,7|B,1,1,2", {"columns": "Total"}, "z,a,b,Total|A,3,4,1|B,1,1,1"),
    ],
)
def test_options(text, options, expected, read_table):
    assert with_ones(read_table(text, **options)) == expected


def test_subtotals_become_nested_groups(read_table):
    text = (
        "z,a|A,1|B,2|Subtotal,3|C,4|D,5|Subtotal,9|East total,12|E,20|F,30|West total,50|Total,62"
    )
    matrix = read_table(text).matrix
    assert groups(matrix, 0) == [[0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 2, 2]]
    assert not groups(matrix, 1)
    assert groups(read_table(RECOMPUTED["subtotal columns"][0]).matrix, 1) == [[0, 0, 1, 1]]


def test_subtotals_in_a_long_table_become_groups(read_table):
    rows = {"A": (129, 307), "B": (301, 212), "N": (430, 519), "C": (555, 81), "D": (122, 302)}
    rows["South"] = (677, 383)
    lines = [
        f"{row},{s},{n}" for row, pair in rows.items() for s, n in zip("mf", pair, strict=True)
    ]
    table = read_table("|".join(["area,sex,n", *lines]).replace("N,", "North,"))
    assert table.rows == ["A", "B", "C", "D"]
    assert groups(table.matrix, 0) == [[0, 0, 1, 1]]


def as_text(values, labels):
    header = ",".join(["name", *(f"c{j}" for j in range(values.shape[1]))])
    rows = (",".join([name, *map(str, row)]) for name, row in zip(labels, values, strict=True))
    return "|".join([header, *rows])


def made_up_names(random, count):
    return ["".join(random.choice(list("bcdfghkpqvwxz"), 7)) for _ in range(count)]


@pytest.mark.parametrize("largest", [1, 3, 20, 1000])
def test_random_counts_have_no_totals(largest, read_table):
    random = np.random.default_rng(largest)
    for _ in range(60):
        values = random.integers(0, largest + 1, (random.integers(2, 60), random.integers(1, 30)))
        assert read_table(as_text(values, made_up_names(random, len(values)))).shape == values.shape


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("blocks", [2, 7, 1200])
def test_unnamed_subtotals_in_random_tables(blocks, first, read_table):
    random = np.random.default_rng(blocks)
    for width in (3, 25):
        parts = [random.integers(0, 900, (random.integers(2, 7), width)) for _ in range(blocks)]
        order = slice(None, None, -1 if first else 1)
        lines = [np.vstack([part, part.sum(axis=0)][order]) for part in parts]
        values = np.vstack([*lines, np.vstack(parts).sum(axis=0)])
        table = read_table(as_text(values, made_up_names(random, len(values))))
        assert table.data == np.vstack(parts).tolist()
        sizes = [len(part) for part in parts]
        assert groups(table.matrix, 0)[0] == np.repeat(range(blocks), sizes).tolist()


def test_every_margin_of_nine_crossed_labels_is_recomputed(cli, monkeypatch):
    cube = np.random.default_rng(0).integers(100, 999, (2,) * 9) / 10
    for axis in range(9):
        cube = np.concatenate([cube, cube.sum(axis, keepdims=True)], axis)
    lines = [
        ",".join([*(("a", "b", "Total")[at] for at in index), f"{value:.1f}"])
        for index, value in np.ndenumerate(cube)
    ]
    text = "\n".join([",".join([*(f"k{at}" for at in range(9)), "value"]), *lines]).encode()
    arguments = ("round", "-", "--index", "1-9", "--totals", "Total")
    written = cli(*arguments, stdin=text).out.splitlines()[1:]
    rounded = np.array([int(line.rpartition(b",")[2]) for line in written]).reshape(cube.shape)
    for axis in range(9):
        first, second, total = np.moveaxis(rounded, axis, 0)
        assert np.array_equal(first + second, total)
    monkeypatch.setattr("drcli.formats.table.keyed.MAX_LINES_PASSED", 0)
    assert "too many ways" in cli(*arguments, stdin=text).err
