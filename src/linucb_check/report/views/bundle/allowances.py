"""The errors that an audit allowed, round by round: a line of JSON for each, after one with the audit's options."""

from collections.abc import Callable, Iterator
from typing import IO, Any

import msgspec
import numpy as np

from linucb_check.allowance.rule import known
from linucb_check.arithmetic.comparison import Num
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.checks import registered, scores
from linucb_check.checks.choice import score_tolerances
from linucb_check.checks.hypotheses import logged_radius_share
from linucb_check.checks.logged_values import FIELDS
from linucb_check.checks.rounding import margin_applied
from linucb_check.enclose.ladder import ladder_for
from linucb_check.engine.deciding import BlockAudit
from linucb_check.engine.passes import one_pass
from linucb_check.report.result import Result


def _by_round(allowed: Num, shape: tuple[int, ...], rounds: int) -> FloatArray:
    """A row for each round. What floats cannot hold is 0, for which the verifier takes the floor."""
    least = np.broadcast_to(allowed.bounds().lo, (*shape[:-1], rounds))
    return known(least.reshape(-1, rounds).T).clip(0)


def _fields(audit: BlockAudit) -> Iterator[tuple[str, Any, FloatArray]]:
    """Yield each field, the rounds in which it was judged, and a row of allowed errors for each of those."""
    size, q = audit.block.size, audit.q
    for id, outcome in audit.outcomes.items():
        for claim, sides in outcome.comparisons.items():
            if name := FIELDS.get(claim.evaluate):
                rounds = audit.meeting(audit.checks.all[id].needs + claim.needs)
                asked = sides.compared(rounds)
                allowed = _by_round(sides.right, sides.holds.shape, len(asked))[asked]
                # A determinant is compared by its logarithm, and the verifier compares the ratio.
                yield name, rounds, np.expm1(allowed) if name == "det" else allowed
    if "choice" in audit.outcomes:
        each = score_tolerances(q, scores.sizes(q), margin_applied(q, "choice"))
        yield "choice", (judged := audit.outcomes["choice"].judged), _by_round(each, each.shape, size)[judged]
    if "radius" in audit.outcomes and q.settings.radius_rule == "logged":
        judged = audit.outcomes["radius"].judged
        yield "radius_share", judged, logged_radius_share(q, margin_applied(q, "logged radius"))[judged]


def write_allowances(report: Result, file: IO[bytes], progress: Callable[[int], None] | None) -> None:
    """They depend on the trace alone, so the cheapest arithmetic finds them."""
    terms, trace = {name: report.options[name] for name in ("rtol", "ties", "claims")}, report.trace

    def append(audit: BlockAudit) -> None:
        lines: list[dict[str, Any]] = [{} for _ in range(audit.block.size)]
        for name, rounds, allowed in _fields(audit):
            for index, row in zip(np.flatnonzero(rounds).tolist(), allowed.tolist(), strict=True):
                lines[index][name] = row
        for id, outcome in audit.outcomes.items():
            for index in np.flatnonzero(outcome.doubted).tolist():
                lines[index].setdefault("doubted", []).append(id)
        file.write(msgspec.json.Encoder().encode_lines(lines))
        if progress:
            progress(len(lines))

    file.write(msgspec.json.encode(terms) + b"\n")
    checks, rtol, ties = registered(trace.settings), terms["rtol"], terms["ties"]
    one_pass(trace, ladder_for("auto"), checks, rtol=rtol, ties=ties, jobs=1, observers=[append])
