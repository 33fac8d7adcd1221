"""Run each recipe as a user would, and verify its promise without drcli."""

import csv
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def run(recipe, folder):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    script, environment = EXAMPLES / recipe / "run.sh", {**os.environ, "PATH": path}
    done = subprocess.run(["sh", script], cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0 and b"is a valid rounding" in done.stderr, done.stderr.decode()


def rows(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_reviewers(tmp_path):
    run("reviewers", tmp_path)
    employer = dict(rows(tmp_path / "institutions.csv"))
    assert any(0 < float(chance) < 1 for *_, chance in rows(tmp_path / "chances.csv")[1:])
    pairs = [(p, r) for p, r, chosen in rows(tmp_path / "assignment.csv")[1:] if chosen == "1"]
    assert list(Counter(p for p, _ in pairs).values()) == [3] * 40
    assert max(Counter(r for _, r in pairs).values()) <= 5
    assert max(Counter((p, employer[r]) for p, r in pairs).values()) == 1


def test_publication(tmp_path):
    run("publication", tmp_path)
    before, after = (
        np.array([[cell.replace("-", "0") for cell in row[2:]] for row in rows(path)[3:12]], float)
        for path in (EXAMPLES / "households.csv", tmp_path / "published.csv")
    )
    assert not (after % 5).any() and np.abs(after - before).max() < 5
    assert np.array_equal(
        after[[3, 7, 8]], [after[:3].sum(0), after[4:7].sum(0), after[3] + after[7]]
    )
    assert np.array_equal(after[:, :3].sum(1), after[:, 3])


def test_trip_margins(tmp_path):
    run("trip_margins", tmp_path)
    given = EXAMPLES / "trip_margins"
    survey, census, trips = (
        np.array([row[1:] for row in rows(path)[1:]], int)
        for path in (given / "survey.csv", given / "census.csv", tmp_path / "trips.csv")
    )
    assert np.array_equal([trips.sum(1), trips.sum(0)], census.T) and not trips[survey == 0].any()


def test_microdata(tmp_path):
    run("microdata", tmp_path)
    people = rows(EXAMPLES / "microdata" / "people.csv")[1:]
    header, *published = rows(tmp_path / "tables.csv")
    assert header == ["area", "age", "sex", "count"] and len(published) == 5 * 5 * 3
    cells = [row for row in published if "Total" not in row]
    for *labels, count in published:

        def matches(own, labels=labels):
            return all(label in ("Total", other) for label, other in zip(labels, own, strict=True))

        assert int(count) % 5 == 0 and abs(int(count) - sum(matches(p[1:]) for p in people)) < 5
        assert int(count) == sum(int(cell[3]) for cell in cells if matches(cell[:3]))


def test_population(tmp_path):
    run("population", tmp_path)
    (_, *zones), *copies = rows(tmp_path / "population.csv")
    names, *households = rows(EXAMPLES / "population" / "households.csv")
    for control in ("size", "income", "workers"):
        for zone, level, wanted in rows(EXAMPLES / "population" / f"by_{control}.csv")[1:]:
            pairs = zip(copies, households, strict=True)
            members = [row for row, own in pairs if own[names.index(control)] == level]
            assert sum(int(row[1 + zones.index(zone)]) for row in members) == int(wanted)
