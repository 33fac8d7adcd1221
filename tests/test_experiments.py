"""Each experiment runs in its quick mode, and prints what its claim rests on."""

import re
import runpy
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[1] / "scripts"


@pytest.fixture
def rows(monkeypatch, capsys):
    """Run a script, and give the cells of each row of its tables, without their spreads."""
    monkeypatch.syspath_prepend(SCRIPTS / "experiments")

    def run(name, *options):
        monkeypatch.setattr("sys.argv", [name, "--quick", *options])
        runpy.run_path(str(SCRIPTS / "experiments" / f"{name}.py"), run_name="__main__")
        lines = capsys.readouterr().out.splitlines()
        assert not re.search(r"\b(nan|inf)\b", " ".join(lines))
        table = (line[2:-2].split(" | ") for line in lines if line.startswith("| "))
        return [[cell.split(" ±")[0] for cell in row] for row in table]

    return run


def test_round_robin_leaves_more_edges_than_the_serial_order(rows):
    _, (_, serial, round_robin, forest, _), _ = rows("butterfly_orders")
    assert int(forest) == 32 + 32 - 1 <= int(serial) < int(round_robin)


def test_rounding_times_cover_every_size(rows):
    found = rows("rounding_times", "--original")
    assert [row[0] for row in found].count("32 × 32") == 1
    assert all(float(row[-1]) > 0 for row in found if row[0] not in ("Method", "Shape"))


def test_every_sign_rule_descends(rows):
    found = rows("sign_descent")[1:]
    assert len(found) == 6
    assert all(float(late) < float(early) for _, _, early, late in found)


def test_only_independent_sampling_kills_units(rows):
    _, independent, dependent = rows("layer_collapse")
    assert dependent[1:] == ["0.0%", "0.0", "0.0", "100.0"]
    assert 25 < float(independent[2]) < 50


def test_poster_trainers_classify(rows):
    found = rows("poster", "--seeds", "1")
    assert len(found) == 24
    plain, _, *defaults = found[15:19]
    assert all(float(cell) > 80 for cell in [plain[2], *defaults[0][2:], *defaults[1][2:]])


def test_poster_times_cover_both_cases(rows):
    assert [len(row) for row in rows("poster", "--times", "--seeds", "1")] == [6] * 5 + [4] * 5


def test_every_update_classifies(rows):
    found = rows("sign_updates", "--seeds", "1")[1:]
    assert len(found) == 7
    assert all(float(row[3]) > 80 for row in found)


def test_more_bits_move_a_network_less(rows):
    pytest.importorskip("onnxruntime")
    _, *found, sizes = rows("after_training", "--levels", "3/4", "7", "--seeds", "1")
    assert len(found) == 3 and all(float(size) < 1 for size in sizes[1:])
    assert all(float(fine) < float(coarse) for _, coarse, fine in found)


def test_nearest_rounding_erases_a_ticket(rows):
    pytest.importorskip("torch")
    found = {row[0]: row[1:] for row in rows("lottery_tickets", "--seeds", "1")}
    assert found["zeros stay, nearest"][0] == "10.0"
    assert found["2%, magnitude, --keep-units"][0] == "0.0"
