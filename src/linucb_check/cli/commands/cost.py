"""`linucb-check cost`."""

import json
import sys
from typing import TYPE_CHECKING

import click

from linucb_check.cli.options import echo
from linucb_check.cli.settings import JsonLike
from linucb_check.errors import InputError

if TYPE_CHECKING:
    from linucb_check.experiments.cost import Cost


@click.command("cost")
@click.option("--dim", type=JsonLike("vector"), default="2,4,8,16", show_default=True, help="One run for each.")
@click.option("--arms", type=int, default=10, show_default=True, help="Actions in a finite round.")
@click.option("--rounds", type=int, default=40, show_default=True, help="Rounds in a run.")
@click.option(
    "--compact-every", type=int, default=4, show_default=True, metavar="N", help="Every Nth round is a ball; 0: none."
)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
def command(dim: list[int], arms: int, rounds: int, compact_every: int, seed: int, as_json: bool) -> None:
    """Count LinUCB's operations and selector calls, beside the bound O(n·d³ + d²·Σm).

    Exits 1 if a count exceeds its bound.
    """
    from linucb_check.experiments.cost.measure import FORMULAS, check_size, count_operations

    if not isinstance(dim, list) or not dim:
        raise InputError("--dim needs one or more whole numbers, such as 2,4,8.")
    for d in dim:
        check_size(d, arms, rounds)
    costs = [count_operations(dim=d, arms=arms, rounds=rounds, compact_every=compact_every, seed=seed) for d in dim]
    problems = [f"At d = {cost.dim}, {problem}." for cost in costs for problem in cost.problems]
    if as_json:
        runs = [cost.to_dict() for cost in costs]
        echo(json.dumps({"status": "fail" if problems else "pass", "formulas": FORMULAS, "runs": runs}))
    else:
        echo(_table(costs, FORMULAS))
        echo("\n".join(problems) or _ALL_WELL)
    sys.exit(1 if problems else 0)


_ALL_WELL = "Every count is within its bound, with exactly one selector call in each compact round."


def _table(costs: list["Cost"], formulas: dict[str, str]) -> str:
    first = costs[0]
    lines = [
        f"n = {first.rounds:,} rounds: {first.compact_rounds:,} compact, and Σm = {first.actions:,} actions.",
        "",
        f"{'d':>4}  {'part':<15}{'counted':>12}{'bound':>14}",
    ]
    for cost in costs:
        rows = [(part, cost.counts[part], cost.bounds[part], formula) for part, formula in formulas.items()]
        rows.append(("selector calls", cost.selector_calls, cost.compact_rounds, "one a compact round"))
        for index, (part, count, bound, formula) in enumerate(rows):
            lines.append(f"{'' if index else cost.dim:>4}  {part:<15}{count:>12,}{bound:>14,}  {formula}")
        lines.append("")
    return "\n".join(lines)
