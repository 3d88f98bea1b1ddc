"""The theorem's hypotheses, and the other premises of its lemmas. Rounding alone never fails a hypothesis."""

from fractions import Fraction

import numpy as np

from linucb_check.allowance.rule import MARGIN, Tolerance, printing_unit, with_rounding
from linucb_check.arithmetic.comparison import Comparison, Num
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.registry import DELTA, OFFER, RADIUS, STAR, Need, check, rule, setting
from linucb_check.checks.rounding import at_floor_or_above

_FIRST_ROUND = Need("", lambda facts: facts.block.start == 0 and np.arange(facts.block.size) == 0)
_ROUNDED = Need("a dtype", lambda facts: with_rounding(Fraction(1), facts.settings, 1) > 1)
_BATCHED = Need("`update`", lambda facts: facts.block.batched)
_OWN_RADIUS = rule("fixed", "logged", "formula")


@check("hypothesis", "feature_norm", "‖a‖ ≤ L", setting("L"), is_remembered=True)
def feature_norm(q: Quantities) -> Comparison:
    """‖a‖² ≤ L²"""
    assert q.settings.L is not None
    return q.squared_norm <= with_rounding(q.settings.L, q.settings, q.block.d) ** 2


@check("hypothesis", "parameter_norm", "‖θ*‖ ≤ m2", STAR, setting("m2"), _FIRST_ROUND)
def parameter_norm(q: Quantities) -> Comparison:
    """‖θ*‖² ≤ m2²"""
    return q.lift(q.facts.star_squared) <= q.allowed_m2**2


@check("hypothesis", "range", "the offered means differ by at most 1", STAR, OFFER)
def mean_range(q: Quantities) -> Comparison:
    """max⟨θ*, a⟩ − min⟨θ*, a⟩ ≤ 1"""
    rounding = with_rounding(Fraction(1), q.settings, q.block.d) - 1
    return q.mean_range <= 1 + (1 + abs(q.top_mean)) * (2 * rounding) if rounding else q.mean_range <= 1


def logged_radius_share(q: Quantities, margin: float) -> FloatArray:
    """Return the share by which a logged radius may be too small. `rtol` has no say in a hypothesis."""
    rounding = q.facts.replay.radius_share(q.rounds, margin) if margin else np.zeros(len(q.index))
    return Tolerance.of(q.settings.dtype, irrational=True).share(rounding)


def _covers(q: Quantities, rho: Num, radius: Num) -> Comparison:
    """The constants of a rule are rounded once. A logged radius also carries the error of the code's determinant."""
    if q.settings.radius_rule == "fixed":
        return rho <= with_rounding(q.settings.alpha or Fraction(0), q.settings, 1)
    if q.settings.radius_rule == "formula":
        return rho <= radius * with_rounding(Fraction(1), q.settings, 1)
    printing = printing_unit(q.settings)

    def compare(margin: float) -> Comparison:
        return rho <= radius * (q.lift(logged_radius_share(q, margin)) + (1 + 10 * printing)) + printing

    return at_floor_or_above(q, "logged radius", True, compare, MARGIN)


@check("hypothesis", "radius", "β_t ≥ ρ_t²", DELTA)
def radius(q: Quantities) -> Comparison:
    """ρ_t ≤ √β_t"""
    if q.settings.radius_rule == "theorem":  # by construction, and often with equality
        return Comparison(q.held_rho, q.held_radius, np.ones(1, bool), np.zeros(1, bool))
    return _covers(q, q.held_rho, q.held_radius)


@check("hypothesis", "confidence", "e_t ≤ ρ_t", STAR, DELTA)
def confidence(q: Quantities) -> Comparison:
    """e_t ≤ ρ_t"""
    return q.error <= q.true_rho


@check("condition", "rising_rule", "the radius rule is `theorem` or `fixed`")
def rising_rule(q: Quantities) -> Comparison:
    """the radius follows a rule that cannot fall"""
    return q.given(q.settings.radius_rule not in ("logged", "formula"))


@check("condition", "radius_floor", "B_t ≥ 1", STAR, RADIUS)
def radius_floor(q: Quantities) -> Comparison:
    """1 ≤ B_t"""
    return (q.top_logged_value if q.settings.radius_rule == "logged" else q.top_radius) >= 1


@check("condition", "fresh_radius", "the radius is not stale", STAR, DELTA, _OWN_RADIUS, _BATCHED)
def fresh_radius(q: Quantities) -> Comparison:
    """ρ_t ≤ √β_t"""
    return _covers(q, q.rho, q.radius)


@check("rounding", "unrounded_parameter_norm", "‖θ*‖ ≤ m2", STAR, DELTA, _ROUNDED)
def unrounded_parameter_norm(q: Quantities) -> Comparison:
    """‖θ*‖² ≤ m2²"""
    return q.given(q.facts.star_squared <= (q.settings.m2 or 0) ** 2)


@check("rounding", "unrounded_range", "the offered means differ by at most 1", STAR, OFFER, _ROUNDED)
def unrounded_range(q: Quantities) -> Comparison:
    """max⟨θ*, a⟩ − min⟨θ*, a⟩ ≤ 1"""
    return q.mean_range <= 1


_ROUNDED_RADIUS = Need("a rounded radius", lambda facts: _ROUNDED.met(facts) or facts.settings.radius_rule == "logged")


@check("rounding", "unrounded_radius", "β_t ≥ ρ_t²", STAR, DELTA, _OWN_RADIUS, _ROUNDED_RADIUS)
def unrounded_radius(q: Quantities) -> Comparison:
    """ρ_t ≤ √β_t"""
    return q.rho <= q.radius
