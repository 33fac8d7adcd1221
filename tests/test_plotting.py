import json
import sys
from pathlib import Path

import numpy as np
import pytest

import drcli


def report(threads=1, compute=2.0, **fields):
    seconds = {"read": 0.5, "compute": compute, "write": 0.25, "total": 10}
    return {
        "format_version": 1,
        "command": "round",
        "threads": threads,
        "seconds": seconds,
    } | fields


def test_stages_split_the_compute_time():
    stages = [{"name": "butterflies", "seconds": 1.5, "floating_edges": 9}]
    [axes] = drcli.plot(report(stages=stages)).axes
    bars = [(bar.get_label(), bar[0].get_x(), bar[0].get_width()) for bar in axes.containers]
    assert bars == [
        ("read", 0, 0.5),
        ("butterflies", 0.5, 1.5),
        ("other compute", 2, 0.5),
        ("write", 2.5, 0.25),
    ]


def test_speed_up_compares_only_runs_of_one_job():
    runs = [
        report(4, 1.0),
        report(1, 3.0),
        report(4, 1.5),
        report(4, 9.0),
        report(2, command="sgd"),
    ]
    [axes] = drcli.plot(runs, "speedup").axes
    assert axes.lines[0].get_xydata().tolist() == [[1, 1], [4, 2]]


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_draws_real_reports(cli, suffix, start):
    x = np.random.default_rng(0).normal(size=(200, 3))
    np.savez("data.npz", X=x, y=x[:, 0] / 3)
    np.save("x.npy", x)
    assert cli("sgd", "data.npz", "--report", "_$fit^$.json").status == 0
    assert cli("round", "x.npy", "--report", "round.json").status == 0
    assert cli("plot", "round.json", "_$fit^$.json", "--to", suffix).status == 0
    assert Path(f"round.plot.{suffix}").read_bytes().startswith(start)
    fit = json.loads(Path("_$fit^$.json").read_text())
    for axes, key in zip(drcli.plot(fit).axes[1:3], ("samples", "seconds"), strict=True):
        assert axes.lines[0].get_xydata().tolist() == [[p[key], p["loss"]] for p in fit["history"]]


def test_the_validation_curve_marks_the_chosen_penalty(cli):
    churn = Path(__file__).parents[1] / "examples" / "churn.csv"
    options = ("--label-column", "churned", "-o", "m.npz", "--seed", 0, "--report", "r.json")
    assert cli("sgd", churn, *options).status == 0
    fit = json.loads(Path("r.json").read_text())
    [axes] = drcli.plot(fit, "validation").axes
    tried = sorted([trial["penalty"], trial["loss"]] for trial in fit["validation"])
    assert len(tried) > 3 and axes.lines[0].get_xydata().tolist() == tried
    assert axes.collections[0].get_offsets()[0, 0] == fit["l2"] > 0


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("[1]", [], "r.json is not a report"),
        ("{", [], "r.json is not a report"),
        (json.dumps(report(compute="long")), [], "r.json is not a report"),
        (json.dumps(report(format_version=2)), [], "upgrade"),
        (json.dumps(report()), ["--kind", "loss"], "needs a report of drcli sgd"),
        (json.dumps(report()), ["-o", "a.gif"], "png, svg, pdf"),
        (json.dumps(report()), [], "pip install matplotlib"),
    ],
)
def test_refusals(cli, monkeypatch, content, options, message):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    Path("r.json").write_text(content)
    result = cli("plot", "r.json", *options)
    assert result.status == 2 and message in result.err
