import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import drcli
from drcli.errors import InputError, QuestionError

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SCHOOLS = pd.read_csv(EXAMPLES / "schools.csv")
DESIGN = {"per_group": 5, "row_groups": ["region", "level"], "balance": ["free_meals", "owner"]}


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_a_frame_is_sampled_as_its_file_is(cli, read):
    options = ["--per-group", 5, "--row-groups", "region,level", "--balance", "free_meals,owner"]
    file = EXAMPLES / "schools.csv"
    assert cli("sample", f"{file}::pupils", *options, "--seed", 1, "-o", "s.csv").status == 0
    drawn, written = drcli.sample(read(file), columns="pupils", **DESIGN, seed=1), read("s.csv")
    assert type(drawn) is type(written) and list(drawn.columns) == list(written.columns)
    for name in ("pupils", "selected", "probability", "sampling_weight"):
        np.testing.assert_allclose(drawn[name], written[name], 1e-14)


@pytest.mark.parametrize("index", [None, "school", "filtered"])
@pytest.mark.parametrize("whole", [True, False])
def test_strata_and_columns_are_matched_by_label(index, whole):
    frame = SCHOOLS[SCHOOLS["pupils"] > 150] if index == "filtered" else SCHOOLS
    frame = frame.set_index("school") if index == "school" else frame
    expected = drcli.sample(frame, columns="pupils", **DESIGN, spread="east,north", seed=2)
    mixed = frame.sample(frac=1, random_state=0)
    given = {name: mixed[DESIGN[name]] for name in ("row_groups", "balance")}
    given |= {"spread": mixed[["east", "north"]], "per_group": 5, "seed": 2}
    if whole:
        assert drcli.sample(frame, columns="pupils", **given).equals(expected)
    else:
        drawn = drcli.sample(frame["pupils"], **given)
        assert drawn.index.equals(frame.index) and (drawn == expected["selected"]).all()
    with pytest.raises(InputError, match="balance has nothing for"):
        drcli.sample(frame["pupils"], 9, balance=mixed["teachers"][1:])


def test_a_series_may_go_by_a_column_of_the_frame():
    teachers = SCHOOLS.set_index("school")["teachers"][::-1]
    design = {"count": 40, "equal": True, "seed": 3}
    expected = drcli.sample(SCHOOLS, **design, balance="teachers")
    assert drcli.sample(SCHOOLS, **design, balance=teachers).equals(expected)


def test_quotas_are_matched_by_label():
    quotas = pd.Series({"West": 7, "South": 0, "North": 2})
    drawn = drcli.sample(SCHOOLS, per_group=quotas, row_groups="region", equal=True)
    assert drawn.groupby("region")["selected"].sum().to_dict() == quotas.to_dict()
    quotas = SCHOOLS.groupby(["region", "level"]).size()[::-1] // 10
    drawn = drcli.sample(SCHOOLS, per_group=quotas, row_groups=["region", "level"], equal=True)
    assert drawn.groupby(["region", "level"])["selected"].sum().to_dict() == quotas.to_dict()

    scores = pd.DataFrame(np.arange(1.0, 7).reshape(2, 3), ["p", "q"], list("abc"))
    loads = {"per_row": pd.Series({"q": 2, "p": 1}), "max_per_col": {"c": 0, "b": 1, "a": 2}}
    assert drcli.sample(scores, **loads).to_dict("list") == {"a": [1, 1], "b": [0, 1], "c": [0, 0]}


def test_draws_and_probabilities_of_a_series():
    weights = pd.Series([1, 3, 4], list("abc"), name="size")
    drawn, chances = drcli.sample(weights, 2, draws=3, first_draw=5, return_probabilities=True)
    assert chances.to_dict() == {"a": 0.25, "b": 0.75, "c": 1}
    assert drawn.groupby("draw")["size"].sum().to_dict() == {5: 2, 6: 2, 7: 2}
    assert drcli.sample(pl.Series("w", [0, 3, 4]), 2).to_list() == [0, 1, 1]


def test_a_frame_with_several_numbers_is_asked_about():
    with pytest.raises(QuestionError, match=r"columns='pupils' if.*equal=True if"):
        drcli.sample(SCHOOLS, 5)


def test_the_recipe_gives_intervals_that_cover(tmp_path):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command, environment = ["sh", EXAMPLES / "survey/run.sh"], {**os.environ, "PATH": path}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "is a valid sample" in done.stderr, done.stderr
    outcomes = pd.read_csv(EXAMPLES / "survey/absences.csv")["often_absent"].to_numpy()
    total, low, high = map(int, re.findall(r"\d{3,}", done.stdout))
    drawn = pd.read_csv(tmp_path / "sample.csv")
    assert total == round((drawn["selected"] / drawn["probability"]) @ outcomes)
    assert low < total < high < 1.05 * total

    spec = importlib.util.spec_from_file_location("estimate", EXAMPLES / "survey/estimate.py")
    spec.loader.exec_module(recipe := importlib.util.module_from_spec(spec))
    strata = (SCHOOLS["region"] + SCHOOLS["level"]).to_numpy(str)
    known, covered = SCHOOLS[list(recipe.BALANCED)].to_numpy(), []
    design = {"per_group": 10, "row_groups": strata, "balance": known, "draws": 1000, "seed": 4}
    for picked in drcli.sample(SCHOOLS["pupils"].to_numpy(), **design) > 0:
        columns = outcomes, drawn["sampling_weight"].to_numpy(), strata, known
        total, margin = recipe.estimate(*(column[picked] for column in columns))
        covered.append(abs(total - outcomes.sum()) < margin)
    assert 0.93 < np.mean(covered) < 0.97


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_many_draws_of_a_frame_are_its_single_draws(library):
    columns = {"unit": ["a", "b", "c", "Total"], "size": [1.5, 2.0, 4.0, 7.5]}
    frame = pytest.importorskip(library).DataFrame(columns)
    many = drcli.sample(frame, 1, draws=5, first_draw=2, seed=0)
    singles = [drcli.sample(frame, 1, first_draw=number, seed=0) for number in range(2, 7)]
    assert list(many["draw"]) == np.arange(2, 7).repeat(3).tolist()
    for name in singles[0].columns:
        assert list(many[name]) == [cell for single in singles for cell in single[name]]
