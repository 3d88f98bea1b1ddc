"""`linucb-check verify`."""

import json
import shlex
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from linucb_check.system.files import refuse_existing
from linucb_check.system.loading import load_callable


@click.command("verify")
@click.argument("factory", metavar="MODULE:FACTORY")
@click.option("--model", type=click.Choice(["shared", "disjoint"]), default="shared", show_default=True)
@click.option("--intercept", type=click.Choice(["none", "first", "last"]), default="none", show_default=True)
@click.option(
    "--radius-rule",
    type=click.Choice(["fixed", "theorem"]),
    default="fixed",
    show_default=True,
    help="Under theorem, the factory gets delta, m2 and sigma in place of alpha.",
)
@click.option("--dtype", type=click.Choice(["float64", "float32"]), help="[default: that of the learner's arrays]")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--scenario", "scenarios", multiple=True, metavar="NAME", help="Run only this scenario. Repeatable.")
@click.option("--strict", is_flag=True, help="Fail also on data so hard that sound code of the same dtype can fail.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("-o", "--output", metavar="FILE", help="Write the shrunk trace of a failure here.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def command(
    factory: str, scenarios: tuple[str, ...], as_json: bool, output: str | None, force: bool, **options: Any
) -> None:
    """Drive your own learner through seeded scenarios, and name its fault.

    FACTORY(dim=, arms=, lam=, alpha=) returns an object with select(offer) and update(chosen, offer, reward), and
    optionally scores(offer) and state(chosen). MODULE may be the path of a .py file.
    """
    from linucb_check.testing.driving import check_implementation
    from linucb_check.testing.findings import ImplementationError

    if output:
        refuse_existing(output, force)
    try:
        with redirect_stdout(sys.stderr):  # the learner's own prints stay out of the result
            result = check_implementation(load_callable(factory), scenarios=scenarios or None, **options)
    except ImplementationError as error:
        result = error.result
    failure, rerun = result.failure, ["linucb-check", "verify", factory]
    for name, value in (result.changed_options() | {"scenario": failure and failure.scenario.name}).items():
        rerun += [f"--{name.replace('_', '-')}", *[str(value)] * (value is not True)]
    click.echo(json.dumps(result.to_dict()) if as_json else result.describe(shlex.join(rerun)))
    if failure and failure.trace and output:
        failure.trace.write(output, overwrite=force)
        click.echo(f"Wrote the shrunk trace. To look into it: linucb-check audit {shlex.quote(output)}", err=True)
    sys.exit(1 if failure else 0)
