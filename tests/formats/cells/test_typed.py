"""Frames and Parquet: the columns that do not change keep their values and their types."""

import datetime
import decimal
import io
import subprocess
import sys

import numpy as np
import pytest

from drcli.errors import InputError
from drcli.formats.table.output import write_draws
from drcli.frames import as_frame, as_table, is_frame
from drcli.table import ColumnChange, Edit, Kind, MemoryTable, Numbers, Texts

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def frame():
    columns = {
        "name": ["a", None, "c"],
        "count": np.array([11, 22, 33], np.int16),
        "weight": [1.4, np.nan, 2.6],
        "some": pd.array([4, None, 6], "Int64"),
        "marked": ["<5", "7.7", "9"],
        "kind": pd.Categorical(["u", "v", "u"]),
        "day": pd.to_datetime(["2020-01-31"] * 3),
        "flag": [True, False, True],
        "id": pd.array([2**53 + 1, None, 5], "Int64"),
    }
    return pd.DataFrame(columns, pd.Index([7, 7, 5], name="zone"))


def nearest(table, names, **edit):
    columns = table.select(names)
    return Edit([ColumnChange(columns, np.round(table.numbers(columns)))], **edit)


@pytest.mark.parametrize("source", ["pandas", "polars", "parquet"])
def test_cells_are_read_as_in_a_file(source, opened):
    if source == "parquet":
        table = opened(frame().to_parquet())
    else:
        table = as_table(frame() if source == "pandas" else pl.from_pandas(frame()))
    first = [table.text(0, column) for column in table.select("name..id")]
    assert first == ["a", "11", "1.4", "4", "<5", "u", "2020-01-31", "True", str(2**53 + 1)]
    assert table.kinds(table.select("marked,id"))[0].tolist() == [Kind.MARK, Kind.LONG]
    assert (
        table.select("2") == table.select("count") == table.select(table.spell(table.select("2")))
    )
    assert [table.declared.get(c) for c in table.select("name,count,kind")] == [
        "text",
        None,
        "category",
    ]
    assert source == "polars" or table.declared[table.select("zone")[0]] == "index"
    kinds = table.kinds(range(table.width))
    assert table.counts.tolist() == [np.bincount(own, minlength=8).tolist() for own in kinds.T]


def test_pandas_and_parquet_keep_labels_and_types(opened, written):
    before = frame()
    expected = before.assign(weight=[1, np.nan, 3], marked=["<5", "8", "9"])
    table = as_table(before)
    pd.testing.assert_frame_equal(as_frame(table, nearest(table, "count..marked")), expected)
    pd.testing.assert_frame_equal(before, frame())
    content = written(opened(before.to_parquet()), "count..marked")[0]
    pd.testing.assert_frame_equal(pd.read_parquet(io.BytesIO(content)), expected)


def test_polars_keeps_types():
    before = pl.from_pandas(frame())
    table = as_table(before)
    after = as_frame(table, nearest(table, "count..some"))
    assert after.schema == before.schema and after["weight"].to_list() == [1, None, 3]
    assert after.drop("weight").equals(before.drop("weight"))


def test_a_type_that_cannot_hold_the_result_is_widened(opened, written):
    before = pd.DataFrame(
        {"a": np.array([126], "i1"), "b": pd.array([3], "Int64"), "c": np.ones(1, "f4")}
    )
    changes = [ColumnChange([0, 1, 2], np.array([[130, 2.5, 50_000.01]]))]
    content = written(opened(before.to_parquet()), changes=changes)[0]
    results = [as_frame(as_table(own), Edit(changes)) for own in (before, pl.from_pandas(before))]
    for result in (*results, pd.read_parquet(io.BytesIO(content))):
        assert result.to_numpy().tolist() == [[130, 2.5, 50_000.01]]


@pytest.mark.parametrize("library", [pd, pl])
def test_series_and_added_columns(library):
    series = library.Series(name="w", **{"data" if library is pd else "values": [1.2, 3.6]})
    table = as_table(series)
    result = as_frame(table, nearest(table, "w"))
    assert (type(result), result.name, result.to_list()) == (library.Series, "w", [1, 4])
    result = as_frame(table, Edit(rows=[1], after=[Numbers(["selected"], np.array([[1]]))]))
    assert (list(result.columns), result.to_numpy().tolist()) == (["w", "selected"], [[3.6, 1]])
    fresh = MemoryTable(
        "m", [Texts("z", np.array([1, 0]), ["a", "b"]), Numbers(["n"], np.ones((2, 1)))]
    )
    assert as_frame(fresh, like=series)["z"].to_list() == ["b", "a"]
    assert is_frame(series) and not is_frame(np.ones(2))


def test_a_frame_of_numbers_is_not_copied():
    values = np.ones((5, 4))
    columns = pd.MultiIndex.from_product([["N", "S"], ["m", "f"]])
    table = as_table(pd.DataFrame(values, list("abcde"), columns))
    assert table.names == ["", "N m", "N f", "S m", "S f"]
    assert np.shares_memory(table.numbers(table.select("1-")), values)
    result = as_frame(table, Edit([ColumnChange([1, 2, 3, 4], values)]))
    assert result.columns.equals(columns) and np.shares_memory(result.to_numpy(), values)


def test_parquet_keeps_types_that_no_table_has(opened, written):
    columns = {
        "tags": [["a"], []],
        "at": [datetime.time(9, 30), None],
        "price": [decimal.Decimal("1.26"), decimal.Decimal("3.61")],
    }
    before, stream = pa.table(columns, metadata={"made": "here"}), io.BytesIO()
    pq.write_table(before, stream)
    after = pq.read_table(io.BytesIO(written(opened(stream.getvalue()), "price", decimals=1)[0]))
    assert after.schema.equals(before.schema) and after.schema.metadata[b"made"] == b"here"
    assert after.to_pydict() == columns | {
        "price": [decimal.Decimal("1.3"), decimal.Decimal("3.6")]
    }


def test_csv_to_parquet_and_draws(opened, written):
    table = opened("code,year,n,n|01,2020,1.6,2|02,2021,2.2,3")
    result = pq.read_table(io.BytesIO(written(table, "3", "parquet")[0])).to_pydict()
    assert result == {"code": ["01", "02"], "year": [2020, 2021], "n": [2, 2], "n.1": [2, 3]}
    stream = io.BytesIO()
    write_draws([(table, nearest(table, "3"))] * 2, "parquet", stream)
    assert opened(stream.getvalue()).column(0).tolist() == [1, 1, 2, 2]


def test_damaged_parquet_is_named(opened):
    with pytest.raises(InputError, match="damaged or cut-short Parquet"):
        opened(frame().to_parquet()[:-20])


def test_without_pyarrow_the_error_says_what_to_install():
    code = "import sys; sys.modules['pyarrow'] = None; import drcli.formats.cells.parquet"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "InputError: Parquet needs pyarrow; run: pip install 'drcli[parquet]'" in done.stderr
