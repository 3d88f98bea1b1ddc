"""The quantities of the proof, for some rounds of a block, in whichever number type the source holds.

Each is computed when first read. Arrays end in the axis of rounds; those with one entry an action are (K, rounds).
"""

from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from linucb_check.allowance.rule import with_rounding
from linucb_check.arithmetic.comparison import Comparison, Flags, Num
from linucb_check.arithmetic.interval import Interval
from linucb_check.checks.running import History, Running
from linucb_check.replay.block import View
from linucb_check.replay.enclosures import Source
from linucb_check.replay.scene import Scene
from linucb_check.trace.numbers import finite


class Quantities:
    def __init__(self, scene: Scene, source: Source, history: History, rounds: Any = slice(None)) -> None:
        self.scene, self.source, self.history, self.rounds = scene, source, history, rounds
        self.block, self.settings, self.lift = scene.block, scene.settings, source.lift
        self.index = np.arange(self.block.size)[rounds]
        self.chosen = scene.batch.chosen[rounds]
        self.d = self.block.dimension

    def given(self, truth: bool) -> Comparison:
        """A fact that the settings decide."""
        return self.lift(0 if truth else 1) <= 0

    def logged(self, name: str) -> tuple[Any, Flags]:
        """A logged field with the round last, and 1 in the place of each NaN or infinity; and where those are."""
        values = np.moveaxis(self.scene.batch.logged[name].values[self.rounds], 0, -1)
        broken = ~finite(values)
        return np.ascontiguousarray(np.where(broken, 1, values) if broken.any() else values), broken

    def _if_accepted(self, check: str, value: Num) -> Num:
        """`value` in the rounds where the check was accepted, and 0 where it failed."""
        outcome = self.history.accepted(check, self.scene)
        if outcome is None:
            return value
        accepted, failed = (flags[self.rounds] for flags in outcome)
        kept = value.where(~failed, 0)
        return kept if (accepted | failed).all() else kept.where(accepted | failed, value.hull(0))

    def _over_curved(self, value: Num, extreme: Callable[[], Num]) -> Num:
        """A maximum over the listed actions, raised to the maximum over a ball or ellipsoid."""
        curved = self.scene.curved
        return value if curved is None else value.maximum(extreme()).where(curved[self.rounds], value)

    def on_offer(self, values: Num) -> Num:
        """The played action's value in the place of each action that was not available."""
        available = self.scene.batch.available
        return values if available is None else values.where(available[self.rounds].T, values.pick(self.chosen))

    def _scores_in(self, view: View) -> tuple[Num, Num]:
        estimates, widths = self.source.scores(view, self.rounds)
        return self.on_offer(estimates), self.on_offer(widths)

    def _lead(self, values: Num) -> Num:
        rivals = self.block.offers.rivals
        return values.lead_over(self.chosen, None if rivals is None else rivals[:, self.rounds])

    @cached_property
    def t(self) -> Num:
        return self.lift(self.index + (self.block.start + 1.0))

    @cached_property
    def lam(self) -> Num:
        return self.lift(self.settings.lam)

    # Determinants

    @cached_property
    def log_ratio(self) -> Num:
        """log(D_t/D_0)"""
        return self.source.of_states("log_ratio", self.block.states_after(self.rounds)).total()

    @cached_property
    def log_growth(self) -> Num:
        """log(D_t/D_{t−1}). A zero action leaves V as it was."""
        after = self.block.after[self.rounds]
        growth = self.source.of_states("log_ratio", after) - self.source.of_states("log_ratio", after - 1)
        zero = self.scene.played_zero[self.rounds]
        return growth.where(~zero, 0) if zero.any() else growth

    # Radii

    def _noise_radius(self, view: View) -> Num:
        assert self.settings.delta is not None
        log_ratio = self.source.of_states("log_ratio", self.block.states_before(view, self.rounds)).total()
        return (self.lift(1 / self.settings.delta**2).log() + log_ratio).sqrt() * self.settings.sigma

    @cached_property
    def _noise(self) -> Num:
        return self._noise_radius("fresh")

    def _prior_radius(self, star_squared: Fraction = Fraction(0)) -> Num:
        assert self.settings.m2 is not None
        return self.lift(self.settings.lam * max(self.settings.m2**2, star_squared)).sqrt()

    @cached_property
    def rho(self) -> Num:
        return self._prior_radius() + self._noise

    @cached_property
    def held_rho(self) -> Num:
        return self._prior_radius() + self._noise_radius("held") if self.block.batched else self.rho

    @cached_property
    def allowed_m2(self) -> Fraction:
        assert self.settings.m2 is not None
        return with_rounding(self.settings.m2, self.settings, self.d)

    @cached_property
    def true_rho(self) -> Num:
        """ρ_t with ‖θ*‖ for m2, when rounding alone made it the larger."""
        star_squared = self.scene.star_squared
        return self._prior_radius(star_squared) + self._noise if star_squared <= self.allowed_m2**2 else self.rho

    def logged_radius(self, offset: int = 1) -> Num:
        """√β_t as logged; with offset 0, √β_{t−1}."""
        value, is_beta = self.lift(self.scene.radii[self.index + offset]), self.scene.is_beta[self.index + offset]
        return value.sqrt().where(is_beta, value) if is_beta.any() else value

    @cached_property
    def radius(self) -> Num:
        """√β_t"""
        if self.settings.radius_rule == "theorem":
            return self.rho.maximum(1)
        return self.logged_radius() if self.settings.radius_rule == "logged" else self.lift(self.settings.alpha)

    @cached_property
    def held_radius(self) -> Num:
        stale = self.block.batched and self.settings.radius_rule == "theorem"
        return self.held_rho.maximum(1) if stale else self.radius

    _top_logged_radius = Running(lambda q: q.radius, maximum=True)
    # The largest logged radius or β: at least 1 just when B_t is, and free of the root's rounding.
    top_logged_value = Running(lambda q: q.lift(q.scene.radii[q.index + 1]), maximum=True)

    @cached_property
    def top_radius(self) -> Num:
        """√B_t"""
        return self._top_logged_radius if self.settings.radius_rule == "logged" else self.radius

    @cached_property
    def top_beta(self) -> Num:
        return self.top_radius * self.top_radius

    # Scores

    @cached_property
    def _fresh(self) -> tuple[Num, Num]:
        return self._scores_in("fresh")

    @cached_property
    def held(self) -> tuple[Num, Num]:
        """⟨θ̂, a⟩ and √(aᵀWa) in the state that the learner held."""
        return self._scores_in("held") if self.block.batched else self._fresh

    @cached_property
    def scores(self) -> Num:
        """U_t(a)"""
        return self._fresh[0] + self._fresh[1] * self.radius

    @cached_property
    def held_scores(self) -> Num:
        return self.held[0] + self.held[1] * self.held_radius if self.block.batched else self.scores

    @cached_property
    def played_score(self) -> Num:
        return self.scores.pick(self.chosen)

    @cached_property
    def held_played_score(self) -> Num:
        return self.held_scores.pick(self.chosen) if self.block.batched else self.played_score

    def _shortfall(self, view: View, scores: Num, played: Num, radius: Num) -> Num:
        return self._over_curved(self._lead(scores), lambda: self._curved_score(view, radius) - played)

    def _curved_score(self, view: View, radius: Num) -> Num:
        """max U over a ball or ellipsoid."""
        geometry, bounds = self.scene.geometry, radius.bounds()
        enclosed = self.source.adopt(geometry.best_score(view, self.index, bounds))
        closed_form = np.broadcast_to((bounds.hi == 0) | (self.d == 1), self.index.shape)
        if not (self.source.exact and closed_form.any()):
            return enclosed
        estimate, width = map(self.source.adopt, geometry.largest_parts(view, self.index))
        return (estimate + radius * width).where(closed_form, enclosed)

    @cached_property
    def shortfall(self) -> Num:
        """ε_t"""
        return self._shortfall("fresh", self.scores, self.played_score, self.radius)

    @cached_property
    def held_shortfall(self) -> Num:
        if not self.block.batched:
            return self.shortfall
        return self._shortfall("held", self.held_scores, self.held_played_score, self.held_radius)

    @cached_property
    def slack(self) -> Num:
        """s_t"""
        return self._if_accepted("choice", self.shortfall)

    @cached_property
    def width(self) -> Num:
        """√u_t"""
        return self._fresh[1].pick(self.chosen)

    @cached_property
    def clipped_u(self) -> Num:
        """min{1, u_t}"""
        return (self.width * self.width).minimum(1)

    @cached_property
    def double_bonus(self) -> Num:
        """2√β_t√u_t"""
        return 2 * self.radius * self.width

    # What needs θ*

    @cached_property
    def error(self) -> Num:
        """e_t"""
        return self.source.of_states("squared_error", self.block.states_before("fresh", self.rounds)).total().sqrt()

    @cached_property
    def error_in_cone(self) -> Num:
        """The largest ⟨θ* − θ̂, a⟩/√(aᵀWa) over a compact set: e_t if the set surrounds 0, and never more."""
        geometry = self.scene.geometry
        in_cone = self.source.adopt(geometry.error_in_cone(self.index)) if self.source.exact else self.error.hull(0)
        return self.error.where(geometry.surrounds_zero[self.rounds], in_cone)

    @cached_property
    def means(self) -> Num:
        return self.on_offer(self.source.of_rounds("mean", self.rounds))

    @cached_property
    def _curved_mean(self) -> Num:
        return self.source.adopt(self.scene.geometry.best_mean(self.index))

    @cached_property
    def best_mean(self) -> Num:
        return self._over_curved(self.means.largest(), lambda: self._curved_mean)

    @cached_property
    def mean_range(self) -> Num:
        return self.best_mean + self._over_curved(-self.means.least(), lambda: self._curved_mean)

    @cached_property
    def played_mean(self) -> Num:
        return self.means.pick(self.chosen)

    @cached_property
    def regret(self) -> Num:
        """r_t"""
        lead = self._lead(self.means)
        if isinstance(lead, Interval) and not self.block.disjoint and (near := (lead.lo == 0) & (lead.hi > 0)).any():
            # A copy of the played action ties with it exactly, which intervals cannot see.
            lead = self.means.lead_over(self.chosen, self.block.offers.rivals_without_copies(near))
        return self._over_curved(lead, lambda: self._curved_mean - self.played_mean)

    @cached_property
    def net_regret(self) -> Num:
        """r̃_t"""
        return (self.regret - self.slack).maximum(0)

    # Norms

    @cached_property
    def squared_norm(self) -> Num:
        """The largest ‖a‖² offered."""
        listed = self.source.of_rounds("squared_norm", self.rounds)
        return self._over_curved(listed, lambda: self.source.adopt(self.scene.geometry.squared_norm(self.index)))

    _top_squared_norm = Running(lambda q: q._if_accepted("feature_norm", q.squared_norm), maximum=True)

    @cached_property
    def L_squared(self) -> Num:
        """The declared L², or the largest ‖a‖² so far if there is none or rounding alone made that larger."""
        return self._top_squared_norm.maximum((self.settings.L or 0) ** 2)

    @property
    def isotropic(self) -> Flags:
        """The rounds in which D_t/D_0 is (1 + tc²/(dλ))^d for some c ≤ L, since V_t is a multiple of I."""
        isotropy, L = self.scene.isotropy, self.settings.L
        return isotropy.rounds[self.rounds] & (L is None or isotropy.length <= L)

    # Sums over rounds 1..t, and the bounds

    total_regret = Running(lambda q: q.regret)
    total_squared_regret = Running(lambda q: q.regret * q.regret)
    total_slack = Running(lambda q: q.slack)
    potential = Running(lambda q: q.clipped_u)
    regret_certificate = Running(lambda q: q.shortfall + q.double_bonus)

    def _root_bound(self, logarithm: Num) -> Num:
        return (8 * self.t * self.top_beta * logarithm).sqrt()

    @cached_property
    def potential_bound(self) -> Num:
        """S_t + 2√(t·B_t·Σ min{1, u})"""
        return self.total_slack + self._root_bound(self.potential / 2)

    @cached_property
    def bare_regret_bound(self) -> Num:
        """The theorem's own, without S_t."""
        return self._root_bound(self.log_ratio)

    @cached_property
    def regret_bound(self) -> Num:
        return self.total_slack + self.bare_regret_bound

    @cached_property
    def trace_bound(self) -> Num:
        """d·log(1 + tL²/(dλ))"""
        return self.d * (1 + self.t * self.L_squared / (self.d * self.lam)).log()

    @cached_property
    def bare_final_bound(self) -> Num:
        return self._root_bound(self.trace_bound)

    @cached_property
    def final_bound(self) -> Num:
        return self.total_slack + self.bare_final_bound
