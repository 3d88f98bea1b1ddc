"""The steps of the regret proof. proofs/theorem.md proves each; here each is decided on the run's own numbers."""

from fractions import Fraction

from linucb_check.arithmetic.comparison import Comparison
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.checks.registry import (
    COMPACT_SET,
    EVERY_OFFER,
    NO_FORGETTING,
    NO_SLATES,
    OFFER,
    PROMPT,
    RADIUS,
    STAR,
    Need,
    Premises,
    check,
    rule,
)
from linucb_check.checks.terms import Terms
from linucb_check.enclose.identities import ACCEPTED_ERROR, Eliminated
from linucb_check.trace.kind import Kind

_CONTAINMENT: Premises = ("confidence", "radius", "fresh_radius", "unrounded_parameter_norm", "unrounded_radius")
_ROUND: Premises = ("containment", "choice")
_CLIPPED: Premises = (*_ROUND, "range", "radius_floor", "unrounded_range")
_UPDATE = Need("an update that arrives", lambda facts: facts.has_update)
# Only the theorem's radius follows the determinant, which falls when the run forgets.
_RISING = Need(
    f"{NO_FORGETTING.lacking}, or a radius that is not the theorem's",
    lambda facts: not facts.kind.forgets or facts.settings.radius_rule != "theorem",
    is_of_the_run=True,
)


def _has_slates(kind: Kind) -> bool:
    return kind.slates


def _is_not_prompt(kind: Kind) -> bool:
    return not kind.is_prompt


@check("lemma", "pivots", "all d pivots exist and are nonzero").claim(identity=True, tightness=None)
def pivots(e: Eliminated) -> FloatArray:
    """no pivot is missing"""
    return e.missing_pivots


@check("lemma", "inverse", "W_t V_t = I").claim(identity=True)
def inverse(e: Eliminated) -> FloatArray:
    """W_t V_t = I"""
    return e.inverse_residual


_determinant = check("lemma", "determinant", "s·∏p_k = det V_t ≥ λ^d")
_determinant.reads("s·∏p_k = det V_t > 0", lambda kind: not kind.keeps_lam)


@_determinant.claim(identity=True)
def determinant(e: Eliminated) -> FloatArray:
    """s·∏p_k = det V_t"""
    return e.mismatch(e.pivot_product, e.det)


@_determinant.claim(needs=(Need("", lambda facts: facts.kind.keeps_lam),), tightness=None)
def determinant_floor(q: Terms) -> Comparison:
    """0 ≤ log(D_t/λ^d)"""
    return q.says("0 <= log_det_ratio")


_det_ratio = check("lemma", "det_ratio", "D_t/D_{t−1} = 1 + u_t", _UPDATE)
_det_ratio.reads("D' = D·(1 + w·u) for each update", _is_not_prompt)


@_det_ratio.claim(identity=True)
def det_ratio(e: Eliminated) -> FloatArray:
    """D_t = D_{t−1}·(1 + u_t)"""
    return e.mismatch(e.det_after, e.det_before * (1 + e.gain))


_beta_monotone = check("lemma", "beta_monotone", "β_{t−1} ≤ β_t", RADIUS, _RISING, premises=("rising_rule",))


@_beta_monotone.claim(needs=(rule("theorem"),), tightness="gap")
def determinant_grows(q: Terms) -> Comparison:
    """0 ≤ log(D_t/D_{t−1})"""
    return q.log_growth >= 0


@_beta_monotone.claim(needs=(rule("fixed", "logged", "formula"),))
def radius_grows(q: Terms) -> Comparison:
    """√β_{t−1} ≤ √β_t"""
    return (q.earlier_radius <= q.radius).granted(q.same_radius)


@check("lemma", "containment", "e_t ≤ √β_t", STAR, RADIUS, premises=_CONTAINMENT)
def containment(q: Terms) -> Comparison:
    """e_t ≤ √β_t"""
    return q.says("e <= sqrt(beta)")


_optimism = check("lemma", "optimism", "⟨θ*, a⟩ ≤ U_t(a)", STAR, RADIUS, OFFER, premises=("containment",))


@_optimism.claim(tightness="gap")
def optimism(q: Terms) -> Comparison:
    """⟨θ*, a⟩ ≤ U_t(a)"""
    return q.means <= q.scores


@_optimism.claim(needs=(COMPACT_SET,), tightness=None)
def optimism_over_a_set(q: Terms) -> Comparison:
    """max⟨θ* − θ̂, a⟩/√(aᵀWa) ≤ √β_t"""
    return q.error_in_cone <= q.radius


_best_mean = check("lemma", "best_mean", "max⟨θ*, a⟩ ≤ U_t(A_t) + s_t", STAR, RADIUS, OFFER, premises=_ROUND)
_best_mean.reads("Σ the m best ⟨θ*, a⟩ ≤ ΣU_t(A) + s_t", _has_slates)


@_best_mean.claim(tightness="gap")
def best_mean(q: Terms) -> Comparison:
    """max⟨θ*, a⟩ ≤ U_t(A_t) + s_t"""
    return q.best_mean <= q.played_score + q.slack


_lower_bound = check(
    "lemma", "lower_bound", "⟨θ*, A_t⟩ ≥ U_t(A_t) − 2√β_t√u_t", STAR, RADIUS, premises=("containment",)
).reads("Σ⟨θ*, A⟩ ≥ ΣU_t(A) − 2√β_t·Σ√u", _has_slates)


@_lower_bound.claim(tightness="gap")
def lower_bound(q: Terms) -> Comparison:
    """U_t(A_t) − 2√β_t√u_t ≤ ⟨θ*, A_t⟩"""
    return q.played_score - q.double_bonus <= q.played_mean


_round_regret = check("lemma", "round_regret", "0 ≤ r_t ≤ 2√β_t√u_t + s_t", STAR, RADIUS, OFFER, premises=_ROUND)
_round_regret.reads("0 ≤ r_t ≤ 2√β_t·Σ√u + s_t", _has_slates)


@_round_regret.claim(tightness=None)
def regret_is_not_negative(q: Terms) -> Comparison:
    """0 ≤ r_t"""
    return q.says("0 <= r")


@_round_regret
def round_regret(q: Terms) -> Comparison:
    """r_t ≤ 2√β_t√u_t + s_t"""
    return q.says("r <= 2*sqrt(beta*u) + slack")


@check("lemma", "clipped_regret", "r̃_t ≤ 2√B_t·min{1, √u_t}", STAR, RADIUS, OFFER, NO_SLATES, premises=_CLIPPED)
def clipped_regret(q: Terms) -> Comparison:
    """r̃_t ≤ 2√B_t·min{1, √u_t}"""
    return q.net_regret <= 2 * q.top_radius * q.width.minimum(1)


@check("lemma", "squared_regret", "r̃_t² ≤ 4B_t·min{1, u_t}", STAR, RADIUS, OFFER, NO_SLATES, premises=_CLIPPED)
def squared_regret(q: Terms) -> Comparison:
    """r̃_t² ≤ 4B_t·min{1, u_t}"""
    return q.net_regret * q.net_regret <= 4 * q.top_beta * q.clipped_u


_SUMMED = (STAR, RADIUS, EVERY_OFFER)
_cauchy_schwarz = check(
    "lemma",
    "cauchy_schwarz",
    "R_t ≤ √(tΣr²), S_t + 2√(tB_tΣmin{1, u})",
    *_SUMMED,
    NO_SLATES,
    premises=_CLIPPED,
    so_far=True,
)


@_cauchy_schwarz.claim(tightness=None)
def root_mean_square(q: Terms) -> Comparison:
    """R_t² ≤ t·Σr²"""
    # In round 1 both sides are r², and no precision would separate them.
    return (q.total_regret * q.total_regret <= q.t * q.total_squared_regret).granted(q.is_first_round)


@_cauchy_schwarz.claim(long_sum=True)
def cauchy_schwarz(q: Terms) -> Comparison:
    """R_t ≤ S_t + 2√(t·B_t·Σmin{1, u})"""
    return q.total_regret <= q.potential_bound


_potential = check("lemma", "potential", "Σmin{1, u} ≤ 2·log(D_t/D_0)", NO_FORGETTING)
_potential.reads("Σmin{1, w·u} ≤ 2·log(D_t/D_0)", _is_not_prompt)


@_potential.claim(long_sum=True)
def potential(q: Terms) -> Comparison:
    """Σmin{1, u} ≤ 2·log(D_t/D_0)"""
    return q.potential <= 2 * q.log_ratio


_regret_bound = check(
    "lemma", "regret_bound", "R_t ≤ S_t + √(8tB_t·log(D_t/D_0))", *_SUMMED, PROMPT, premises=_CLIPPED, so_far=True
)


@_regret_bound.claim(long_sum=True)
def regret_bound(q: Terms) -> Comparison:
    """R_t ≤ S_t + √(8t·B_t·log(D_t/D_0))"""
    return q.total_regret <= q.regret_bound


@_regret_bound.claim(long_sum=True, tightness=None, without_slack=True)
def bare_regret_bound(q: Terms) -> Comparison:
    """R_t ≤ √(8t·B_t·log(D_t/D_0))"""
    return q.total_regret <= q.bare_regret_bound


_trace_bound = check(
    "lemma", "trace_bound", "log(D_t/D_0) ≤ d·log(1 + tL²/(dλ))", NO_FORGETTING, premises=("feature_norm",), so_far=True
).reads("log(D_t/D_0) ≤ d·log((tr V_0 + L²Σw)/d) − log D_0", lambda kind: kind.initial_V or not kind.is_prompt)


@_trace_bound
def trace_bound(q: Terms) -> Comparison:
    """log(D_t/D_0) ≤ d·log(1 + tL²/(dλ))"""
    found, is_within_L = q.log_ratio <= q.trace_bound, q.is_within_L
    if found.holds.all():
        return found
    # Near a multiple of I the sides are equal, or nearly. Once they are shown to agree, AM–GM closes the gap.
    return found.settled(is_within_L & (q.log_ratio <= q.trace_bound * Fraction(1 + ACCEPTED_ERROR)).holds)


_final_bound = check(
    "lemma",
    "final_bound",
    "R_t ≤ S_t + √(8dtB_t·log(1 + tL²/(dλ)))",
    *_SUMMED,
    PROMPT,
    premises=(*_CLIPPED, "feature_norm"),
    so_far=True,
).reads("R_t ≤ S_t + √(8tB_t·(d·log((tr V_0 + tL²)/d) − log D_0))", lambda kind: kind.initial_V)


@_final_bound.claim(long_sum=True)
def final_bound(q: Terms) -> Comparison:
    """R_t ≤ S_t + √(8d·t·B_t·log(1 + tL²/(dλ)))"""
    return q.total_regret <= q.final_bound


@_final_bound.claim(long_sum=True, tightness=None, without_slack=True)
def bare_final_bound(q: Terms) -> Comparison:
    """R_t ≤ √(8d·t·B_t·log(1 + tL²/(dλ)))"""
    return q.total_regret <= q.bare_final_bound
