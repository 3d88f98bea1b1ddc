"""How a command ends when it has no verdict: with one message, and never with a verdict's exit code."""

import io
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

import click

from linucb_check.errors import CannotTellError, InputError
from linucb_check.system.terminal import printable

TRACEBACK_VARIABLE = "LINUCB_CHECK_TRACEBACK"
BAD_INPUT, INCONCLUSIVE, BROKE = 2, 3, 4


class Ending(NamedTuple):
    exit_code: int
    message: str


def ending_of(error: BaseException) -> Ending:
    if isinstance(error, KeyboardInterrupt):
        number = getattr(error, "signal", signal.SIGINT)
        return Ending(128 + number, f"stopped by {number.name} before the end.")
    if isinstance(error, click.UsageError):
        return Ending(BAD_INPUT, error.format_message())
    if isinstance(error, InputError | CannotTellError):
        return Ending(BAD_INPUT if isinstance(error, InputError) else INCONCLUSIVE, str(error))
    place = "".join(f" {note}" for note in getattr(error, "__notes__", []))
    return Ending(BROKE, f"linucb-check broke off{place}: {_cause(error)}")


def _cause(error: BaseException) -> str:
    if isinstance(error, BrokenExecutor):
        return "a worker process died, as one does when memory runs out. Try again with fewer --jobs."
    if isinstance(error, MemoryError):
        return "there is not enough memory. Free some, or use fewer --jobs."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: " * bool(error.filename) + f"{error.strerror}."
    text = " ".join(f"{type(error).__name__}: {error}".split())[:500].rstrip(".:")
    return f"{text}. This may be a bug. For a traceback to report, set {TRACEBACK_VARIABLE}=1 and run it again."


@contextmanager
def ending_cleanly() -> Iterator[None]:
    """Left to click, an interrupt or an exception would exit with 1, which says that the audited code is wrong."""
    try:
        yield
    except click.exceptions.Exit:
        raise
    except (Exception, KeyboardInterrupt) as error:
        ending = ending_of(error)
        with suppress(OSError):  # standard error may be what broke
            if os.environ.get(TRACEBACK_VARIABLE, "") not in ("", "0"):
                click.echo(printable(traceback.format_exc()), err=True)
            if isinstance(error, click.UsageError):
                error.show(usage := io.StringIO())
                click.echo(printable(usage.getvalue()), nl=False, err=True)
            else:
                click.echo(f"Error: {printable(ending.message)}", err=True)
        _drop_unwritten()
        raise click.exceptions.Exit(ending.exit_code) from None


def _drop_unwritten() -> None:
    """Python flushes once more on exit, and changes the exit code if that fails."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
