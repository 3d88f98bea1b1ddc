"""`linucb-check audit`"""

import json
from pathlib import Path
from typing import Any

import click

from linucb_check.cli.options import audit_options, progress_bar, split_options
from linucb_check.cli.settings import open_trace, trace_options


@click.command("audit")
@click.argument("paths", metavar="TRACE...", nargs=-1, required=True)
@audit_options
@click.option("--json", "as_json", is_flag=True, help="Print only the report, as JSON.")
@click.option("--jobs", type=click.IntRange(1), help="Threads for one trace, processes for many.  [default: the cores]")
@click.option("--scheduler", metavar="ADDRESS", help="Audit many traces on this Dask cluster.")
@trace_options
@click.pass_context
def command(
    context: click.Context,
    paths: tuple[str, ...],
    as_json: bool,
    jobs: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Decide every step of the regret proof in every round of a trace.

    TRACE is a JSONL, NPZ, CSV or Parquet file, or - for standard input. Several files, or a folder, give one summary.
    """
    how, reading = split_options(options)
    if len(paths) > 1 or Path(paths[0]).is_dir() or scheduler:
        from linucb_check.cli.sweep import run_sweep

        context.exit(
            run_sweep(paths, scheduler=scheduler, jobs=jobs, as_json=as_json, audit_options=how, trace_options=reading)
        )
    from linucb_check.auditing import audit

    trace = open_trace(paths[0], **reading)
    passes = 3 if how["arithmetic"] == "all" else 1
    with progress_bar(trace.rounds_hint and trace.rounds_hint * passes) as progress:
        report = audit(trace, jobs=jobs, progress=progress, **how)
    if as_json:
        click.echo(json.dumps(report.to_dict(), allow_nan=False))
    else:
        from linucb_check.views.terminal import show

        show(report)
    context.exit(report.exit_code)
