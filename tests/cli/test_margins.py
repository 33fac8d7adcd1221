"""The options of `round` and `check` for sums that cross."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

X = np.random.default_rng(0).gamma(2, 3, (6, 4, 3))


def rows(name):
    return list(csv.reader(Path(name).read_text().splitlines()))


@pytest.mark.parametrize("suffix", ["npy", "npz", "h5", "csv", "parquet"])
def test_three_axes_in_every_format(cli, suffix):
    np.save("a.npy", X)
    done = cli("round", "a.npy", "-o", f"b.{suffix}", "--seed", 1, "--report", "r.json")
    assert done.status == 0 and "68 to keep, 0 missed" in done.err and "warning" not in done.err
    report = json.loads(Path("r.json").read_text())
    assert (report["kept_sums"], report["missed_sums"]) == (68, 0)
    assert 0 < report["worst_sum_error"] < 1 and report["mended"] >= 0
    assert cli("check", "a.npy", f"b.{suffix}").status == 0


def test_margins_are_those_that_are_checked(cli):
    np.save("a.npy", X)
    assert cli("round", "a.npy", "--margins", "0", "--margins", "2", "--seed", 1).status == 0
    assert cli("check", "a.npy", "a.rounded.npy", "--margins", "0", "--margins", "2").status == 0
    done = cli("check", "a.npy", "a.rounded.npy")
    assert done.status == 1 and "the sum for axis" in done.err


def test_a_miss_is_a_warning_even_when_quiet_and_fails_the_check(cli):
    Path("a.csv").write_text("from,to,chance\na,b,0.5\nb,c,0.5\nc,a,0.5\n")
    done = cli("round", "a.csv", "--symmetric", "-q", "--seed", 1, "--report", "r.json")
    assert done.status == 0 and "warning: a.csv: 1 of the 4 sums" in done.err
    assert json.loads(Path("r.json").read_text())["worst_sum_error"] == 1
    assert cli("check", "a.csv", "a.rounded.csv", "--symmetric").status == 1
    assert cli("check", "a.csv", "a.rounded.csv", "--symmetric", "--slack", 1).status == 0


def test_a_matching_stays_one_and_the_summary_points_to_the_option(cli):
    Path("a.csv").write_text(",a,b,c,d\na,0,.5,.5,0\nb,.5,0,0,.5\nc,.5,0,0,.5\nd,0,.5,.5,0\n")
    assert "--symmetric" in cli("round", "a.csv").err
    for seed in range(8):
        done = cli("round", "a.csv", "--symmetric", "--seed", seed, "--force")
        matching = np.array([row[1:] for row in rows("a.rounded.csv")[1:]], int)
        assert (matching == matching.T).all() and (matching.sum(0) == 1).all()
        assert "--symmetric" not in done.err


def test_sums_that_would_not_fit_are_refused_at_the_start(cli):
    np.save("a.npy", np.zeros((4,) * 10, np.float32))
    done = cli("round", "a.npy", "--memory", "2G")
    assert done.status == 2 and "--margins" in done.err


def test_draws_that_could_not_fit_on_the_disk_are_refused(cli):
    np.save("a.npy", X)
    done = cli("round", "a.npy", "--draws", 10**15)
    assert done.status == 2 and "free; ask for fewer" in done.err


def long_table():
    lines = [
        f"{'NS'[area // 2]},a{area},{age},{sex},{X[area, number, int(sex == 'M')]:.2f}\n"
        for area in range(4)
        for number, age in enumerate(["young", "middle", "old"])
        for sex in "FM"
    ]
    Path("a.csv").write_text("region,area,age,sex,people\n" + "".join(lines))


def test_with_totals_adds_every_kept_margin_to_a_long_table(cli):
    long_table()
    assert cli("round", "a.csv", "--with-totals", "--seed", 1).status == 0
    header, *published = rows("a.rounded.csv")
    assert header == rows("a.csv")[0] and len(published) == (4 + 2 + 1) * 4 * 3
    assert ["N", "Total", "Total", "F"] in [row[:4] for row in published]
    for *labels, value in published:
        for name, slack in (("a.csv", 0.999), ("a.rounded.csv", 0)):
            cells = [row for row in rows(name)[1:] if "Total" not in row]
            own = [
                c for c in cells if all(a in ("Total", b) for a, b in zip(labels, c, strict=False))
            ]
            assert abs(int(value) - sum(float(cell[-1]) for cell in own)) <= slack
    assert cli("check", "a.csv", "a.rounded.csv", "--with-totals").status == 0
    published[-1][-1] = "7"
    Path("b.csv").write_text("\n".join(map(",".join, [header, *published])))
    assert cli("check", "a.csv", "b.csv", "--with-totals").status == 1


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("sex,n\nM,40\nF,60\nTotal,100\n", None),
        ("gender,n,remarks\nM,40,about\nF,60,\n", None),
        ("gender,region,n\nF,N,70\nF,S,30\n", "gender is no axis or grouping"),
        ("sex,n\nM,40\nF,61\n", "in all, regions.csv adds up to 100 and second.csv to 101"),
        ("sex,n\nM,100\n", "second.csv has no target for sex 'F'"),
        ("sex,n\nM,40\nW,60\n", "line 3, column sex has 'W'"),
        ("sex,n\nM,40\nF,30\nF,30\n", "an earlier row has the same labels"),
        ("colour,n\nred,100\n", "colour is no axis or grouping"),
        ("sex,n,m\nM,40,1\nF,60,1\n", "one column of targets"),
    ],
)
def test_targets_are_met_or_named(cli, second, message):
    long_table()
    Path("regions.csv").write_text("region,n\nS,30\nN,70\n")
    Path("second.csv").write_text(second)
    options = ["--targets", "regions.csv", "--targets", "second.csv"]
    done = cli("round", "a.csv", *options)
    if message:
        assert done.status == 2 and message in done.err
        return
    for label, wanted in {"N": 70, "S": 30, "F": 60, "M": 40}.items():
        assert sum(int(row[-1]) for row in rows("a.rounded.csv") if label in row) == wanted
    assert cli("check", "a.csv", "a.rounded.csv", *options).status == 0


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "npy", "h5"])
@pytest.mark.parametrize("by", ["age", "area,age"])
def test_microdata_in_every_format(cli, suffix, by):
    Path("a.csv").write_text("id,area,age\n1,b,10\n2,a,9\n3,b,10\n4,b,9.0\n")
    assert cli("round", "a.csv", "--count-by", by, "-o", f"b.{suffix}").status == 0
    assert cli("check", "a.csv", f"b.{suffix}", "--count-by", by).status == 0
    if (suffix, by) == ("csv", "area,age"):
        assert Path("b.csv").read_text() == "area,age,count\na,9,1\na,10,0\nb,9,1\nb,10,2\n"


def test_a_copy_without_totals_is_checked_without_their_remainders(cli):
    Path("a.csv").write_text("area,x,y\na,112,231\nb,307,419\nTotal,1000,2000\n")
    for name, options in (("b.csv", []), ("c.csv", ["--only"]), ("d.npy", [])):
        assert cli("round", "a.csv", "--step", 5, "-o", name, *options).status == 0
        assert cli("check", "a.csv", name, "--step", 5).status == 0


def test_a_question_repeats_the_whole_command(cli):
    Path("a b.csv").write_text("age,sex,ethnic,n\ny,F,1,12\ny,F,2,7\ny,M,1,31\ny,M,2,9\n")
    done = cli("round", "a b.csv", "--step=5", "--seed", 1)
    assert done.status == 2
    assert "\n  drcli round 'a b.csv' --step=5 --seed 1 --index " in done.err


def reported(cli, *arguments):
    cli(*arguments, "--report", "report.json")
    return json.loads(Path("report.json").read_text())


@pytest.mark.parametrize("shape", [(9, 8), (5, 4, 3)])
def test_the_report_counts_the_sums_that_nearest_misses(cli, shape):
    np.save("a.npy", np.random.default_rng(0).random(shape) * 0.7)
    rounding = reported(cli, "round", "a.npy", "--method", "nearest", "-o", "b.npy")
    assert rounding["missed_sums"] == reported(cli, "check", "a.npy", "b.npy")["missed_sums"] > 0


def test_check_measures_rows_that_are_not_kept(cli):
    x = np.random.default_rng(0).random((6, 30))
    np.save("a.npy", x)
    cli("round", "a.npy", "--margins", "1", "-o", "b.npy")
    report = reported(cli, "check", "a.npy", "b.npy", "--margins", "1")
    assert report["max_row_error"] == pytest.approx(abs((np.load("b.npy") - x).sum(1)).max())


def test_a_long_table_costs_by_its_cells(cli):
    labels = np.random.default_rng(0).integers(1000, size=(1500, 4))
    lines = [f"a{a},b{b},c{c},d{d},0.4" for a, b, c, d in labels]
    Path("a.csv").write_text("\n".join(["a,b,c,d,value", *lines]))
    assert cli("round", "a.csv", "-o", "b.csv", "--seed", 1).status == 0
    assert sum(int(line[-1]) for line in Path("b.csv").read_text().split()[1:]) == 600


def test_check_matches_axes_by_name(cli):
    xarray = pytest.importorskip("xarray")
    values = np.random.default_rng(0).random((3, 3, 3)) * 9
    xarray.DataArray(values, dims=[*"abc"], name="v").to_netcdf("a.nc")
    cli("round", "a.nc", "-o", "b.nc", "--seed", 1)
    xarray.load_dataarray("b.nc").transpose(*"bca").to_netcdf("c.nc")
    assert cli("check", "a.nc", "c.nc").status == 0


def test_added_totals_keep_a_name_beside_its_code(cli):
    Path("a.csv").write_text("code,name,sex,n\n01,x,f,1\n01,x,m,2\n02,y,f,4\n02,y,m,3\n")
    assert cli("round", "a.csv", "--with-totals", "-o", "b.csv").status == 0
    written = rows("b.csv")
    assert written[:5] == rows("a.csv") and ["02", "y", "Total", "7"] in written
    assert ["Total", "Total", "f", "5"] in written
    assert cli("check", "a.csv", "b.csv", "--with-totals").status == 0


def test_no_totals_are_added_over_a_suppressed_cell(cli):
    Path("a.csv").write_text("area,sex,n\nx,f,11\nx,m,<5\ny,f,14\ny,m,13\n")
    done = cli("round", "a.csv", "--with-totals", "-o", "b.csv")
    assert done.status == 2 and "'<5'" in done.err and "totals are unknown" in done.err


def test_degrees_are_not_scaled_at_one_end_only(cli):
    Path("a.csv").write_text("from,to,n\na,b,0.5\nb,c,0.5\nc,d,0.5\nd,a,0.5\n")
    done = cli("round", "a.csv", "--symmetric", "--row-totals", 2)
    assert done.status == 2 and "both ways" in done.err
