"""The `vote2cap` command."""

import logging
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import vote2cap
from vote2cap.cli import describing, importing, project, scoring, vlm
from vote2cap.errors import InputError
from vote2cap.utils.gc_tuning import tune_garbage_collector

_SCAN_COMMANDS = ("describe", "find", "ask", "sample")


class _GroupedCommands(TyperGroup):
    """A command group whose `--help` lists scan commands and project commands in two sections."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"For your scan": [], "For a lab": []}
        for name, command in self.commands.items():
            if not command.hidden:
                heading = "For your scan" if name in _SCAN_COMMANDS else "For a lab"
                sections[heading].append((name, command.get_short_help_str(100)))
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_GroupedCommands,
    help="Find and describe every object in a 3D scan.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (describing, project, importing, scoring):
    app.add_typer(commands.app)
app.add_typer(vlm.app, name="vlm")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"vote2cap {vote2cap.__version__}")
        raise typer.Exit


@app.callback()
def _handle_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    logging.basicConfig(format="Warning: %(message)s")
    tune_garbage_collector()
    try:
        app(prog_name="vote2cap")
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
