"""`linucb-check schema`"""

from importlib.resources import files

import click

from linucb_check.cli.options import echo


@click.command("schema")
@click.argument("name", type=click.Choice(["trace", "report"]))
def command(name: str) -> None:
    """Print the JSON Schema of a line of a JSONL trace, or of what `audit --json` prints for one trace."""
    echo((files("linucb_check") / "schemas" / f"{name}.json").read_text(encoding="utf-8").rstrip())
