"""Each check in one round, with both its sides."""

from collections.abc import Iterator

import numpy as np

from linucb_check.arithmetic.comparison import Comparison, middle
from linucb_check.checks import Check, Claim
from linucb_check.checks.claims import Deciding
from linucb_check.engine import messages
from linucb_check.engine.premises import Premises, Standing
from linucb_check.report.margins import enclosed_margins
from linucb_check.report.summary import counted
from linucb_check.report.views.explain.notation import number
from linucb_check.report.views.explain.one_round import OneRound


def verdicts(one: OneRound, premises: Premises) -> Iterator[str]:
    yield from ("", "The checks")
    for check in (check for check in one.judged() if check.group != "claim"):
        verdict, lines = ("holds", []) if one.holds(check) else _failure(one, check, premises)
        if not lines or check.group != "implementation":
            lines = [*_sides(one, check), *lines]
        yield from (f"  {check.id * (i == 0):14} {verdict * (i == 0):9} {line}" for i, line in enumerate(lines))
    if claims := [check for check in one.audit.checks.reported.values() if check.group == "claim"]:
        yield from ("", "The claims")
    for check in claims:
        yield from (f"  {check.id}:  {check.statement}", f"    {_claim(one, check)}")


def _claim(one: OneRound, check: Check) -> str:
    if check not in one.judged():
        return f"not judged: it needs {' and '.join(need.lacking for need in check.needs if not one.has(need))}"
    outcome = one.audit.outcomes[check.id]
    holds, fails = outcome.holds[one.index], outcome.fails[one.index]
    verdict = "holds" if holds else "VIOLATED" if fails else "undecided"
    *_, claim = check.claims  # after those that say where it is defined
    q, column = one.sums if claim.long_sum else (one.q, 0)
    found = claim.evaluate(q)
    assert isinstance(found, Deciding)
    if holds and found.margin[column] == np.inf:
        return "holds vacuously: its condition is not met in this round"
    if fails and not (failure := messages.failure(one.audit, check, one.index)).numbers:
        return f"{verdict}: {failure.message}"
    part = np.broadcast_to(found.part, found.margin.shape)[column]
    left, right, margin = (number(x[column]) for x in (found.left, found.right, enclosed_margins(found, holds, fails)))
    whose = "its sides" if part == check.statement else f"the sides of {part}"
    return f"{verdict}: {whose} are {left} and {right}; the margin is {margin}"


def _failure(one: OneRound, check: Check, premises: Premises) -> tuple[str, list[str]]:
    if one.audit.outcomes[check.id].doubted[one.index]:
        return "undecided", [messages.perhaps_rounding(one.audit, check, one.index).message]
    if not one.audit.outcomes[check.id].fails[one.index]:
        return "undecided", []
    standing = Standing(premises.of_failure(check)[one.index])
    own = [messages.failure(one.audit, check, one.index).message] if check.group == "implementation" else []
    if standing == Standing.HOLDS:
        return "VIOLATED", own
    excuse = messages.excuse(one.audit, *premises.culprit(check, one.index)).strip()
    return "undecided" if standing == Standing.UNDECIDED else "excused", [*own, excuse]


def _sides(one: OneRound, check: Check) -> Iterator[str]:
    for claim in check.claims:
        if not one.has(*check.needs, *claim.needs):
            continue
        text = check.text_of(claim, one.audit.facts.kind)
        if claim.identity:
            yield from (f"{text}:  {sides}" for sides in _identities(one, check.id, claim))
        elif claim.without_slack and one.holds(check):
            continue
        elif claim.tightness is not None or check.group != "implementation":
            q, column = one.sums if claim.long_sum or check.so_far else (one.q, 0)
            yield f"{text}:  {_written(claim.evaluate(q), column, one.holds(check))}"


def _identities(one: OneRound, id: str, claim: Claim) -> Iterator[str]:
    states = one.states
    if id == "pivots":
        yield f"{counted(one.audit.block.d, 'pivot')}, no swap, s = 1"
    elif id == "det_ratio":
        for state in one.made.states[one.made.is_update].tolist():
            yield f"{number(states.det(state))} = {number(states.det(state - 1))} · {number(1 + states.gain(state))}"
    else:
        yield states.identity(id, claim, one.after)


def _written(comparison: Comparison, column: int, is_proved: bool) -> str:
    """Of several entries, the one nearest to failing."""
    left, right = (x[..., column] if x.shape else x for x in (comparison.left, comparison.right))
    shape, place = np.broadcast_shapes(left.shape, right.shape), ""
    if shape:
        excess = np.nan_to_num(middle(left - right), nan=-np.inf)
        excess[comparison.holds[..., column] & (excess > 0)] = -np.inf  # it is not asked, as of an action played
        worst = np.unravel_index(np.argmax(np.where(comparison.fails[..., column], np.inf, excess)), shape)
        left, right = (x[worst] if x.shape else x for x in (left, right))
        place = f" at entry {[int(i) for i in worst]}"
    if comparison.sides is not None:
        return f"{number(left.maximum(0), 3)} apart{place}, within {number(right, 3)}"
    holds, fails = (x[..., column] if x.shape else x for x in (comparison.holds, comparison.fails))
    sign = ">" if fails.any() else "≤" if is_proved or holds.all() else "beside"
    return f"{number(left)} {sign} {number(right)}{place}"
