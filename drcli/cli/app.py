"""The list of commands, and the one place where a failure becomes a line and an exit status."""

import os
import shlex
import signal
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated

import typer

from drcli import __version__
from drcli.cli import console, ranks
from drcli.cli.help import Command, Group
from drcli.cli.options import examples
from drcli.errors import InputError, QuestionError, Reading
from drcli.formats.output import ReaderGoneError, WriteError
from drcli.formats.source import KEYED_STREAM, KEYED_STREAM_STAND_IN

FAILED, BAD_INPUT, READER_GONE = 1, 2, 128 + signal.SIGPIPE
# Each is a module of this package with a function `command` and a text `EXAMPLES`.
COMMANDS = ("round", "check", "sample", "quantize", "prune", "sgd", "predict", "partition", "plot")
EXAMPLES = examples(
    "drcli round census.csv --step 5 -o published.csv",
    "drcli check census.csv published.csv --step 5",
    "drcli sgd mnist.npz",
    "drcli round --help",
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"drcli {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Dependent rounding that keeps every sum, and lock-free SGD that needs no tuning."""


def _make_app(names: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        name="drcli",
        cls=Group,
        callback=_root,
        epilog=EXAMPLES,
        context_settings={"help_option_names": ["-h", "--help"]},
        pretty_exceptions_enable=False,
    )
    for name in names:
        module = import_module(f"drcli.cli.{name}")
        app.command(name, cls=Command, epilog=module.EXAMPLES)(module.command)
    return app


def run(arguments: Sequence[str], on_start: Callable[[], None] | None = None) -> int:
    """Run one command line, and return its exit status. `on_start` is called once it is parsed."""
    # From `check`, status 1 means that the rounding is wrong, and nothing else.
    failed = BAD_INPUT if arguments and arguments[0] == "check" else FAILED
    try:
        # Loading only the command that is named keeps start-up short.
        app = _make_app([name for name in COMMANDS if name in arguments[:1]] or COMMANDS)
        words = [_hide_keyed_stream(word) for word in arguments]
        result = app(words or ["--help"], prog_name="drcli", standalone_mode=False, obj=on_start)
        return int(result or 0) if arguments else BAD_INPUT
    except ReaderGoneError:
        status, message = READER_GONE, ""
    except Exception as error:
        if os.environ.get("DRCLI_DEBUG"):
            raise
        status = BAD_INPUT if isinstance(error, InputError | typer.TyperException) else failed
        message = _explain(error)
        if isinstance(error, QuestionError):
            commands = [(own.meaning, _with_options(arguments, own)) for own in error.readings]
            if "--mpi" not in arguments:
                console.question(error.problem, error.details, commands)
                return status
            choices = [f"if {meaning}: {command}" for meaning, command in commands]
            message = "; ".join([error.problem, *choices])
    if "--mpi" in arguments:  # even if the rest of the line could not be parsed
        ranks.fail(status, message)
    elif message:
        console.error(message)
    return status


def _hide_keyed_stream(word: str) -> str:
    """The parser would take `-::KEY` for an option."""
    keyed = word.startswith(KEYED_STREAM)
    return KEYED_STREAM_STAND_IN + word.removeprefix(KEYED_STREAM) if keyed else word


def _with_options(arguments: Sequence[str], reading: Reading) -> str:
    """The user's own command, with the options of a reading instead of any that it had."""
    flags = {f"--{name.replace('_', '-')}": value for name, value in reading.options.items()}
    kept, words = [], iter(arguments)
    for word in words:
        if word.partition("=")[0] not in flags:
            kept.append(word)
        elif isinstance(flags.get(word), str):
            next(words, None)
    added = []
    for flag, value in flags.items():
        if value is not False:
            added += [flag] if value is True else [flag, value]
    end = kept.index("--") if "--" in kept else len(kept)
    return shlex.join(["drcli", *kept[:end], *added, *kept[end:]])


def _explain(error: Exception) -> str:
    if isinstance(error, InputError | WriteError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; run the job with more"
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        message = " ".join(error.format_message().split()).removesuffix(".")
        return f"{message} (see {context.command_path if context else 'drcli'} --help)"
    return f"unexpected {type(error).__name__}: {error}; DRCLI_DEBUG=1 shows where it arose"
