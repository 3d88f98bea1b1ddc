"""A user's own statements as checks: claims, and the conditions under which a radius formula is one."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Comparison, middle
from linucb_check.checks.formulas import Formulas, condition_id
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.registry import (
    DELTA,
    EVERY_OFFER,
    NO_SLATES,
    OFFER,
    RADIUS,
    REGISTERED,
    STAR,
    Check,
    Claim,
    Need,
    setting,
)
from linucb_check.errors import InputError
from linucb_check.formula.parsing import as_text, parse_claim
from linucb_check.formula.tree import COMPARISONS, OVER_ROUNDS, Domain, Node, domains, radius_domains, sufficient
from linucb_check.trace.numbers import shown

MOST_CLAIMS, LONGEST_NAME = 200, 60

_NEEDS: dict[str, tuple[Need, ...]] = {
    "lam": (setting("lam"),),
    "m2": (setting("m2"),),
    **dict.fromkeys(("delta", "rho"), (DELTA,)),
    **dict.fromkeys(("u", "reward", "weight"), (NO_SLATES,)),
    **dict.fromkeys(("beta", "shortfall", "slack"), (RADIUS,)),
    **dict.fromkeys(("e", "r"), (STAR,)),
}
_REWARD = Need("a reward", lambda facts: facts.batch.unrewarded is None or ~facts.batch.unrewarded)
_NEEDS_OF_A_ROUND = {"r": OFFER, "shortfall": OFFER, "slack": OFFER, "reward": _REWARD}
_NAMED = re.compile(r"([^=<>!()]+)=(?!=)(.*)", re.DOTALL)


def claims_by_name(given: Any) -> dict[str, str]:
    """From a mapping; or from one or more formulas, each perhaps as NAME=TEXT. Every one is validated."""
    if not isinstance(given, Mapping):
        several = [] if given is None else given if isinstance(given, list | tuple) else [given]
        pairs = [_named(claim, f"claim_{number}") for number, claim in enumerate(several, 1)]
    else:
        pairs = list(given.items())
    if len(pairs) > MOST_CLAIMS:
        raise InputError(f"there are {len(pairs):,} claims, and the limit is {MOST_CLAIMS}.")
    claims: dict[str, str] = {}
    for name, formula in pairs:
        try:
            _require_free(name, claims)
            parse_claim(text := as_text(formula))
        except InputError as error:
            raise InputError(f"claim {shown(name)}: {error}.") from None
        claims[name] = text
    return claims


def _named(claim: Any, default: str) -> tuple[str, Any]:
    if not isinstance(claim, str) or not (found := _NAMED.fullmatch(claim)):
        return default, claim
    return found[1].strip().strip("\"'"), found[2].strip().strip("\"'")


def _require_free(name: Any, taken: Mapping[str, str]) -> None:
    if not isinstance(name, str) or not name.isprintable() or not name.strip() or len(name) > LONGEST_NAME:
        raise InputError(f"its name must be a line of 1 to {LONGEST_NAME} characters")
    if name in taken:
        raise InputError("two claims have this name. Give each its own")
    if name in REGISTERED or name.startswith("logged_"):
        raise InputError(f"that name is kept for a built-in check. Choose another, such as my_{name}")


def claim_checks(name: str, text: str) -> Iterator[Check]:
    """The claim, after its parts."""
    node = parse_claim(text)
    if is_in_parts := _is_long(node) or sum(part.is_truth for part in node.walk()) > 1:
        yield from _conditions([*(x.condition for x in domains(node)), node], in_radius=False)
    claims = [_defined(x, in_radius=False, is_settled=is_in_parts) for x in domains(node)]
    claims.append(
        Claim(partial(_with_sides, node, domains(node)), tightness="gap", wording=text, is_settled=is_in_parts)
    )
    own_round = [need for op, need in _NEEDS_OF_A_ROUND.items() if op in _bare_names(node)]
    yield Check(name, "claim", text, (*_needs(node), *dict.fromkeys(own_round)), claims=claims)


def _is_long(node: Node) -> bool:
    """Whether it has a running quantity, as the largest norm so far is."""
    return bool(node.ops & {*OVER_ROUNDS, "L"})


def _bare_names(node: Node) -> set[str]:
    return set() if node.op in OVER_ROUNDS else {node.op}.union(*map(_bare_names, node.args))


def _needs(node: Node) -> tuple[Need, ...]:
    """Those that a run does not meet again once it has failed to. A running quantity cannot pass over a round."""
    running = {op for part in node.walk() if part.op in OVER_ROUNDS for op in part.ops}
    needs = dict.fromkeys(need for op in _NEEDS if op in node.ops for need in _NEEDS[op])
    return (*needs, *[EVERY_OFFER] * any(_NEEDS_OF_A_ROUND.get(op) is OFFER for op in running))


def radius_checks(radius: Node) -> Iterator[Check]:
    needed = radius_domains(radius)
    yield from _conditions([*(x.condition for x in needed), radius], in_radius=True)
    claims = [_defined(x, in_radius=True, is_settled=True) for x in needed]
    if NO_SLATES in _needs(radius):
        claims.insert(
            0, Claim(lambda q: q.given(q.facts.batch.slate is None), wording="a slate has no one u, reward or weight")
        )
    yield Check("\nradius_formula", "input", "radius_formula gives no radius", claims=claims, comes_first=True)


def _comparisons(node: Node) -> Iterator[Node]:
    """Each after those that it rests on."""
    for part in node.walk():
        if (enough := sufficient(part)) is not None:
            yield from (inner for inner in enough.walk() if inner.op in COMPARISONS)
        if part.op in COMPARISONS:
            yield part


def _conditions(formulas: Iterable[Node], in_radius: bool) -> Iterator[Check]:
    """Each comparison climbs the ladder by itself, so a tie costs nothing in the other parts, or in later rounds."""
    for node in dict.fromkeys(part for formula in formulas for part in _comparisons(formula)):
        claim = Claim(partial(_truth, node, in_radius), tightness=None, long_sum=_is_long(node))
        id = condition_id(node, in_radius)
        yield Check(id, "condition", node.text, _needs(node), claims=[claim], is_remembered=True, comes_first=in_radius)


def _defined(domain: Domain, in_radius: bool, is_settled: bool) -> Claim:
    evaluate = partial(_truth, domain.condition, in_radius)
    return Claim(evaluate, tightness=None, wording=domain.otherwise, is_domain=True, is_settled=is_settled)


def _truth(node: Node, in_radius: bool, q: Quantities) -> Comparison:
    truth, nothing = Formulas(q, in_radius).truth(node), q.lift(0)
    return Comparison(nothing, nothing, truth.holds, truth.fails)


@dataclass(kw_only=True)
class Deciding(Comparison):
    """A claim, with the sides of the comparison that decides it in each round, in the order written."""

    margin: Any  # roughly, the room left: negative where it fails, ∞ where its condition is not met, NaN if undefined
    part: Any  # the text of that comparison


def _with_sides(node: Node, needed: list[Domain], q: Quantities) -> Deciding:
    found = _deciding(q.formulas, node, negated=False)
    for domain in needed:
        found = replace(found, margin=np.where(q.formulas.truth(domain.condition).fails, np.nan, found.margin))
    return found


def _deciding(formulas: Formulas, node: Node, negated: bool) -> Deciding:
    if node.op == "not":
        return _deciding(formulas, node.args[0], not negated)
    truth = ~formulas.truth(node) if negated else formulas.truth(node)
    if node.op in COMPARISONS:
        left, right = map(formulas.in_each_round, node.args)
        margin = middle(right) - middle(left)
        margin = {"==": -abs(margin), "!=": abs(margin)}.get(node.op, margin) * (-1 if negated else 1)
        left, right = (right, left) if node.is_swapped else (left, right)
        part = np.array(f"not {node.text}" if negated else node.text, dtype=object)
        return Deciding(left, right, truth.holds, truth.fails, margin=np.nan_to_num(margin), part=part)
    second = _deciding(formulas, node.args[1], negated)
    if node.op == "implies" and not negated:
        margin = np.where(formulas.truth(node.args[0]).fails, np.inf, second.margin)
        return Deciding(second.left, second.right, truth.holds, truth.fails, margin=margin, part=second.part)
    first = _deciding(formulas, node.args[0], negated and node.op != "implies")
    if (node.op == "or") == negated:  # both must hold
        is_first = first.fails | (~second.fails & (first.margin <= second.margin))
    else:
        is_first = ~second.holds & (first.margin >= second.margin) | first.holds & ~(second.margin > first.margin)
        is_first |= first.holds & bool(domains(node.args[1]))  # the second need not be defined there
    margin, part = np.where(is_first, first.margin, second.margin), np.where(is_first, first.part, second.part)
    left, right = first.left.where(is_first, second.left), first.right.where(is_first, second.right)
    return Deciding(left, right, truth.holds, truth.fails, margin=margin, part=part)
