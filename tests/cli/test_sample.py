import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import drcli

WEIGHTS = np.random.default_rng(0).random((6, 8))
UNITS = 'school,county,pupils\n"A, upper",x,100\nB,x,300\nC,y,50\nD,y,50\nE,y,9000\nF,x,400\n'


def rows(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


@pytest.mark.parametrize("name", ["p.npy", "p.csv", "p.mtx", "p.h5"])
def test_a_matrix_and_its_probabilities(cli, name):
    np.save("w.npy", WEIGHTS)
    design = ["--per-row", 2, "--max-per-col", 2]
    assert cli("sample", "w.npy", *design, "--seed", 3, "--probabilities", name).status == 0
    expected = drcli.sample(WEIGHTS, per_row=2, max_per_col=2, seed=3)
    assert np.array_equal(np.load("w.sampled.npy"), expected)
    assert cli("check", "w.npy", "w.sampled.npy", *design).status == 0
    assert cli("check", name, "w.sampled.npy").status == 0
    assert cli("check", "w.npy", "w.sampled.npy", "--per-row", 3).status == 1


def test_sparse_weights_give_a_sparse_sample(cli):
    sp.save_npz("w.npz", sp.csr_array(WEIGHTS * (WEIGHTS > 0.4)))
    assert cli("sample", "w.npz", "--count", 5).status == 0
    drawn = sp.load_npz("w.sampled.npz")
    assert drawn.data.tolist() == [1] * 5 and (WEIGHTS[drawn.nonzero()] > 0.4).all()


def test_strata_of_a_vector_may_follow_an_index(cli):
    np.save("w.npy", WEIGHTS[0])
    Path("g.csv").write_text(",stratum\n" + "".join(f"{i},{'ab'[i // 4]}\n" for i in range(8)))
    assert cli("sample", "w.npy", "--row-groups", "g.csv", "--per-group", 1).status == 0
    assert np.load("w.sampled.npy").reshape(2, 4).sum(1).tolist() == [1, 1]


def test_a_list_of_units_gains_three_columns(cli):
    Path("u.csv").write_text(UNITS)
    Path("k.csv").write_text("county,schools\ny,2\nx,1\n")
    design = ["--row-groups", "u.csv::county", "--per-group", "k.csv"]
    done = cli("sample", "u.csv", *design)
    assert done.status == 0 and "certain" in done.err
    found = rows("u.sampled.csv")
    assert [{name: row[name] for name in list(row)[:3]} for row in found] == rows("u.csv")
    chances = [float(row["probability"]) for row in found]
    assert chances == pytest.approx([0.125, 0.375, 0.5, 0.5, 1, 0.5])
    assert [float(row["sampling_weight"]) for row in found] == pytest.approx([8, 8 / 3, 2, 2, 1, 2])
    assert Counter(row["county"] for row in found if row["selected"] == "1") == {"x": 1, "y": 2}
    assert cli("check", "u.csv", "u.sampled.csv", *design).status == 0
    assert cli("check", "u.csv", "u.sampled.csv", "--count", 2).status == 1


@pytest.mark.parametrize(
    "text",
    [
        UNITS,
        "a,1.5\nb,2.5\nc,4\n",
        "weight\n1.5\n2.5\n4\n",
        "county,school,pupils\nx,A,10\nx,B,30\ny,C,55\ny,D,21\n",
        "Title\n\nunit;size;note\r\na;1,5;old\r\nb;2,5;\r\nc;4,25;new\r\nTotal;8,25;\r\n",
    ],
)
@pytest.mark.parametrize(
    "options", [["s.csv"], ["s.xlsx"], ["s.tsv", "--draws", 3], ["s.csv", "--only"]]
)
def test_lists_are_checked_in_every_form(cli, text, options):
    Path("u.csv").write_bytes(text.encode())
    done = cli("sample", "u.csv", "--count", 2, "-o", *options)
    assert done.status == 0, done.err
    done = cli("check", "u.csv", options[0], "--count", 2)
    assert done.status == 0, done.err
    assert cli("check", "u.csv", options[0], "--count", 1).status == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--count"),
        (["--count", 9], "9 asked of 6"),
        (["--per-group", 1], "needs groups"),
        (["--per-group", 4, "--row-groups", "u.csv::county"], "groups 'x' and 'y'"),
        (["--per-row", "two"], "give a number"),
        (["--count", 1, "--probabilities", "u.sampled.csv"], "also the output"),
    ],
)
def test_an_impossible_request_says_why(cli, options, message):
    Path("u.csv").write_text(UNITS)
    done = cli("sample", "u.csv", *options)
    assert done.status == 2 and message in done.err and not Path("u.sampled.csv").exists()


SCHOOLS = Path(__file__).resolve().parents[2] / "examples" / "schools.csv"
CASES = Path(__file__).with_name("samples")


def selected(name):
    return [row for row in rows(name) if row["selected"] == "1"]


def test_any_two_patients_can_be_drawn_together(cli):
    assert (
        cli("sample", CASES / "trial.csv", "--count", 6, "--draws", 200, "-o", "s.npy").status == 0
    )
    drawn = np.load("s.npy").reshape(200, 12)
    assert (drawn.T @ drawn).min() > 0


@pytest.mark.parametrize(
    ("name", "options", "first", "second"),
    [
        ("frame_two_numbers.csv", ["--count", 2], "--columns pupils", "--columns teachers"),
        ("strata_numbered.csv", ["--per-group", 10], "--equal", "--columns id_ssu"),
    ],
)
def test_a_doubtful_weight_is_asked_for(cli, name, options, first, second):
    shutil.copy(CASES / name, "f.csv")
    options += ["--row-groups", "f.csv::id_strata"] if "--per-group" in options else []
    done = cli("sample", "f.csv", *options)
    assert done.status == 2 and 0 < done.err.index(first) < done.err.index(second)
    assert cli("sample", "f.csv", *options, *first.split()).status == 0
    assert [list(row.values())[:-3] for row in rows("f.sampled.csv")] == [
        list(row.values()) for row in rows("f.csv")
    ]
    assert cli("check", "f.csv", "f.sampled.csv", *options, *first.split()).status == 0


@pytest.mark.parametrize("text", ["no,k\n", "unit,k\n", "k,kind\n"])
def test_a_serial_number_is_no_weight(cli, text):
    Path("u.csv").write_text(
        text + "".join(f"{i},{i if 'kind' not in text else 'a'}\n" for i in range(1, 9))
    )
    done = cli("sample", "u.csv", "--count", 2)
    assert done.status == 2 and "--equal" in done.err


def test_crossed_columns_make_strata(cli):
    file = CASES / "crossed_strata.csv"
    design = ["--per-group", 1, "--row-groups", f"{file}::region,sex"]
    assert cli("sample", f"{file}::w", *design, "-o", "s.csv").status == 0
    assert [row["region"] + row["sex"] for row in selected("s.csv")] == ["NF", "NM", "SF", "SM"]
    assert cli("check", f"{file}::w", "s.csv", *design).status == 0

    Path("k.csv").write_text("n,sex,region\n2,M,S\n0,F,S\n1,M,N\n3,F,N\n")
    design = ["--per-group", "k.csv", "--row-groups", "region,sex", "--equal"]
    done = cli("sample", file, *design, "-o", "t.csv")
    assert done.status == 2 and "('N', 'F')" in done.err and "--take-all" in done.err
    assert "taken whole" in cli("sample", file, *design, "--take-all", "-o", "t.csv").err
    assert [row["unit"] for row in selected("t.csv")] == ["1", "2", "4", "5"]
    assert cli("check", file, "t.csv", *design, "--take-all").status == 0


def test_each_reviewer_gets_a_paper(cli):
    file, design = CASES / "min_load.csv", ["--per-row", 1, "--min-per-col", 1]
    assert cli("sample", file, *design, "--draws", 30, "-o", "s.csv").status == 0
    loads = Counter((row["draw"], row["reviewer"]) for row in rows("s.csv") if row["score"] == "1")
    assert len(loads) == 90 and set(loads.values()) == {1}
    assert cli("check", file, "s.csv", *design).status == 0
    assert cli("sample", file, "--per-row", 1, "--draws", 30, "-o", "t.csv").status == 0
    assert cli("check", file, "t.csv", *design).status == 1


def test_a_treatment_is_balanced_on_numbers_and_categories(cli):
    design = ["--equal", "--count", 200, "--balance", "pupils,owner", "--spread", "east,north"]
    done = cli("sample", SCHOOLS, *design, "-o", "s.csv", "--report", "r.json", "--seed", 1)
    assert "owner = trust: off by" in done.err and "without balance" in done.err
    everyone, treated = rows(SCHOOLS), selected("s.csv")
    error = 2 * sum(int(row["pupils"]) for row in treated) - sum(int(r["pupils"]) for r in everyone)
    report = json.loads(Path("r.json").read_text())["balance"][0]
    assert report["name"] == "pupils" and report["error"] == pytest.approx(error, abs=1e-6)
    assert report["unbalanced"] == pytest.approx(20 * np.std([int(r["pupils"]) for r in everyone]))
    assert abs(error) < report["unbalanced"] / 20
    owners, own = (Counter(row["owner"] for row in some) for some in (everyone, treated))
    assert all(abs(2 * own[name] - owners[name]) <= 1 for name in owners)
    done = cli("check", SCHOOLS, "s.csv", *design)
    assert done.status == 0 and "pupils: off by" in done.err


def test_an_array_is_balanced_on_another_file(cli):
    np.save("w.npy", WEIGHTS.ravel())
    np.save("x.npy", numbers := np.random.default_rng(1).random((48, 2)))
    assert cli("sample", "w.npy", "--count", 9, "--balance", "x.npy", "--seed", 2).status == 0
    expected = drcli.sample(WEIGHTS.ravel(), 9, balance=numbers, seed=2)
    assert np.array_equal(np.load("w.sampled.npy"), expected)


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("", ["--equal", "--balance", "x"], "line 4, column x is blank; fill it in"),
        ("NA", ["--equal", "--spread", "x"], "line 4, column x has 'NA'"),
        ("7kg", ["--equal", "--balance", "x"], "line 4, column x has '7kg'; give a number"),
        ("", ["--equal", "--row-groups", "x"], "line 4, column x is blank; give every unit"),
        ("", ["--columns", "x"], "line 4, column x is blank; give it a weight"),
        ("-1", ["--columns", "x"], "line 4, column x has '-1'; give it a weight"),
        ("1", ["--equal", "--spread", "kind"], "line 2, column kind has 'p'"),
        ("1", ["--equal", "--balance", "y"], "no column y"),
        ("1", ["--equal", "--spread", "x", "--ordered"], "choose one"),
    ],
)
def test_an_unusable_cell_is_named(cli, cell, options, message):
    Path("u.csv").write_text(f"name,kind,x\na,p,3\nb,q,5\nc,p,{cell}\nd,q,2\n")
    done = cli("sample", "u.csv", "--count", 2, *options)
    assert done.status == 2 and message in " ".join(done.err.split())


def test_check_matches_units_by_label_and_verifies_their_weights(cli):
    Path("u.csv").write_text(UNITS)
    assert cli("sample", "u.csv", "--count", 3, "-o", "s.csv").status == 0
    header, *lines = Path("s.csv").read_text().splitlines()
    Path("t.csv").write_text("\n".join([header, *lines[::-1]]))
    assert cli("check", "u.csv", "t.csv", "--count", 3).status == 0
    Path("t.csv").write_text("\n".join([header, lines[0] + "e1", *lines[1:]]))
    done = cli("check", "u.csv", "t.csv", "--count", 3)
    assert done.status == 1 and "line 2, column sampling_weight" in done.err


def test_columns_of_standard_input_are_named_alone(cli):
    design = ["--per-group", 1, "--row-groups", "county", "--balance", "pupils", "--equal"]
    done = cli("sample", "-", *design, stdin=UNITS.encode())
    assert done.status == 0 and done.out.count(b",1,0.3333333333333333,3") == 2


@pytest.mark.parametrize(
    "text", [",a,b\na,1,2\nb,3,4\n", "1,2\n3,4\n", "o,d,n\na,x,1\na,y,2\nb,x,3\nb,y,4\n"]
)
def test_the_cells_of_a_matrix_are_drawn(cli, text):
    Path("m.csv").write_text(text)
    assert cli("sample", "m.csv", "--count", 2).status == 0
    cells = Path("m.sampled.csv").read_text().replace("\n", ",").split(",")
    assert (cells.count("1"), cells.count("0")) == (2, 2)


@pytest.mark.parametrize("weights", [["--equal"], ["--columns", "pupils"]])
def test_a_list_is_checked_against_its_probabilities_alone(cli, weights):
    for count, name in ((30, "a"), (31, "b")):
        outputs = ["-o", f"{name}.csv", "--probabilities", f"{name}.p.csv"]
        assert cli("sample", SCHOOLS, "--count", count, *weights, *outputs).status == 0
    assert cli("check", "a.p.csv", "a.csv").status == 0
    assert cli("check", "a.p.csv", "b.csv").status == 1


def test_the_column_left_beside_the_balanced_ones_is_no_weight_unasked(cli):
    Path("u.csv").write_text("name,age,income\na,30,5\nb,41,9\nc,52,2\n")
    done = cli("sample", "u.csv", "--count", 2, "--balance", "age")
    assert done.status == 2 and done.err.index("--equal") < done.err.index("--columns income")
    Path("u.csv").write_text("name,age,weight\na,30,5\nb,41,9\nc,52,2\n")
    assert cli("sample", "u.csv", "--count", 2, "--balance", "age").status == 0


def test_totals_are_no_units_and_subtotals_make_strata(cli):
    lines = ["a,10", "b,30", "North total,40", "c,5", "d,20", "South total,25", "Total,70"]
    Path("u.csv").write_text("\n".join(["unit,size", *lines]))
    assert cli("sample", "u.csv", "--per-group", 1).status == 0
    chances = {row["unit"]: float(row["probability"]) for row in rows("u.sampled.csv")}
    assert chances == pytest.approx({"a": 0.25, "b": 0.75, "c": 0.2, "d": 0.8})
    assert cli("check", "u.csv", "u.sampled.csv", "--per-group", 1).status == 0
    Path("v.csv").write_text("unit,size\nLand,9\na,1\nb,3\n")
    assert cli("sample", "v.csv", "--count", 1, "--totals", "Land").status == 0
    assert [row["probability"] for row in rows("v.sampled.csv")] == ["0.25", "0.75"]


def test_a_category_called_total_leaves_its_units_in(cli):
    kinds = ["partial", "partial", "total", "partial", "total", "partial", "total"]
    lines = [f"p{at},{kind},{70 + at}" for at, kind in enumerate(kinds)]
    Path("u.csv").write_text("\n".join(["patient,surgery,kg", *lines]))
    assert cli("sample", "u.csv", "--equal", "--count", 2).status == 0
    assert len(rows("u.sampled.csv")) == 7


def test_a_stratum_is_one_however_its_accents_are_encoded(cli):
    text = "unit,region\na,Z\u00fcrich\nb,Zu\u0308rich\nc,Bern\nd,bern\n"
    Path("u.csv").write_text(text, encoding="utf-8")
    done = cli("sample", "u.csv", "--equal", "--per-group", 1, "--row-groups", "region")
    assert "Sampled 3" in done.err and "'Bern' and 'bern' count as different" in done.err


@pytest.mark.parametrize(
    ("text", "design", "answer"),
    [
        ("patient,age,notes\nP1,30,\nP2,40,new\nP3,,\nP4,33,\n", ["--equal"], "--totals"),
        ("patient,age,notes\nP1,,\nP2,40,new\nP3,31,\nP4,33,\n", ["--equal"], "--totals"),
        ("company,sales\nShell,30\nTotal,40\nBP,20\nENI,10\n", [], "--totals"),
        ("Ann\nBob\nCyril\nDi\n", ["--equal"], "--header"),
    ],
)
def test_a_row_that_may_be_a_unit_is_never_left_out_unasked(cli, text, design, answer):
    Path("u.csv").write_text(text)
    done = cli("sample", "u.csv", "--count", 2, *design)
    assert done.status != 0
    assert f"{answer} none" in done.err
    assert cli("sample", "u.csv", "--count", 2, *design, answer, "none").status == 0
    assert sum(float(row["probability"]) > 0 for row in rows("u.sampled.csv")) == 4


def test_the_letter_x_is_a_category(cli):
    Path("u.csv").write_text("id,sex\n" + "".join(f"u{i},{'FMX'[i % 3]}\n" for i in range(12)))
    assert cli("sample", "u.csv", "--equal", "--count", 6, "--balance", "sex").status == 0
    drawn = Counter(row["sex"] for row in rows("u.sampled.csv") if row["selected"] == "1")
    assert drawn == {"F": 2, "M": 2, "X": 2}


def test_a_workbook_does_not_lose_its_other_sheets(cli):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in csv.reader(UNITS.splitlines()):
        book.active.append([int(cell) if cell.isdigit() else cell for cell in row])
    book.create_sheet("Notes").append(["Read me"])
    book.save("u.xlsx")
    command = ["sample", "u.xlsx::Sheet", "--count", 2]
    assert "other sheets" in cli(*command).err
    assert not Path("u.sampled.xlsx").exists()
    assert cli(*command, "-o", "s.csv").status == 0
    assert cli(*command, "--only").status == 0
