"""Typer's commands, with a quicker start and tidier help screens."""

import re
from functools import partial
from inspect import get_annotations
from typing import Any, get_args

from typer.core import TyperArgument, TyperCommand, TyperGroup

_PLAIN_VALUES: dict[type, str] = {str: ".*", int: "[0-9]{1,30}", float: r"[0-9]*\.?[0-9]+"}


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _skip_needless_validation(self, ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        if on_start := ctx.obj:
            on_start()
        return super().invoke(ctx)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _tidy(self, ctx)
        super().format_help(ctx, formatter)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _skip_needless_validation(self, ctx)
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _tidy(self, ctx)
        super().format_help(ctx, formatter)


def _skip_needless_validation(command: Command | Group, context: Any) -> None:
    """Typer validates through pydantic, whose import takes longer than a small job."""
    annotations = get_annotations(command.callback) if command.callback else {}
    for parameter in command.get_params(context):
        kind, *_ = get_args(annotations.get(parameter.name or "")) or [None]
        vars(parameter)["process_value"] = partial(_value_of, parameter, kind)


def _value_of(parameter: Any, kind: object, context: Any, value: Any) -> Any:
    """Defaults, text and plain numbers are what they seem. Typer judges all the rest."""
    if value is parameter.default and not parameter.required:
        return value
    if isinstance(value, str) and not parameter.min and parameter.max is None:
        for plain, pattern in _PLAIN_VALUES.items():
            if kind in (plain, plain | None) and re.fullmatch(pattern, value):
                return plain(value)
    return type(parameter).process_value(parameter, context, value)


def _tidy(command: Command | Group, context: Any) -> None:
    # A docstring's lines are broken for the source, and the screen has another width.
    paragraphs = (command.help or "").split("\n\n")
    command.help = "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)
    for parameter in command.get_params(context):
        if isinstance(parameter, TyperArgument) or getattr(parameter, "is_flag", False):
            # `<bool>` would suggest that a flag takes a value, and `<str>` says nothing.
            vars(parameter)["display_type_rich"] = lambda ctx: None
