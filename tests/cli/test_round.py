import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import drcli
from drcli.cli import round as round_command
from drcli.rounding import Rounder

X = np.random.default_rng(0).random((6, 9)) * 5


@pytest.fixture
def run(cli):
    np.save("a.npy", X)
    return lambda *arguments, **more: cli("round", "--method", "stochastic", *arguments, **more)


def test_the_summary_and_the_report(run):
    result = run("a.npy", "--seed", 2**64 - 1, "--threads", 3, "--report", "r.json")
    assert (result.status, result.out) == (0, b"")
    for part in ("6 × 9 (rows × columns)", str(2**64 - 1), "worst error", "a.rounded.npy", "time"):
        assert part in result.err
    assert "\x1b" not in result.err
    report = json.loads(Path("r.json").read_text())
    assert report.keys() >= {"version", "isa", "stages", "max_row_error", "max_col_error"}
    assert report.keys() >= {"total_error", "bias_bound"} and report["peak_rss_bytes"] > 2**20
    fields = ("format_version", "command", "seed", "threads", "shape")
    assert [report[field] for field in fields] == [1, "round", 2**64 - 1, 3, [6, 9]]
    assert report["seconds"].keys() == {"read", "compute", "score", "write", "total"}


def test_quiet_shows_only_a_fresh_seed_which_repeats_the_draw(run):
    first = run("a.npy", "-q", "-o", "-")
    word, seed = first.err.split()
    again = run("a.npy", "-q", "-o", "-", "--seed", seed)
    assert (word, again.err, again.out) == ("seed", "", first.out)
    assert run("a.npy", "-q", "-o", "-").out != first.out


def test_missable_pins_are_told(run, monkeypatch):
    assert "one step off" not in run("a.npy").err
    summary = Rounder.summary
    monkeypatch.setattr(Rounder, "summary", lambda self: replace(summary(self), missable_pins=2))
    assert "up to 2 may be one step off" in run("a.npy", "--force").err


def test_each_key_has_its_own_stream_whatever_else_is_chosen(run):
    np.savez("a.npz", p=X, q=X)
    run("a.npz::*", "--seed", 1, "-o", "both.npz", "--report", "r.json")
    run("a.npz::q", "--seed", 1, "-o", "one.npy")
    both = np.load("both.npz")
    assert (both["p"] != both["q"]).any() and (both["q"] == np.load("one.npy")).all()
    assert [each["key"] for each in json.loads(Path("r.json").read_text())["matrices"]] == [
        "p",
        "q",
    ]


def test_a_sole_matrix_rounds_alike_in_every_format(run):
    np.savez("a.npz", p=X)
    expected = drcli.round(X, method="stochastic", seed=1)
    for name in ("a.npy", "a.npz", "a.npz::p"):
        run(name, "--seed", 1, "-o", "b.npy", "--force")
        assert (np.load("b.npy") == expected).all()


def test_an_existing_output_needs_force_and_keeps_its_mode(run):
    old = Path("a.rounded.npy")
    old.write_text("old")
    old.chmod(0o600)
    result = run("a.npy")
    assert result.status == 2 and "--force" in result.err and old.read_text() == "old"
    assert run("a.npy", "--force").status == 0
    assert np.load(old).shape == X.shape and old.stat().st_mode & 0o777 == 0o600


def test_an_output_that_appears_meanwhile_is_not_replaced(run, monkeypatch):
    def rival(*arguments, **options):
        Path("b.npy").write_text("theirs")
        return Rounder(*arguments, **options)

    monkeypatch.setattr(round_command, "Rounder", rival)
    assert run("a.npy", "-o", "b.npy").status == 2
    assert Path("b.npy").read_text() == "theirs" and sorted(os.listdir()) == ["a.npy", "b.npy"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.npy", "cannot read missing.npy: No such file"),
        ("missing/a.npy", "cannot read missing/a.npy: No such file"),
        ("folder", "folder is a folder"),
        ("empty.npy", "is empty"),
        ("nan.npy", "nan.npy: row 1, column 2 (index [0, 1])"),
        ("complex.npy", "complex numbers"),
        ("cube.npy -o b.mtx", "3 axes"),
        ("a.npy::x", "leave out ::x"),
        ("a.npy --step 0", "positive"),
        ("a.npy --step=-1", "positive"),
        ("a.npy --seed=-1", "seed"),
        ("a.npy --seed x", "--seed"),
        ("a.npy --threads 0", "threads"),
        ("a.npy --dtype whole", "--dtype whole"),
        ("a.npy --method best", "best"),
        ("a.npy --columns 2", "is for tables"),
        ("a.npy --to doc", "unknown format"),
        ("a.npy --to npz -o b.npy", "contradicts"),
        ("a.npy -o b.feather", "cannot write a .feather file"),
        ("a.npy -o b.txt", "--to csv"),
        ("two.npz::* -o b.npy", "npy holds one array and 2 were chosen"),
        ("two.npz", "several arrays: p (1×2), q (1×2)"),
        ("two.npz::r", "no array named 'r'"),
        ("bare.mtx", "lacks its first line"),
        ("pointer.h5", "holds text, not hdf5"),
        ("a.npy -o b.h5::x", "names a whole file"),
        ("a.npy --nope", "No such option"),
        ("a.npy -o a.npy --force", "also an input"),
        ("a.npy -o link.npy --force", "also an input"),
        ("a.npy --report a.npy", "also an input"),
        ("a.npy -o b --report ./b", "also the output"),
        ("a.npy -o folder", "is a folder"),
        ("nan.npy -o missing/b.npy", "no folder missing"),
        ("nan.npy --report missing/r.json", "no folder missing"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(run, arguments, message):
    np.save("nan.npy", [[1, np.nan]])
    np.save("complex.npy", [[1j]])
    np.save("cube.npy", np.ones((2, 2, 2)))
    np.savez("two.npz", p=[[1, np.nan]], q=[[1, 2]])
    Path("bare.mtx").write_text("2 2 1\n1 1 0.5\n")
    Path("pointer.h5").write_text("version 1\nsize 12\n")
    Path("empty.npy").touch()
    Path("link.npy").symlink_to("a.npy")
    os.mkdir("folder")
    before = set(os.listdir())
    result = run(*arguments.split())
    assert result.status == 2 and message in result.err and result.err.count("\n") == 1
    assert set(os.listdir()) == before and (np.load("a.npy") == X).all()


def test_content_decides_the_format_and_a_name_may_hold_colons(run):
    os.rename("a.npy", "odd::name.h5")
    assert run("odd::name.h5").status == 0
    assert np.load("odd::name.rounded.h5").shape == X.shape


@pytest.mark.parametrize("command", ["round", "check"])
def test_help_ends_with_examples(cli, command):
    result = cli(command, "--help")
    assert result.status == 0 and b"drcli check" in result.out.partition(b"Examples")[2]


def test_a_key_picks_a_matrix_from_standard_input(cli):
    np.savez("a.npz", a=np.ones((2, 2)), b=np.full((1, 2), 3.0))
    result = cli("round", "-::b", "-o", "b.npy", stdin=Path("a.npz").read_bytes())
    assert result.status == 0 and np.load("b.npy").tolist() == [[3, 3]]


def test_a_utf16_table_comes_back_as_utf16(cli):
    text = "zoné\ta\tb\r\nÅ\t1\t2\r\nB\t3\t9\r\n".encode("utf-16")
    Path("a.txt").write_bytes(text)
    assert cli("round", "a.txt", "-o", "-").out == text
