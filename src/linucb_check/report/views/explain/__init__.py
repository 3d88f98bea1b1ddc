"""One round worked out as on paper."""

from collections.abc import Mapping

import numpy as np

from linucb_check.arithmetic.balls import precision
from linucb_check.checks import registered
from linucb_check.enclose.ladder import ladder_for
from linucb_check.engine.deciding import BlockAudit
from linucb_check.engine.passes import one_pass
from linucb_check.engine.premises import Premises
from linucb_check.errors import InputError
from linucb_check.report.summary import counted
from linucb_check.report.views.explain.one_round import OneRound
from linucb_check.report.views.explain.verdicts import verdicts
from linucb_check.report.views.explain.working import Working
from linucb_check.system.terminal import printable
from linucb_check.trace import Run


class Explanation(str):
    """Text that a Python prompt or a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


class _Reached(Exception):
    """Ends the pass, with the text."""


def explain(
    trace: Run,
    round: int,
    *,
    size: int = 8,
    rtol: float | None = None,
    ties: str = "any",
    claims: Mapping[str, str] | None = None,
) -> Explanation:
    for name, value in (("round", round), ("size", size)):
        if not isinstance(value, int | np.integer) or value < 1:
            raise InputError(f"{name} is {value!r}; it must be a whole number, 1 or more.")
    premises = Premises()

    def watch(audit: BlockAudit) -> None:
        premises.enter(audit)
        if round <= audit.block.start + audit.block.size:
            one = OneRound(audit, int(round) - 1 - audit.block.start)
            with precision(one.states.field.bits):
                lines = [*Working(trace, one, size).lines(), *verdicts(one, premises)]
            raise _Reached("\n".join(line.rstrip() for line in lines))

    try:
        # Reading is quicker than auditing.
        kind, rounds = trace.kind(), trace.rounds_hint or 0
        if round <= rounds:
            rounds = one_pass(
                trace,
                ladder_for("auto"),
                registered(trace.settings, claims),
                rtol=rtol,
                ties=ties,
                jobs=1,
                observers=[watch],
                kind=kind,
            ).rounds
    except _Reached as reached:
        return Explanation(printable(str(reached)))
    raise InputError(f"there is no round {round}: {trace.name or 'the trace'} has {counted(rounds, 'round')}.")
