"""The options that say how to audit, shared by the commands that do."""

import errno
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from linucb_check.cli.settings import NUMBER, stacked
from linucb_check.system.terminal import IS_WINDOWS, printable

if TYPE_CHECKING:
    from linucb_check.report.report import Report

_OPTIONS = {
    "arithmetic": click.option(
        "--arithmetic",
        type=click.Choice(["auto", "float", "precise", "exact", "all"]),
        default="auto",
        show_default=True,
        help="auto proves each claim in the cheapest arithmetic that can; all compares the three.",
    ),
    "digits": click.option(
        "--digits", type=int, help="Run `precise` in mpmath at these digits.  [default: 31, batched]"
    ),
    "rtol": click.option("--rtol", type=NUMBER, help="The relative tolerance for choices and logged values."),
    "ties": click.option(
        "--ties",
        type=click.Choice(["any", "first"]),
        default="any",
        show_default=True,
        help="Which of exactly tied actions may be played.",
    ),
    "require": click.option(
        "--require",
        metavar="CHECKS",
        multiple=True,
        callback=lambda _context, _option, lists: ",".join(lists) if lists else None,
        help="Fail unless these are proved: choice,logged_W.",
    ),
    "diagnose": click.option(
        "--no-diagnose", "diagnose", flag_value=False, default=True, help="Seek no stage or cause of a failure."
    ),
}


audit_options = stacked(_OPTIONS.values())
judging_options = stacked([_OPTIONS["ties"], _OPTIONS["rtol"]])  # those that change what a check demands


def split_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those for `audit`, and those for `read_trace`."""
    return {k: options[k] for k in _OPTIONS}, {k: value for k, value in options.items() if k not in _OPTIONS}


@contextmanager
def progress_bar(total: int | None) -> Iterator[Callable[[int], None] | None]:
    """A function to call with the rounds newly done.

    Nothing is drawn unless standard error is a terminal. Beside the bar stands why the rounds at hand are slow.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    class Reasons(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            bar.update(task, reason=record.getMessage())

    log, reasons = logging.getLogger("linucb_check"), Reasons()
    columns = *Progress.get_default_columns(), TextColumn("{task.fields[reason]}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Auditing", total=total, reason="")
        log.setLevel(logging.INFO)
        log.addHandler(reasons)
        try:
            yield lambda rounds: bar.update(task, advance=rounds, reason="")
        finally:
            log.removeHandler(reasons)


def echo(text: str, is_styled: bool = False) -> None:
    """Print a result. A reader that has left, as `head` does, must not change the exit code.

    Only a text that `is_styled` keeps its escape codes.
    """
    if sys.stdout is None:
        raise OSError(errno.EBADF, "it is closed", "standard output")
    try:
        click.echo(text if is_styled else printable(text))
    except OSError as error:
        if not (isinstance(error, BrokenPipeError) or (IS_WINDOWS and error.errno == errno.EINVAL)):
            error.filename = "standard output"
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more on exit


def show(report: "Report", all_checks: bool = False) -> None:
    from linucb_check.report.views.terminal import as_text

    echo(as_text(report, terminal=bool(sys.stdout) and sys.stdout.isatty(), all_checks=all_checks), is_styled=True)
