import io
import time

import pytest

from drcli.cli import console


@pytest.mark.parametrize("terminal", [False, True])
def test_long_work_shows_a_bar_on_a_terminal_and_plain_lines_in_a_log(monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "BAR_DELAY_SECONDS", 0)
    monkeypatch.setattr(console, "LOG_INTERVAL_SECONDS", 0.01)
    deadline = time.monotonic() + 30
    with console.progress("Rounding [a].npy", quiet=False) as meter:
        meter(0.25)
        while "25%" not in screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    shown = screen.getvalue()
    assert "Rounding [a].npy" in shown and "25%" in shown and ("\x1b" in shown) == terminal


def test_an_error_is_one_line_whatever_a_label_holds(capsys):
    console.error("row 'a\nb\x1b[2J é'")
    assert capsys.readouterr().err == "drcli: error: row 'a\\nb\\x1b[2J é'\n"
