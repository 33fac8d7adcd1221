"""The benchmark rewrites its regions of the docs and nothing else, and its peers are sound."""

import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import drcli

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(autouse=True)
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")


def pages(root):
    return "".join(
        page.read_text() for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]
    )


def test_each_region_is_printed_by_one_script_and_stands_once_in_the_docs():
    from benching import REGION

    code = "".join(script.read_text() for script in ROOT.glob("scripts/bench_*.py"))
    printed = re.findall(r'\b(?:region|headline)\(\s*"([\w-]+)"', code)
    assert Counter(REGION.findall(pages(ROOT))) == Counter([*printed, "machine"])


def test_a_part_rewrites_only_its_own_regions(tmp_path):
    pytest.importorskip("ortools")
    from benching import REGION

    shutil.copy(ROOT / "README.md", tmp_path)
    shutil.copytree(ROOT / "docs", tmp_path / "docs", ignore=shutil.ignore_patterns("*.png"))
    command = [
        sys.executable,
        ROOT / "scripts/bench_all.py",
        "round",
        "--quick",
        "--into",
        tmp_path,
    ]
    subprocess.run(command, check=True, timeout=300)
    texts = pages(ROOT), pages(tmp_path)
    assert REGION.sub("", texts[0]) == REGION.sub("", texts[1])
    old, new = ({match[1]: match[0] for match in REGION.finditer(text)} for text in texts)
    assert new["groups"] == old["groups"]
    assert "| 90 × 90 |" in new["dense"] and "`baseline`" in new["isa"]
    assert (tmp_path / "docs/figures/scaling.png").read_bytes().startswith(b"\x89PNG")


def test_a_peer_that_never_ends_is_stopped():
    code = """
import time, benching
benching.ENOUGH_SECONDS = 0.01
print(benching.within(0.05, lambda: time.sleep(1000)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "scripts") == b"inf\n"


def test_the_flow_peers_keep_every_sum():
    pytest.importorskip("ortools")
    from flow_peers import MAX_FLOWS, least_change

    random = np.random.default_rng(0)
    for trial in range(30):
        shape = random.integers(1, 9, 2)
        x = random.integers(-9, 9, shape) / 4 if trial % 2 else random.normal(size=shape)
        listed = sparse.coo_array(x * (random.random(shape) < 0.6))
        for peer in (*MAX_FLOWS, least_change):
            assert drcli.check(x, peer(x).reshape(x.shape)).ok
            if listed.nnz:
                assert drcli.check(
                    listed, sparse.coo_array((peer(listed), listed.coords), x.shape)
                ).ok


def test_the_readmes_picture_counts_the_wrong_sums():
    from figure_sums import TABLE, panel
    from matplotlib.figure import Figure

    captions = []
    for method in ("nearest", "dependent"):
        panel(axis := Figure().subplots(), method, drcli.round(TABLE, method=method))
        captions.append(axis.texts[-1].get_text())
    assert captions == ["5 of 9 sums are wrong", "All 9 sums are kept"]
