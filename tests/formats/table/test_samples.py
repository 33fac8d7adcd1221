import pytest

from drcli.errors import InputError
from drcli.formats.source import Source
from drcli.formats.table.samples import SampleTable, read_column


def source(text):
    return Source("t.csv", text.replace("|", "\n").encode())


def test_features_and_labels():
    table = SampleTable.open(source("id,age,x,kind,y|7,30,1.5,NA,1|9,41,2,cat,-1|3,71,3.5,NA,1"))
    assert table.identifiers() == [0]
    assert table.features(table.select("x,age")).tolist() == [[1.5, 30], [2, 41], [3.5, 71]]
    assert table.column(table.select_one("kind")).values.tolist() == ["NA", "cat", "NA"]
    assert table.column(4).values.tolist() == [1, -1, 1]


@pytest.mark.parametrize("cell", ["", "NA", "cat", "nan"])
@pytest.mark.parametrize("line", [2, 3, 4])
def test_a_feature_that_is_no_number_is_located(cell, line):
    lines = ["a,b,y", "1,2,u", "3,5,v", "8,6,u"]
    lines[line - 1] = f"1,{cell},u"
    with pytest.raises(InputError, match=f"line {line}, column b"):
        SampleTable.open(source("|".join(lines))).features([0, 1])


@pytest.mark.parametrize(
    ("text", "key", "count", "expected"),
    [
        ("cat|dog", None, 2, ["cat", "dog"]),
        ("kind|cat|dog", None, 2, ["cat", "dog"]),
        ("0|1|0", None, 2, [1, 0]),
        (",y|0,1.5|1,2", None, 2, [1.5, 2]),
        ("name,region|a,N|b,S", "region", None, ["N", "S"]),
        ("a,N|b,S", "2", None, ["N", "S"]),
        ("x,zip|1.5,01001|2,20002", "zip", None, ["01001", "20002"]),
    ],
)
def test_one_column(text, key, count, expected):
    assert read_column(source(text), key, count).values.tolist() == expected


def test_a_stray_word_among_measurements_is_no_class():
    with pytest.raises(InputError, match="line 3, column y"):
        read_column(source("x,y|1,1.5|2,oops|3,2.5"), "y")
