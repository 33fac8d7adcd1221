"""Help screens without Typer's rough edges."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _tidy(self, ctx)
        super().format_help(ctx, formatter)


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _tidy(self, ctx)
        super().format_help(ctx, formatter)


def _tidy(command: Command | Group, context: Any) -> None:
    # A docstring's lines are broken for the source, and the screen has another width.
    paragraphs = (command.help or "").split("\n\n")
    command.help = "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)
    for parameter in command.get_params(context):
        if isinstance(parameter, TyperArgument) or getattr(parameter, "is_flag", False):
            # `<bool>` would suggest that a flag takes a value, and `<str>` says nothing.
            vars(parameter)["display_type_rich"] = lambda ctx: None
