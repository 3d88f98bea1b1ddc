"""The terms that the lemmas read, taken from a caller's values in place of a trace."""

from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Num
from linucb_check.arithmetic.vector import Field
from linucb_check.checks.terms import Terms, term
from linucb_check.testing.steps.arguments import Arguments
from linucb_check.testing.steps.rungs import CertifiedMatrix, FlintMatrix, lifted

__tracebackhide__ = __unittest = True  # pytest and unittest leave this module's frames out


def _value(name: str) -> Any:
    return cached_property(lambda q: q[name])


class Given(Terms):
    """One round, in a field or, with none, in float intervals."""

    lam, scores, played_score = _value("lam"), _value("scores"), _value("score")
    regret, slack, total_slack = _value("regret"), _value("slack"), _value("slack")
    same_radius = isotropic = np.zeros(1, bool)  # shortcuts of the audit's; here exact numbers settle those equalities

    def __init__(self, values: Arguments, field: Field | None) -> None:
        self.values, self._field = values, field
        self.d, self.is_first_round = values.sizes.get("d", 1), np.array([values.sizes.get("n") == 1])
        self.tolerance = self.lift(values.tolerance)

    def lift(self, value: Any) -> Num:
        return lifted(value, self._field)

    def __getitem__(self, name: str) -> Num:
        return self.lift(self.values.numbers[name])

    @term
    def matrix(self) -> CertifiedMatrix | FlintMatrix:
        V = self.values.numbers[self.values.matrix_name]
        return CertifiedMatrix(V) if self._field is None else FlintMatrix(V, self._field)

    @term
    def gram(self) -> CertifiedMatrix | FlintMatrix:
        """The matrix, which has to be symmetric and positive definite."""
        values = self.values
        V = values.numbers[values.matrix_name]
        tolerance = Fraction(values.tolerance) if V.dtype == object else values.tolerance
        skew = abs(V - V.T) / abs(V.diagonal() + (V.diagonal() == 0))
        if (skew * skew.T > tolerance**2).any():
            values.fail(f"{values.matrix_name} is not symmetric, so it is not λI + ΣAAᵀ.")
        if not self.matrix.is_positive_definite:
            values.fail(f"{values.matrix_name} is not positive definite, so it is not λI + ΣAAᵀ.")
        return self.matrix

    @term
    def t(self) -> Num:
        return self.lift(self.values.sizes["n"])

    @term
    def L_squared(self) -> Num:
        return self["L"] * self["L"]

    @term
    def log_ratio(self) -> Num:
        return self.gram.log_det(Fraction(self.values.numbers["lam"].item()) ** self.d)

    @term
    def radius(self) -> Num:
        return self["beta"].sqrt()

    @term
    def earlier_radius(self) -> Num:
        return self["beta_prev"].sqrt()

    @term
    def top_radius(self) -> Num:
        return self.radius

    @term
    def u(self) -> Num:
        return self.gram.variance(self.values.numbers["action"])

    @term
    def width(self) -> Num:
        return self.u.sqrt()

    @term
    def error(self) -> Num:
        _ = self.gram
        z = self["theta"] - self["theta_star"]
        return (z * (self["V_prev"] @ z)).total().sqrt()

    @term
    def offer(self) -> Num:
        numbers = self.values.numbers
        return self.lift(numbers["actions"] if "actions" in numbers else numbers["action"].T)

    @term
    def means(self) -> Num:
        return self.offer @ self["theta_star"]

    @term
    def best_mean(self) -> Num:
        return self.means.largest()

    @term
    def played_mean(self) -> Num:
        return self.means

    @term
    def total_regret(self) -> Num:
        return self["regrets"].total() if "regrets" in self.values.numbers else self.regret

    @term
    def total_squared_regret(self) -> Num:
        return (self["regrets"] * self["regrets"]).total()

    @term
    def potential(self) -> Num:
        return self["u"].minimum(1).total()

    @term
    def bare_regret_bound(self) -> Num:
        return self._root_bound(self.log_ratio.maximum(0))  # rounding can leave det V a hair below λ^d
