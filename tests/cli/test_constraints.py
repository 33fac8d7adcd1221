"""Groups and totals from files, in `round` and `check`."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import drcli

X = np.random.default_rng(0).random((6, 4)) * 3
ZONES = ["Alder Bay", "01002", "NA", "Dün", "E", "F"]
REGIONS = ["North East", "North West", "North East", "North West", "South", "South"]


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def write_table(name="a.csv"):
    rows = [",".join([zone, *map(repr, row)]) for zone, row in zip(ZONES, X.tolist(), strict=True)]
    write(name, ["zone,a,b,c,d", *rows])


def rounded(cli, *arguments):
    done = cli("round", *arguments, "--seed", 1, "-o", "out.npy", "--force")
    assert done.status == 0, done.err
    checked = cli("check", arguments[0], "out.npy", *arguments[1:])
    assert checked.status == 0, checked.err
    return np.load("out.npy")


def pairs(form):
    return [form.format(*pair) for pair in zip(ZONES, REGIONS, strict=True)]


@pytest.mark.parametrize(
    ("lines", "key"),
    [
        (REGIONS, ""),
        (["region", *REGIONS], ""),
        (pairs("{},{}"), ""),
        (pairs("{1},{0}")[::-1], ""),
        ([f"{code},{pair}" for code, pair in enumerate(pairs("{},{}"))], ""),
        (["zone,region", *pairs("{},{}")[::-1], "Elsewhere,West"], ""),
        (pairs("{}\t{}\r"), ""),
        (["\ufeffzone;region", *pairs('"{}"; {}'), "", ";"], ""),
        (["size,region,zone", *pairs("7,{1},{0}")[::-1]], "::region"),
    ],
)
def test_groups_of_a_labelled_table(cli, lines, key):
    write_table()
    write("g.txt", lines)
    expected = drcli.round(X, seed=1, row_groups=REGIONS)
    assert np.array_equal(rounded(cli, "a.csv", "--row-groups", "g.txt" + key), expected)


def test_nested_groups_by_position(cli):
    np.save("a.npy", X)
    nested = [[0, 0], [0, 0], [0, 1], [0, 1], [1, 2], [1, 2]]
    np.savetxt("rows.txt", nested, "%d")
    np.save("cols.npy", list("xyxy"))
    result = rounded(cli, "a.npy", "--row-groups", "rows.txt", "--col-groups", "cols.npy")
    assert np.array_equal(
        result, drcli.round(X, seed=1, row_groups=nested, col_groups=list("xyxy"))
    )


def test_groups_from_the_input_itself(cli):
    write("wide.csv", ["id,block,p,q", *(f"u{i},{'xy'[i % 2]},0.5,0.5" for i in range(12))])
    result = rounded(cli, "wide.csv", "--row-groups", "wide.csv::block")
    assert result[::2].sum(0).tolist() == result[1::2].sum(0).tolist() == [3, 3]
    edges = (f"P{p},R{r},lab{r % 3},{1 / 3!r}" for p in range(4) for r in range(9))
    write("long.csv", ["paper,reviewer,lab,chance", *edges])
    result = rounded(cli, "long.csv", "--index", "paper,reviewer", "--col-groups", "long.csv::lab")
    assert (result.reshape(4, 3, 3).sum(1) == 1).all()


def test_groups_and_totals_from_anndata(cli):
    anndata = pytest.importorskip("anndata")
    obs = {"batch": REGIONS, "depth": [5, 6, 7, 8, 9, 10]}
    data = anndata.AnnData(sp.csr_matrix(X), obs=obs, var={"batch": list("xxyy")})
    data.write_h5ad("a.h5ad")
    data[::-1].copy().write_h5ad("reversed.h5ad")
    options = ["--row-groups", "a.h5ad::batch", "--col-groups", "a.h5ad::batch"]
    result = rounded(cli, "a.h5ad", *options, "--row-totals", "reversed.h5ad::obs/depth")
    keywords = {"row_groups": REGIONS, "col_groups": list("xxyy"), "row_totals": obs["depth"]}
    assert np.array_equal(result, drcli.round(sp.csr_array(X), seed=1, **keywords).toarray())


def test_check_names_a_subtotal_that_is_off(cli):
    write("a.csv", ["zone,p,q", *(f"{zone},0.5,0.5" for zone in "ABCD")])
    write("b.csv", ["zone,p,q", "A,1,0", "B,1,0", "C,0,1", "D,0,1"])
    write("g.csv", ["A,x", "B,x", "C,y", "D,y"])
    assert cli("check", "a.csv", "b.csv").status == 0
    done = cli("check", "a.csv", "b.csv", "--row-groups", "g.csv")
    assert done.status == 1 and "subtotal of column 'p' in group 'x' was 1 and is 2" in done.err


def test_subtotal_lines_are_groups(cli):
    def table(*cells):
        lines = ["A", "B", "North total", "C", "D", "South total"]
        return ["zone,p,q", *(f"{line},{pair}" for line, pair in zip(lines, cells, strict=True))]

    write("a.csv", table("10.5,20.5", "30.5,7.5", "41,28", "4.5,9.5", "2.5,50.5", "7,60"))
    write("b.csv", table("11,20", "31,7", "42,27", "4,10", "2,51", "6,61"))
    done = cli("check", "a.csv", "b.csv")
    assert done.status == 1 and "in group 'North total'" in done.err
    out = cli("round", "a.csv", "--draws", 30, "-o", "-").out
    assert out.count(b"North total,41,28") == 30


@pytest.mark.parametrize(
    "lines",
    [
        [4, 3, 2, 9],
        ["total", 4, 3, 2, 9],
        ["4,3,2,9"],
        ["9,d", "2,c", "3,b", "4,a"],
        ["1,d,9", "2,c,2", "3,b,3", "4,a,4"],
        ["d,c,b,a", "9,2,3,4"],
        ["column,total", "d,9", "a,4", "b,3", "c,2", "Total,18"],
        ["d;9,0", "a;4,0", "b;3,0", "c;2,0"],
    ],
)
def test_totals_from_a_file(cli, lines):
    write_table()
    write("t.csv", lines)
    result = rounded(cli, "a.csv", "--row-totals", 3, "--col-totals", "t.csv")
    assert set(result.sum(1)) == {3} and result.sum(0).tolist() == [4, 3, 2, 9]


def test_scaled_up_lines_are_counted_or_left_alone(cli):
    np.save("a.npy", [[8, 4], [1, 1], [2, 1]])
    assert "2 of the rows" in cli("round", "a.npy", "--row-totals", 6, "--report", "r.json").err
    assert json.loads(Path("r.json").read_text())["scaled_up"] == 2
    assert rounded(cli, "a.npy", "--row-totals", 6, "--at-most").tolist() == [
        [4, 2],
        [1, 1],
        [2, 1],
    ]
    assert cli("check", "a.npy", "out.npy", "--row-totals", 6).status == 1


def test_an_empty_zone_is_named_or_kept(cli, shared):
    table = shared / "corpus/reported/ipf_table.csv"
    done = cli("round", table, "--row-totals", 10, "-o", "out.csv")
    assert done.status == 2 and "row 'D'" in done.err
    write("t.csv", ["A,10", "B,10", "C,10", "D,0"])
    result = rounded(cli, table, "--row-totals", "t.csv", "--col-totals", 10)
    assert result.sum(1).tolist() == [10, 10, 10, 0] and set(result.sum(0)) == {10}


def test_closest_has_no_seed_and_no_draws(cli):
    np.save("a.npy", X)
    done = cli("round", "a.npy", "--method", "closest")
    assert done.status == 0 and "seed" not in done.err
    assert np.array_equal(np.load("a.rounded.npy"), drcli.round(X, method="closest"))
    assert cli("round", "a.npy", "--method", "closest", "--draws", 2, "-o", "b.npy").status == 2


@pytest.mark.parametrize(
    ("option", "lines", "message"),
    [
        ("--row-groups", REGIONS[:5], "lists 5, and the input has 6 rows"),
        ("--row-groups", [*REGIONS[::-1], "South"], "lists 7"),
        ("--row-groups", pairs("{},{}")[1:], "nothing for row 'Alder Bay'"),
        ("--row-groups", [*pairs("{},{}"), "E,West"], "'E' twice"),
        ("--row-groups", pairs("x{},{}"), "no line starts with a row's label"),
        ("--row-groups", [*pairs("{},{}")[:5], "F,"], "line 6, column 2 is blank"),
        ("--col-totals", ["a,1", "b,lots", "c,1", "d,1"], "line 2, column 2 has 'lots'"),
        ("--col-totals", ["a,1", "b,-1", "c,1", "d,1"], "column 'b'"),
        ("--col-totals", ["total", 1, 2, 3], "lists 3"),
        ("--col-totals", ["a,1,2", "b,1,2", "c,1,2", "d,1,2"], "::COLUMN"),
    ],
)
def test_a_bad_file_is_named(cli, option, lines, message):
    write_table()
    write("f.csv", lines)
    done = cli("round", "a.csv", option, "f.csv")
    assert done.status == 2 and message in done.err and done.err.count("\n") == 1


def test_a_file_of_groups_is_never_replaced(cli):
    write_table()
    write("g.csv", REGIONS)
    done = cli("round", "a.csv", "--row-groups", "g.csv", "-o", "g.csv", "--force")
    assert done.status == 2 and "also an input" in done.err


def test_the_inputs_own_column_of_totals_is_no_data(cli):
    write("a.csv", ["zone,x,y,target", "a,3,2,10", "b,6,4,20", "c,2,3,30"])
    result = cli("round", "a.csv", "--row-totals", "a.csv::target", "-o", "-")
    assert result.out.decode().split()[1:] == ["a,6,4,10", "b,12,8,20", "c,12,18,30"]


def test_a_header_does_not_stand_in_for_a_missing_group(cli):
    np.save("a.npy", X)
    write("groups.csv", ["region", *REGIONS[:5]])
    result = cli("round", "a.npy", "--row-groups", "groups.csv")
    assert result.status == 2 and "it lists 5" in result.err


def test_units_may_share_a_name(cli):
    schools = ["Lincoln,Kent,100", "King,Kent,500", "Lincoln,Essex,200", "Park,Essex,700"]
    write("a.csv", ["school,county,pupils", *schools])
    options = ("--per-group", 1, "--row-groups", "a.csv::county")
    assert cli("sample", "a.csv::pupils", *options, "-o", "b.csv").status == 0
    assert Path("b.csv").read_text().startswith("school,county,pupils,selected,probability")
    assert cli("check", "a.csv::pupils", "b.csv", *options).status == 0


def test_a_list_of_units_is_checked_against_its_probabilities(cli):
    weights = [10, 20, 30, 60, 5, 50, 7, 9, 100, 30, 20, 11]
    write("a.csv", ["name,pupils", *(f"unit{n},{weight}" for n, weight in enumerate(weights))])
    cli("sample", "a.csv", "--count", 3, "-o", "b.csv", "--probabilities", "p.csv")
    result = cli("check", "p.csv", "b.csv")
    assert result.status == 0 and "12 × 1" in result.err
