"""Whether the audited code chose, and logged, what LinUCB would have, within the tolerance of its dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Comparison, Flags, Num
from linucb_check.arithmetic.floats import FloatArray, nearest_floats
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.registry import COMPACT_SET, OFFER, RADIUS, Claim, Need, check, logged, rule
from linucb_check.replay.scene import Scene
from linucb_check.replay.tolerance import printing_error
from linucb_check.trace.numbers import finite

_LINUCB = Need("`policy: linucb`", lambda scene: scene.settings.policy == "linucb")
_FREE = Need("a round that is not `forced`", lambda scene: ~scene.batch.forced)
_FIRST_OF_TIES = Need("`--ties first`", lambda scene: scene.ties == "first" and ~scene.has_set)


def within(distance: Num, allowance: Num, further: Callable[[], Num] | None = None) -> Comparison:
    """distance ≤ allowance + further(). The second part is costly, and is worked out only if it can matter."""
    plain = distance <= allowance
    return plain if further is None or plain.holds.all() else distance <= allowance + further()


def matches(value: Num, true: Num, tolerance: Num, further: Callable[[], Num] | None = None) -> Comparison:
    """Each entry is the true one, within a tolerance relative to the largest."""
    return within(abs(value - true), tolerance * abs(true).largest(), further).between(value, true)


def _cancellation(q: Quantities, name: str) -> Num:
    """Sums cancel: the rounding of their terms stays, however small the result."""
    tolerances = q.scene.tolerances
    allowance = q.lift(tolerances.cancellation(name)[..., q.rounds])
    if name == "scores":  # and the estimate may cancel the bonus
        allowance = allowance + abs(q.held[0]) * q.lift(np.minimum(tolerances.rounding, tolerances.rational)[q.rounds])
    return allowance


def tolerance_of(claim: Claim, scene: Scene) -> FloatArray:
    """The claim's relative tolerance in each round of the block."""
    return _tolerance(claim.evaluate, scene)


def _tolerance(function: Callable[..., Comparison], scene: Scene) -> FloatArray:
    tolerances = scene.tolerances
    if function is choice and scene.curved is not None:
        return np.where(scene.curved, tolerances.irrational, tolerances.rational)
    rooted_radius = function in (logged_radius, logged_beta) and scene.settings.radius_rule == "theorem"
    return tolerances.irrational if rooted_radius or function in (logged_logdet, logged_scores) else tolerances.rational


_choice = check("implementation", "choice", "the action played maximises U_t", _LINUCB, RADIUS, OFFER, _FREE)


@_choice
def choice(q: Quantities) -> Comparison:
    """the best score and the played one"""
    played, gap, tolerance = q.held_played_score, q.held_shortfall, q.lift(_tolerance(choice, q.scene)[q.rounds])
    result = gap <= tolerance * abs(played)  # a part of the allowance that nearly always suffices
    if not result.holds.all():
        largest = abs(q.held_scores).largest().maximum(played + gap)
        result = within(gap, tolerance * largest, lambda: 2 * _cancellation(q, "scores").largest())
    return result.between(played + gap, played)


@_choice.claim(needs=(_FIRST_OF_TIES,), tightness=None)
def first_of_ties(q: Quantities) -> Comparison:
    """no earlier action has exactly the played one's score"""
    earlier = np.arange(q.scene.batch.actions.shape[1])[:, None] < q.chosen
    return (abs(q.held_scores - q.held_played_score) <= 0).negated().granted(~earlier)


@check("implementation", "in_action_set", "the played action lies in its set", COMPACT_SET)
def in_action_set(q: Quantities) -> Comparison:
    """its distance from the set, relative to the set's size ≤ the tolerance"""
    return q.source.adopt(q.scene.geometry.outside(q.index)) <= q.lift(q.scene.tolerances.rational[q.rounds])


def _logged_values(q: Quantities, name: str) -> tuple[Any, Flags]:
    """With the round last, and 1 in the place of each NaN or infinity; and where those are."""
    values = np.moveaxis(q.scene.batch.logged[name].values[q.rounds], 0, -1)
    broken = ~finite(values)
    return np.ascontiguousarray(np.where(broken, 1, values) if broken.any() else values), broken


def _as_logged(q: Quantities, name: str, true: Num, tolerance: FloatArray) -> Comparison:
    values, broken = _logged_values(q, name)

    def further() -> Num:
        printing = q.lift(printing_error(q.settings))
        return printing + _cancellation(q, name) if name in ("b", "theta", "scores") else printing

    return matches(q.lift(values), true, q.lift(tolerance[q.rounds]), further).refuted(broken)


def _logged_state(name: str, symbol: str) -> None:
    def claim(q: Quantities) -> Comparison:
        true = q.source.of_states(name, q.block.held_after[q.rounds])
        return _as_logged(q, name, true, q.scene.tolerances.rational)

    claim.__doc__ = f"the logged and the true {name}"
    check("implementation", f"logged_{name}", f"the logged {name} is {symbol}", logged(name))(claim)


_logged_state("V", "V_t")
_logged_state("b", "b_t")
_logged_state("W", "W_t")
_logged_det = check("implementation", "logged_det", "the logged determinant is D_t", logged("det", "logdet"))
_logged_state("theta", "θ̂_t")


def impossible_det(values: Any, scene: Scene) -> Flags:
    return values <= 0 if scene.settings.printed_digits is None else values < 0


def _log_det(q: Quantities) -> Num:
    return q.source.of_states("log_ratio", q.block.held_after[q.rounds]) + q.block.d * q.lam.log()


@_logged_det.claim(needs=(logged("det"),))
def logged_det(q: Quantities) -> Comparison:
    """the logarithms of the logged and the true det"""
    values, broken = _logged_values(q, "det")
    broken, printing = broken | impossible_det(values, q.scene), float(printing_error(q.settings))
    printed_zero = ~broken & (values == 0)  # it stands for anything up to the printing error
    values = np.where(broken, 1, np.where(printed_zero, printing, values))
    value, true = q.lift(values).log(), _log_det(q)
    distance = abs(value - true).where(~printed_zero, (true - value).maximum(0))
    relative = q.scene.tolerances.rational[q.rounds] + np.nan_to_num(2 * printing / nearest_floats(values), posinf=0)
    return within(distance, q.lift(np.log1p(relative))).between(value, true).refuted(broken)


@_logged_det.claim(needs=(logged("logdet"),))
def logged_logdet(q: Quantities) -> Comparison:
    """the logged and the true logdet"""
    values, broken = _logged_values(q, "logdet")
    value, true = q.lift(values), _log_det(q)
    allowance = q.lift(_tolerance(logged_logdet, q.scene)[q.rounds]) * abs(true).maximum(1)
    return within(abs(value - true), allowance).between(value, true).refuted(broken)


_logged_beta = check(
    "implementation", "logged_beta", "the logged radius is √β_t", logged("radius", "beta"), rule("theorem", "fixed")
)


@_logged_beta.claim(needs=(logged("radius"),))
def logged_radius(q: Quantities) -> Comparison:
    """the logged and the true radius"""
    return _as_logged(q, "radius", q.held_radius, _tolerance(logged_radius, q.scene))


@_logged_beta.claim(needs=(logged("beta"),))
def logged_beta(q: Quantities) -> Comparison:
    """the logged and the true beta"""
    return _as_logged(q, "beta", q.held_radius * q.held_radius, _tolerance(logged_beta, q.scene))


@check("implementation", "logged_scores", "the logged scores are U_t", logged("scores"), RADIUS)
def logged_scores(q: Quantities) -> Comparison:
    """the logged and the true scores"""
    return _as_logged(q, "scores", q.held_scores, _tolerance(logged_scores, q.scene))
