"""The `linucb-check` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import io
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from linucb_check.errors import InputError
from linucb_check.system.version import VERSION


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    """Each module of `cli.commands` is a subcommand of that name, defined as its `command`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in iter_modules(import_module(f"{__name__}.commands").__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return import_module(f"{__name__}.commands.{cmd_name}").command

    def main(self, *args: Any, **options: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # not every console can show λ
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _BadInput(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="linucb-check")
def main() -> None:
    """Check LinUCB runs, and every step of their regret proof, in verified arithmetic.

    Exit codes: 0 pass, 1 fail, 2 bad input, 3 inconclusive.
    """
