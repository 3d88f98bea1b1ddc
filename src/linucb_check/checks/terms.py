"""The terms of the proof that the lemmas speak of, and the formulas between them.

An audit reads the basic ones from a block, and a step assertion from the caller's values. Arrays end in the axis of
rounds; those with one entry an action are (K, rounds).
"""

from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeVar, cast

from linucb_check.arithmetic.comparison import Comparison, Flags, Num, Operand
from linucb_check.checks.formulas import Formulas
from linucb_check.formula.evaluation import Known
from linucb_check.formula.parsing import parse

T = TypeVar("T")


def term(compute: Callable[[Any], T]) -> T:
    """An attribute that is computed when first read."""
    return cast(T, cached_property(compute))


def _of(compute: Callable[["Terms"], Num]) -> Num:
    return term(compute)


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
    is_within_L: Flags  # no action so far is longer
    total_regret: Num
    total_squared_regret: Num
    total_slack: Num
    potential: Num  # Σ min{1, w·u} over the updates

    # As in the textbook, unless a run says otherwise.
    first_trace: Fraction | int = 1  # tr V_0/(dλ)
    first_log_det: Operand = 0  # log(D_0/λ^d)
    total_weight = _of(lambda q: q.t)  # Σw over the updates
    total_clipped_u = _of(lambda q: q.potential)  # Σ min{1, u} over the decisions

    known_formulas: dict[bool, Known] = term(lambda _: {in_radius: ({}, {}) for in_radius in (False, True)})

    @property
    def formulas(self) -> Formulas:
        return Formulas(self)

    def says(self, inequality: str) -> Comparison:
        """`x <= y`, in the language of claims."""
        left, right = map(self.formulas.value, parse(inequality).args)
        return left <= right

    def settled(self, condition: str) -> tuple[Flags, Flags] | None:
        """Where a condition holds and where it fails, if it has been decided."""
        return None

    top_beta = _of(lambda q: q.top_radius * q.top_radius)
    clipped_u = _of(lambda q: (q.width * q.width).minimum(1))  # min{1, u_t}
    double_bonus = _of(lambda q: 2 * q.radius * q.width)  # 2√β_t√u_t
    net_regret = _of(lambda q: (q.regret - q.slack).maximum(0))  # r̃_t

    _under_root = _of(lambda q: 8 * q.t * q.top_beta)

    def _root_bound(self, logarithm: Num) -> Num:
        return (self._under_root * logarithm).sqrt()

    potential_bound = _of(lambda q: q.total_slack + q._root_bound(q.total_clipped_u / 2))  # S_t + 2√(t·B_t·Σ min{1, u})
    bare_regret_bound = _of(lambda q: q._root_bound(q.log_ratio))  # The theorem's own, without S_t.
    regret_bound = _of(lambda q: q.total_slack + q.bare_regret_bound)

    @term
    def trace_bound(self) -> Num:
        """d·log((tr V_0 + L²Σw)/d) − log D_0, which in the textbook is d·log(1 + tL²/(dλ))"""
        added = self.total_weight * self.L_squared / (self.d * self.lam)
        return (
            self.d * (added.log1p() if self.first_trace == 1 else (added + self.first_trace).log()) - self.first_log_det
        )

    bare_final_bound = _of(lambda q: q._root_bound(q.trace_bound))
    final_bound = _of(lambda q: q.total_slack + q.bare_final_bound)
