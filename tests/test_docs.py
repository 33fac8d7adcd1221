"""Every command and Python block of the README, the docs and `--help` runs, and no link is dead.

A page runs from top to bottom in one empty folder, beside `examples`. Any other file that a command
reads is made by `stand_ins.py`. What follows a line that starts with `$` is compared with what the
command prints. `DRCLI_REPIN=1 scripts/test tests/test_docs.py` accepts a change that is meant.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import pytest

from drcli.cli.app import COMMANDS
from tests.stand_ins import MADE_BY, WRITERS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# The only commands that do not run here. Any other that fails, or is unknown, fails the test.
NOT_RUN = {
    "installs": r"pip install |scripts/(run|test)\b",
    "is a benchmark or an experiment": r"(python )?scripts/(bench|experiments)"
    r"|cd scripts|python after_training",
    "needs Slurm": r"(srun|sbatch) ",
}
# Shell syntax; or a limit on memory, against which all that pytest holds would count.
NEEDS_A_PROCESS = re.compile(r"[|<>$&*]|--memory")
OUTPUT_OPTIONS = {"-o", "--report", "--probabilities", "--masks", "--coefficients"}
BLOCK = re.compile(
    r"^```(?P<language>\w*)\n(?P<fenced>(?s:.*?))^```$"
    r"|(?<=\n\n)(?P<indented>(?: {4}.*\n|\n(?= {4}))+)",
    re.MULTILINE,
)
# An indented block may also be a formula, which starts with a digit or a capital.
COMMAND_START = re.compile(r" {4}(\$ |[a-z.])")


@dataclass
class Example:
    code: str
    is_python: bool = False
    shown: str | None = None
    span: tuple = (0, 0)  # of `shown` in the page
    indent: str = ""


def examples_in(text):
    for block in BLOCK.finditer(text):
        if block["language"] == "python":
            yield Example(block["fenced"], is_python=True)
        elif block["language"] in ("sh", "console"):
            yield from commands_in(block["fenced"], block.start("fenced"), "")
        elif block["indented"] and COMMAND_START.match(block["indented"]):
            yield from commands_in(block["indented"], block.start("indented"), "    ")
        else:
            assert block["indented"] or block["language"] in ("text", "json"), block[0]


def commands_in(block, start, indent):
    command = r"(?P<command>(?:.*\\\n)*.+)\n"
    if not block.startswith(f"{indent}$ "):
        for found in re.finditer(command, block):
            yield Example(found["command"].replace("\\\n", "").strip())
        return
    prompt = rf"{indent}\$ "
    for found in re.finditer(rf"{prompt}{command}(?P<shown>(?:(?!{prompt}).*\n)*)", block):
        shown = re.sub(rf"(?m)^{indent}", "", found["shown"])
        span = tuple(start + offset for offset in found.span("shown"))
        yield Example(found["command"].replace("\\\n", ""), shown=shown, span=span, indent=indent)


@pytest.fixture
def shell(cli, tmp_path, monkeypatch):
    """Run a line, and give its status and all that it printed. A plain one runs in this process."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")

    def make_inputs(words):
        for before, word in pairwise(words):
            name = word.partition("::")[0]
            if before in OUTPUT_OPTIONS or Path(name).exists():
                continue
            if name in WRITERS:
                WRITERS[name](Path(name))
            elif name in MADE_BY:
                status, printed = run(MADE_BY[name])
                assert status == 0, printed

    def run(line):
        words = shlex.split(line, comments=True)
        make_inputs(words)
        unquoted = re.sub(r"'.*?'| #.*", "", line)
        if words[0] == "drcli" and not NEEDS_A_PROCESS.search(unquoted):
            done = cli(*words[1:])
            return done.status, done.out.decode(errors="replace") + done.err
        done = subprocess.run(
            ["bash", "-c", line], stdin=subprocess.DEVNULL, capture_output=True, timeout=120
        )
        return done.returncode, (done.stdout + done.stderr).decode(errors="replace")

    return run


def without_times(printed):
    return re.sub(r"(?m)^  time  .*\n", "", printed)


def comparable(printed):
    """Its words, without fresh seeds and needs of memory. Long decimals vary with the processor."""
    text = re.sub(r"(?<=seed) +\d{9,}|(?<=up to )\d+M|(?<=--memory )\d+M", "", printed)
    return re.sub(r"-?\d+\.\d{6,}", lambda number: f"{float(number[0]):.3g}", text).split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_prints_what_it_shows(page, shell):
    text, names, stale = page.read_text(), {}, []
    for example in examples_in(text):
        if example.is_python:
            exec(compile(example.code, page.name, "exec"), names)
        elif not any(re.match(rule, example.code) for rule in NOT_RUN.values()):
            status, printed = shell(example.code)
            shows_an_error = (example.shown or "").startswith("drcli: ")
            assert (status != 0) == shows_an_error, f"{example.code}\n{printed}"
            if example.shown is not None:
                printed = without_times(printed)
                if comparable(printed) != comparable(without_times(example.shown)):
                    stale.append((example, printed))
    for example, printed in reversed(stale):
        assert os.environ.get("DRCLI_REPIN"), f"{example.code} prints\n{printed}"
        start, end = example.span
        text = text[:start] + re.sub(r"(?m)^(?=.)", example.indent, printed) + text[end:]
        page.write_text(text)


def help_examples():
    for name in ("app", *COMMANDS):
        epilog = import_module(f"drcli.cli.{name}").EXAMPLES
        lines = re.findall(r"(?:mpiexec .*)?drcli .*", epilog)
        assert lines
        yield from lines


@pytest.mark.parametrize("line", sorted(set(help_examples())))
def test_an_example_in_the_help_runs(line, shell):
    status, printed = shell(line)
    assert status == 0, printed


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose)


def test_every_link_leads_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for link in links(page):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken, "\n".join(broken)


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))
