"""`audit` on many files, and what it shares with `coverage`."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from linucb_check.sweeps import Coverage, Summary


@contextmanager
def sweep_options(scheduler: str | None, jobs: int | None, unit: str) -> Iterator[dict[str, Any]]:
    """Where a sweep runs, and its progress bar on a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    from linucb_check.sweeps.workers import cluster

    bar = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with cluster(scheduler) as executor, bar:
        task = bar.add_task(f"Auditing {unit}", total=None)
        yield {
            "executor": executor,
            "jobs": jobs,
            "progress": lambda done, total: bar.update(task, completed=done, total=total),
        }


def show(result: "Summary | Coverage", as_json: bool) -> int:
    click.echo(json.dumps(result.to_dict(), allow_nan=False) if as_json else str(result))
    return result.exit_code


def run_sweep(
    paths: Sequence[str],
    *,
    scheduler: str | None,
    jobs: int | None,
    as_json: bool,
    audit_options: Mapping[str, Any],
    trace_options: Mapping[str, Any],
) -> int:
    """Audit the files and folders, print one summary, and return the exit code."""
    from linucb_check.sweeps import audit_many

    given = {name: value for name, value in {**trace_options, **audit_options}.items() if value is not None}
    with sweep_options(scheduler, jobs, "files") as where:
        summary = audit_many(paths, **where, **given)
    return show(summary, as_json)
