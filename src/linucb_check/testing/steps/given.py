"""The quantities that the lemmas read, taken from a caller's values in place of a trace."""

from fractions import Fraction
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Flags, Num
from linucb_check.checks.quantities import Quantities
from linucb_check.testing.steps.rungs import InField, InFloats
from linucb_check.testing.steps.values import Values

__tracebackhide__ = __unittest = True  # pytest and unittest leave this module's frames out


def _value(name: str) -> Any:
    return cached_property(lambda q: q[name])


class Given(Quantities):
    """One round of a run under the `logged` rule. What is not redefined here follows by the audit's own formulas."""

    def __init__(self, values: Values, rung: InFloats | InField) -> None:
        self.values, self.rung, self.lift = values, rung, rung.lift
        self.d, self.rounds, self.index = values.sizes.get("d", 1), slice(None), np.zeros(1, np.intp)
        self.tolerance = self.lift(values.tolerance)
        # All that the lemmas ask of a trace: the rule, the round, and whether the radius may have changed.
        vars(self).update(
            settings=SimpleNamespace(radius_rule="logged"),
            block=SimpleNamespace(start=values.sizes.get("n", 1) - 1),
            scene=SimpleNamespace(radii=np.arange(2), is_beta=np.ones(2, bool)),
        )

    def __getitem__(self, name: str) -> Num:
        return self.lift(self.values.numbers[name])

    @cached_property
    def matrix(self) -> Any:
        return self.rung.factorise(self.values.numbers[self.values.matrix_name])

    @cached_property
    def gram(self) -> Any:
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

    lam, scores, played_score = _value("lam"), _value("scores"), _value("score")
    regret, slack, total_slack = _value("regret"), _value("slack"), _value("slack")

    @cached_property
    def t(self) -> Num:
        return self.lift(self.values.sizes["n"])

    @property
    def isotropic(self) -> Flags:
        return np.zeros(1, bool)  # a shortcut of the audit's; here exact numbers settle that equality

    @cached_property
    def L_squared(self) -> Num:
        return self["L"] * self["L"]

    @cached_property
    def log_ratio(self) -> Num:
        if isinstance(self.rung, InFloats):  # where det V may overflow
            return self.gram.log_det - self.d * self.lam.log()
        return (self.gram.det / Fraction(self.values.numbers["lam"].item()) ** self.d).log()

    def logged_radius(self, offset: int = 1) -> Num:
        return self["beta" if offset else "beta_prev"].sqrt()

    @cached_property
    def top_radius(self) -> Num:
        return self.radius

    @cached_property
    def u(self) -> Num:
        return self.gram.variance(self["action"])

    @cached_property
    def width(self) -> Num:
        return self.u.sqrt()

    @cached_property
    def error(self) -> Num:
        _ = self.gram
        z = self["theta"] - self["theta_star"]
        return (z * self.rung.product(self["V_prev"], z)).total().sqrt()

    @cached_property
    def offer(self) -> Num:
        numbers = self.values.numbers
        return self.lift(numbers["actions"] if "actions" in numbers else numbers["action"].T)

    @cached_property
    def means(self) -> Num:
        return self.rung.product(self.offer, self["theta_star"])

    @cached_property
    def best_mean(self) -> Num:
        return self.means.largest()

    @cached_property
    def played_mean(self) -> Num:
        return self.means

    @cached_property
    def total_regret(self) -> Num:
        return self["regrets"].total() if "regrets" in self.values.numbers else self.regret

    @cached_property
    def total_squared_regret(self) -> Num:
        return (self["regrets"] * self["regrets"]).total()

    @cached_property
    def potential(self) -> Num:
        return self["u"].minimum(1).total()

    @cached_property
    def bare_regret_bound(self) -> Num:
        return self._root_bound(self.log_ratio.maximum(0))  # rounding can leave det V a hair below λ^d
