"""The second file of a check is read in the layout of the first."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from drcli.errors import InputError
from drcli.formats.convert import to_dense
from drcli.formats.document import Document, Selection
from drcli.formats.pairing import read_copies
from drcli.formats.source import Location, Source
from drcli.formats.table.rounded import read_rounded
from drcli.tensor import Tensor

WITH_TOTALS = "Title||z,a,b,Total|A,1.25,2.25,3.5|B,3.25,4.75,8|Total,4.5,7,11.5"


@pytest.fixture
def rounded(tmp_path):
    def read(original, content):
        if isinstance(content, str):
            content = content.replace("|", "\n").encode()
        (tmp_path / "r").write_bytes(content)
        (copy,) = read_copies(
            Location(str(tmp_path / "r")), Document("a", "csv", [original]), Selection()
        )
        table = read_rounded(Source("r", content), Selection(), original)
        return to_dense(copy.values[0]).tolist(), table

    return read


def test_rounded_numbers_that_look_like_totals_or_a_header_stay_data(read_table, rounded):
    original = read_table("2018.6,2019.7,2020.9|121.2,733.4,90.1|2140.3,2752.6,2111.4").matrix
    values, result = rounded(original, "2019,2020,2021|121,733,90|2140,2753,2111")
    assert values == [[2019, 2020, 2021], [121, 733, 90], [2140, 2753, 2111]]
    assert result.checked_totals == 0


@pytest.mark.parametrize(
    ("options", "totals"),
    [([], 5), (["--only"], 0), (["--to", "tsv"], 5), (["--to", "xlsx"], 5)],
)
def test_every_way_of_writing_is_understood(options, totals, cli, read_table, rounded):
    Path("a.csv").write_text(WITH_TOTALS.replace("|", "\n"))
    content = cli("round", "a.csv", "-o", "-", "--method", "nearest", *options).out
    values, result = rounded(read_table(WITH_TOTALS).matrix, content)
    assert (values, result.checked_totals, result.wrong_total_count) == (
        [[1, 2], [3, 5]],
        totals,
        0,
    )


def test_a_total_that_does_not_add_up(read_table, rounded):
    _, result = rounded(read_table(WITH_TOTALS).matrix, "z,a,b,Total|A,1,2,4|B,3,5,8|Total,4,7,11")
    assert result.wrong_totals == [
        "the total on line 2 (A), column Total is 4, but its cells add up to 3"
    ]


def test_lines_in_another_order_are_matched_by_label(read_table, rounded):
    values, result = rounded(read_table(WITH_TOTALS).matrix, "z,b,a|Total,7,4|B,5,3|A,2,1")
    assert (values, result.checked_totals) == ([[1, 2], [3, 5]], 2)
    long = read_table("from,to,w|A,x,1.5|A,y,0.2|B,y,3").matrix
    assert rounded(long, "from,to,w|B,y,3|A,x,2")[0] == [[2, 0], [0, 3]]


def test_another_label_is_refused(read_table, rounded):
    with pytest.raises(InputError, match="no line labelled 'B'"):
        rounded(read_table(WITH_TOTALS).matrix, "z,a,b|A,1,2|C,3,5")


def test_tables_written_from_other_formats(rounded):
    assert rounded(Tensor(np.ones((2, 4))), "0,1,2,3|9,4,0,1")[0] == [[0, 1, 2, 3], [9, 4, 0, 1]]
    assert rounded(Tensor(np.ones((1, 2))), ",0,1|0,7,8")[0] == [[7, 8]]
    assert rounded(Tensor(np.ones(2)), "1|2")[0] == [1, 2]
    listed = "row,column,value|1,0,3"
    assert rounded(Tensor(sparse.eye_array(2)), listed)[0] == [[0, 0], [3, 0]]
