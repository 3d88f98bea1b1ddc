"""`linucb-check convert`."""

from typing import Any

import click

from linucb_check.cli.options import echo
from linucb_check.cli.settings import trace_options
from linucb_check.system.terminal import printable


@click.command("convert", short_help="Write a trace in another format, losing nothing.")
@click.argument("sources", metavar="IN...", nargs=-1, required=True)
@click.argument("target", metavar="OUT")
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
@trace_options
def command(sources: tuple[str, ...], target: str, force: bool, **options: Any) -> None:
    """Write the trace IN (- for standard input), with its settings, as OUT.

    OUT ends in .jsonl, .npz, .parquet, .csv or .tsv, and .gz, .bz2, .xz or .zst may follow the text formats. A format
    that cannot hold the trace exactly is refused.
    """
    from linucb_check.formats import read_trace
    from linucb_check.formats.opening import writer_for

    writer_for(target, force)
    trace = read_trace(sources, **options)
    trace.write(target, overwrite=force)
    for note in trace.notes:
        click.echo(printable(note), err=True)
    echo(f"Wrote {trace.rounds_hint:,} round{'s' * (trace.rounds_hint != 1)} to {target}.")
