"""Help screens and shell completion."""

import os
import re
import shlex
import subprocess
import sys
from importlib import import_module

import pytest

from drcli.cli.app import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_help_ends_with_examples_that_fit_a_line_and_use_real_options(cli, monkeypatch, command):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 80)
    screen, examples = cli(command, "--help").out.decode().split("Examples:")
    assert not re.search(r"<(bool|str|int|float|list)", screen)
    lines = [line.strip() for line in examples.splitlines() if line.strip()]
    written = import_module(f"drcli.cli.{command}").EXAMPLES.splitlines()[2:]
    assert lines == [line.strip() for line in written]
    for line in lines:
        own = line[line.index(f"drcli {command}") :].split(" | ")[0]
        assert all(f"{word} " in screen for word in shlex.split(own) if word.startswith("--"))


def test_bash_completes_commands_options_and_values():
    script = """
        eval "$(_DRCLI_COMPLETE=source_bash drcli)"
        try() {
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _drcli_completion drcli
            echo "${COMPREPLY[@]}"
        }
        try drcli ro
        try drcli round --meth
        try drcli round --method cl"""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    output = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path})
    assert output.split() == [b"round", b"--method", b"closest"]
