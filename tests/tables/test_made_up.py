"""No made-up table may come out wrong, and few may be questioned."""

import os

from tests.tables.made_up_tables import made_up

COUNT = int(os.environ.get("DRCLI_FUZZ_ROUNDS", "100"))


def test_every_result_keeps_the_promises_and_questions_are_rare(publish):
    asked, warned, wrong = [], [], {}
    for seed in range(COUNT):
        table = made_up(seed)
        done = publish(table.text(), step=table.step)
        assert len(done.asked) <= 1, seed
        # A count called `cd` or `school` is meant to be questioned.
        if done.asked and not {("cd",), ("school",)} & set(table.columns.labels):
            asked.append(seed)
        faults = list(table.faults(done.text))
        if "warning" in done.err:  # of sums that cross
            warned.append(seed)
            faults = [fault for fault in faults if not fault.endswith(("a step", "adds up"))]
        if faults:
            wrong[seed] = faults
    assert not wrong
    assert len(asked) <= 0.02 * COUNT and len(warned) <= 0.04 * COUNT


def test_the_judge_sees_each_kind_of_fault():
    found = set()
    for seed in range(40):
        table = made_up(seed)
        top = len(table.columns.labels[0])
        lines = list(table.lines())
        lines[top][len(table.rows.titles)] = "70000"
        for text in (table.text().upper(), "\n".join(map(",".join, lines))):
            found |= {" ".join(fault.split()[-2:]) for fault in table.faults(text)}
    assert found >= {"label changed", "the step", "a step", "adds up", "rounded numbers"}
