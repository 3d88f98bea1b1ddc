"""`audit` on many files, and what it shares with `coverage`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from linucb_check.cli.options import echo, progress_bar

if TYPE_CHECKING:
    from linucb_check.experiments.sweeps import Coverage, Summary


@contextmanager
def sweep_options(scheduler: str | None, jobs: int | None) -> Iterator[dict[str, Any]]:
    """Where a sweep runs, and its progress bar on a terminal."""
    from linucb_check.experiments.sweeps.workers import cluster

    with cluster(scheduler) as executor, progress_bar(100) as advance:

        def progress(done: int, total: int) -> None:
            if advance:
                advance(100 * done // total - 100 * (done - 1) // total)

        yield {"executor": executor, "jobs": jobs, "progress": progress}


def show(result: "Summary | Coverage", as_json: bool) -> int:
    echo(json.dumps(result.to_dict(), allow_nan=False) if as_json else str(result))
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
    from linucb_check.experiments.sweeps import audit_many

    given = {name: value for name, value in {**trace_options, **audit_options}.items() if value is not None}
    with sweep_options(scheduler, jobs) as where:
        summary = audit_many(paths, **where, **given)
    return show(summary, as_json)
