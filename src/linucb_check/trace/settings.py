"""The settings of a run, validated."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from linucb_check.trace.batch import Numbers


@dataclass(frozen=True, eq=False)
class Settings:
    lam: Fraction
    delta: Fraction | None = None
    m2: Fraction | None = None
    sigma: Fraction = Fraction(1)
    L: Fraction | None = None
    theta_star: Numbers | None = None  # (blocks, d with the intercept): one row when shared, K when disjoint
    alpha: Fraction | None = None
    radius_rule: Literal["theorem", "fixed", "logged"] | None = None  # None: policy "any" with no way to get β
    model: Literal["shared", "disjoint"] = "shared"
    arms: int | None = None  # always set when disjoint
    policy: Literal["linucb", "any"] = "linucb"
    dtype: Literal["float64", "float32", "exact"] = "float64"
    intercept: Literal["none", "first", "last"] = "none"
    printed_digits: int | None = None  # the log was printed with this many digits (%.6f or %.6g: 6)
