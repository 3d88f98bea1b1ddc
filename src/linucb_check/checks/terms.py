"""The terms of the proof that the lemmas speak of, and the formulas between them.

An audit reads the basic ones from a block, and a step assertion from the caller's values. Arrays end in the axis of
rounds; those with one entry an action are (K, rounds).
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, cast

from linucb_check.arithmetic.comparison import Flags, Num

T = TypeVar("T")


def term(compute: Callable[[Any], T]) -> T:
    """An attribute that is computed when first read."""
    return cast(T, cached_property(compute))


class Terms:
    d: int
    t: Num
    lam: Num
    is_first_round: Flags
    log_ratio: Num  # log(D_t/D_0)
    log_growth: Num  # log(D_t/D_{t−1})
    radius: Num  # √β_t
    earlier_radius: Num  # √β_{t−1}
    same_radius: Flags  # known to equal the earlier one
    top_radius: Num  # √B_t
    scores: Num  # U_t(a)
    played_score: Num
    width: Num  # √u_t
    slack: Num  # s_t
    error: Num  # e_t
    error_in_cone: Num
    means: Num  # ⟨θ*, a⟩
    best_mean: Num
    played_mean: Num
    regret: Num  # r_t
    L_squared: Num
    isotropic: Flags  # where `trace_bound` is known to hold, perhaps with equality
    total_regret: Num
    total_squared_regret: Num
    total_slack: Num
    potential: Num  # Σ min{1, u}

    @term
    def top_beta(self) -> Num:
        return self.top_radius * self.top_radius

    @term
    def clipped_u(self) -> Num:
        """min{1, u_t}"""
        return (self.width * self.width).minimum(1)

    @term
    def double_bonus(self) -> Num:
        """2√β_t√u_t"""
        return 2 * self.radius * self.width

    @term
    def net_regret(self) -> Num:
        """r̃_t"""
        return (self.regret - self.slack).maximum(0)

    def _root_bound(self, logarithm: Num) -> Num:
        return (8 * self.t * self.top_beta * logarithm).sqrt()

    @term
    def potential_bound(self) -> Num:
        """S_t + 2√(t·B_t·Σ min{1, u})"""
        return self.total_slack + self._root_bound(self.potential / 2)

    @term
    def bare_regret_bound(self) -> Num:
        """The theorem's own, without S_t."""
        return self._root_bound(self.log_ratio)

    @term
    def regret_bound(self) -> Num:
        return self.total_slack + self.bare_regret_bound

    @term
    def trace_bound(self) -> Num:
        """d·log(1 + tL²/(dλ))"""
        return self.d * (1 + self.t * self.L_squared / (self.d * self.lam)).log()

    @term
    def bare_final_bound(self) -> Num:
        return self._root_bound(self.trace_bound)

    @term
    def final_bound(self) -> Num:
        return self.total_slack + self.bare_final_bound
