"""Frames, series and xarray's arrays go in, and come back with their labels."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import drcli

TABLE = """area,region,men,women,Total
a,north,12,31,43
b,south,7,19,26
c,north,23,4,27
d,south,11,18,29
Total,,53,72,125
"""
READERS = {"pandas": pd.read_csv, "polars": pl.read_csv}


@pytest.fixture(params=READERS)
def read(request):
    return lambda text: READERS[request.param](io.StringIO(text))


def rows(frame):
    return frame.to_numpy().tolist()


def trips():
    return pd.DataFrame({"bus": [1.0, 3.0], "car": [1.0, 1.0]}, index=["a", "b"])


def test_a_frame_is_rounded_as_its_file_is(cli, read):
    Path("a.csv").write_text(TABLE)
    written = cli("round", "a.csv", "--step", 5, "--seed", 3, "-o", "-").out.decode()
    frame = read(TABLE)
    rounded = drcli.round(frame, 5, seed=3)
    assert type(rounded) is type(frame) and rounded.equals(read(written))
    assert frame.equals(read(TABLE)) and drcli.check(frame, rounded, 5).ok
    wrong = drcli.check(frame, read(written.replace(",125", ",130")), 5)
    assert not wrong.ok and "130" in wrong.wrong_totals[0]


def test_an_index_and_its_order_are_kept():
    frame = pd.DataFrame(np.arange(6).reshape(3, 2) / 4, index=[30, 10, 20], columns=[2019, 2020])
    rounded = drcli.round(frame, seed=1)
    assert rounded.index.equals(frame.index) and rounded.columns.equals(frame.columns)
    assert rows(rounded) == drcli.round(frame.to_numpy(), seed=1).tolist()
    assert drcli.check(frame, rounded.iloc[::-1, ::-1]).ok and drcli.check(frame, rounded.values).ok


@pytest.mark.parametrize("kind", [pd.Series, pl.Series])
def test_a_series_stays_one(kind):
    rounded = drcli.round(kind([0.5, 0.25, 1.25]), seed=1)
    assert type(rounded) is kind and rounded.sum() == 2


@pytest.mark.parametrize(
    "totals",
    [
        pd.Series({"b": 100, "a": 2}),
        pd.Series({"c": 7, "b": 100, "a": 2}),
        {"b": 100, "a": 2},
        pd.DataFrame({"zone": ["b", "a"], "people": [100, 2]}),
        pl.DataFrame({"zone": ["b", "a"], "people": [100, 2]}),
        xr.DataArray([100, 2], {"zone": ["b", "a"]}),
        [2, 100],
    ],
)
def test_totals_are_matched_by_label(totals):
    assert rows(drcli.round(trips(), row_totals=totals)) == [[1, 1], [75, 25]]
    assert rows(drcli.round(trips().T, col_totals=totals)) == [[1, 75], [1, 25]]
    array = xr.DataArray(trips(), dims=["zone", "mode"])
    assert drcli.round(array, row_totals=totals).values.tolist() == [[1, 1], [75, 25]]


@pytest.mark.parametrize("totals", [pd.Series({"b": 100, "z": 2}), {"b": 1}, pd.Series([2, 100])])
def test_a_missing_label_is_named(totals):
    with pytest.raises(drcli.InputError, match="row_totals has nothing for row 'a'"):
        drcli.round(trips(), row_totals=totals)


def test_groups_come_by_name_by_row_or_by_label(read):
    frame = read(TABLE)
    regions = {"d": "south", "c": "north", "b": "south", "a": "north"}
    ways = ["region", frame["region"], regions, pd.Series(regions)]
    if isinstance(frame, pd.DataFrame):
        ways.append(frame["region"][::-1])
    for seed in range(8):
        first, *others = (drcli.round(frame, 5, seed, row_groups=own) for own in ways)
        assert all(first.equals(other) for other in others)
        assert rows(first)[0][2] + rows(first)[2][2] == 35


def test_index_and_columns_mean_what_the_options_mean(read):
    frame = read("kind,x,y\n7,1.5,2.25\n3,0.5,3.75\n")
    rounded = drcli.round(frame, seed=1, index="kind", columns=["x"], keep="y")
    assert rounded["kind"].to_list() == [7, 3] and rounded["y"].to_list() == [2.25, 3.75]
    assert rounded["x"].sum() == 2


def test_draws_of_a_frame_have_a_column(read):
    frame = read(TABLE)
    draws = drcli.round(frame, 5, seed=1, draws=3, first_draw=2)
    assert draws["draw"].to_list() == [2] * 5 + [3] * 5 + [4] * 5
    assert drcli.check(frame, draws, 5).ok


def people(read):
    rng = np.random.default_rng(0)
    lines = [f"{rng.choice(list('xyz'))},{rng.integers(8, 12)},1.5\n" for _ in range(60)]
    return read("area,age,weight\n" + "".join(lines) + "w,9,2\n")


def test_microdata_lists_every_combination_in_order(read):
    frame = people(read)
    table = drcli.round(frame, seed=1, count_by=["area", "age"])
    assert list(table.columns) == ["area", "age", "count"]
    true = rows(frame[["area", "age"]])
    assert rows(table) == [[a, b, true.count([a, b])] for a in "wxyz" for b in range(8, 12)]
    weighted = drcli.round(frame, seed=1, count_by="area", columns="weight")
    assert list(weighted.columns) == ["area", "weight"] and weighted["weight"].sum() == 92


def test_linked_tables_agree(read):
    frame, options = people(read), {"count_by": "area,age", "with_totals": True}
    table = drcli.round(frame, 5, seed=1, **options)
    grid = np.array(table["count"]).tolist()
    cells = np.reshape(grid[:16], (4, 4))
    assert sorted(grid[16:]) == sorted([*cells.sum(0), *cells.sum(1), cells.sum()])
    assert rows(table)[-1][:2] == ["Total", "Total"]
    assert drcli.check(frame, table[::-1], 5, **options).ok
    assert "missing" in drcli.check(frame, table[:-1], 5, **options).wrong_totals[0]


def cube():
    values = np.random.default_rng(0).gamma(2, 3, (3, 4, 2))
    coords = {"area": list("cab"), "age": [0, 18, 40, 65], "sex": ["F", "M"]}
    return xr.DataArray(values, coords, name="people", attrs={"units": "persons"})


def test_xarray_keeps_its_coordinates_and_is_checked_by_them():
    array = cube()
    rounded = drcli.round(array, 5, seed=1)
    assert rounded.identical(array.copy(data=drcli.round(array.values, 5, seed=1)))
    assert drcli.check(array, rounded.sortby("area").transpose("sex", ...), 5).ok
    assert not drcli.check(array, rounded.assign_coords(area=list("abc")), 5).ok
    draws = drcli.round(array, 5, seed=1, draws=2, margins=[("area", "sex")])
    assert draws.dims == ("draw", *array.dims)
    assert drcli.check(array, draws, 5, margins=["area,sex"]).ok


def test_targets_are_matched_by_name_and_label():
    truth = cube().copy(data=np.random.default_rng(1).poisson(9, (3, 4, 2)))
    by_area_age = truth.sum("sex").sortby("area").to_series()
    targets = [by_area_age, truth.sum(["area", "age"])[::-1]]
    long = pl.from_pandas(by_area_age.reset_index())
    for own in (
        targets,
        [long, targets[1]],
        {"sex": targets[1].to_series().to_dict(), ("area", "age"): long},
    ):
        rounded = drcli.round(cube(), seed=1, targets=own)
        assert (
            not (rounded - truth).sum("sex").any()
            and not (rounded - truth).sum(["area", "age"]).any()
        )
    with pytest.raises(drcli.InputError, match="no target for area 'a', age '0'"):
        drcli.round(cube(), targets=by_area_age[1:])


def test_a_long_frame_of_three_labels_keeps_every_margin():
    frame = cube().to_series().reset_index().astype({"age": str})
    frame["age"] += "+"
    change = frame.assign(people=drcli.round(frame, 5, seed=1)["people"] - frame["people"])
    for pair in (["area", "age"], ["area", "sex"], ["age", "sex"]):
        assert change.groupby(pair)["people"].sum().abs().max() < 5


def test_table_keywords_are_refused_for_arrays():
    with pytest.raises(drcli.InputError, match="index is for data frames"):
        drcli.round(np.ones((2, 2)), index="a")


DAYS = pd.date_range("2020-01-01", periods=2, name="day")
PAIRS = pd.MultiIndex.from_tuples([("north", 1), ("south", 2)])


@pytest.mark.parametrize("labels", [DAYS, PAIRS, DAYS.to_period()])
@pytest.mark.parametrize("kind", [pd.Series, dict])
def test_labels_of_any_type_match(labels, kind):
    totals = kind({labels[1]: 100, labels[0]: 2})
    frame = trips().set_axis(labels)
    assert drcli.round(frame, row_totals=totals).sum(axis=1).tolist() == [2, 100]
    assert drcli.round(frame.T, col_totals=totals).sum().tolist() == [2, 100]


def test_a_stacked_series_takes_totals_for_its_first_level():
    rounded = drcli.round(trips().stack(), row_totals=pd.Series({"b": 100, "a": 2}))
    assert rounded.tolist() == [1, 1, 75, 25]


def test_numbers_as_labels_are_not_taken_for_positions():
    frame = pd.DataFrame({"zone": [2, 0, 1], "bus": [1.5, 2.5, 3.5], "car": [1.0, 1.0, 1.0]})
    totals = pd.Series({0: 10, 1: 20, 2: 30})
    rounded = drcli.round(frame, index="zone", row_totals=totals.rename_axis("zone"))
    assert (rounded.bus + rounded.car).tolist() == [30, 10, 20]
    with pytest.raises(drcli.InputError, match="labels or their positions"):
        drcli.round(frame, index="zone", row_totals=totals)


def test_a_list_with_mostly_wrong_labels_is_not_taken_by_position():
    frame = pl.DataFrame({"name": [*"abc"], "x": [0.5, 1.5, 2.5], "y": [1.5, 0.25, 3.5]})
    with pytest.raises(drcli.InputError, match="nothing for row 'a'"):
        drcli.round(frame, row_groups=pl.DataFrame({"name": [*"cqz"], "group": [*"uuv"]}))


def days_by_area():
    coords = {"area": [*"ab"], "day": DAYS, "sex": [*"fm"], "region": ("area", [*"NS"])}
    return xr.DataArray(np.arange(1, 9).reshape(2, 2, 2) / 3, coords, ["area", "day", "sex"])


def test_targets_may_be_an_unnamed_series_or_a_wide_frame():
    x = days_by_area()
    rounded = drcli.round(x, targets=pd.Series([100, 10], DAYS[::-1]))
    assert rounded.sum(["area", "sex"]).values.tolist() == [10, 100]
    wide = pd.DataFrame([[1, 2], [3, 4]], pd.Index([*"ba"], name="area"), x.indexes["sex"])
    assert drcli.round(x, targets=wide).sum("day").values.tolist() == [[3, 4], [1, 2]]


def test_a_coordinate_serves_only_its_own_axis():
    x = days_by_area()
    assert drcli.check(x, drcli.round(x, row_groups="region"), row_groups=x.region).ok
    with pytest.raises(drcli.InputError, match="lies along area"):
        drcli.round(x, col_groups="region")


def test_a_labelled_rounding_is_never_checked_by_position():
    frame = trips() * 1.5
    rounded = drcli.round(frame, seed=1)
    assert drcli.check(frame, [rounded, rounded[::-1]]).ok
    for pair in ((frame, xr.DataArray(rounded)), (xr.DataArray(frame), rounded)):
        with pytest.raises(drcli.InputError, match="give two alike"):
            drcli.check(*pair)


def test_a_symmetric_frame_goes_by_its_labels():
    graph = pd.DataFrame(np.full((3, 3), 0.5), [*"abc"], [*"baz"])
    with pytest.raises(drcli.InputError, match="mirror image"):
        drcli.round(graph, symmetric=True)
    degrees = drcli.round(graph.to_numpy(), symmetric=True, row_totals=6).sum(axis=0)
    assert degrees.tolist() == [6, 6, 6]


@pytest.mark.parametrize("draws", [None, 2])
def test_missing_cells_of_a_data_array_stay_missing(draws):
    x = days_by_area().where(lambda own: own > 0.5)
    rounded = drcli.round(x, seed=1, draws=draws)
    assert (rounded.isnull() == x.isnull()).all() and drcli.check(x, rounded).ok
    assert abs(rounded.sum(x.dims) - x.sum()).max() < 1
    assert not drcli.check(x, rounded.fillna(1)).ok


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_columns_that_are_counted_by_keep_their_types(kind):
    people = kind(pd.DataFrame({"day": DAYS[[1, 0, 1]], "dose": [1.5, 0.5, 0.5]}))
    counts = drcli.round(people, count_by="day,dose", draws=2)
    assert list(counts["day"]) == list(DAYS.repeat(2)) * 2
    assert list(counts["dose"]) == [0.5, 1.5] * 4 and list(counts["count"]) == [1, 0, 1, 1] * 2
    assert drcli.check(people, counts, count_by="day,dose").ok
