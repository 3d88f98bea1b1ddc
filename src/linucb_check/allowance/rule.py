"""The rule: an entry may be off by what rounding explains, between a floor and a cap that are shares of its size."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Num, Operand
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.trace.settings import Settings

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "exact": 0.0}
FLOOR = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "exact": 0.0}
CAP = 1e-2
MARGIN = 8  # an error of up to this many times that of sound learners is accepted
DOUBT_MARGIN = 128  # and up to this many times, it is undecided
SHORTFALL_SHARE = 0.01  # of the played bonuses, that shortfalls within the tolerance may add up to


@dataclass(frozen=True)
class Tolerance:
    """The least and the most that is allowed, as shares of an entry's size."""

    floor: float
    cap: float

    @staticmethod
    def of(dtype: str, rtol: float | None = None, *, irrational: bool = False, printed: bool = False) -> "Tolerance":
        """No exact program can log a root or a logarithm, so for an `irrational` value `exact` means float64."""
        if rtol is not None:
            return Tolerance(rtol, rtol)
        if dtype == "exact" and not irrational:
            return Tolerance(0.0, CAP if printed else 0.0)
        return Tolerance(FLOOR[dtype] or FLOOR["float64"], CAP)

    @property
    def is_fixed(self) -> bool:
        """Whether rounding has no say, as under `rtol`."""
        return self.floor == self.cap

    def share(self, rounding: Any) -> FloatArray:
        """The tolerance where rounding explains that share of the size."""
        return np.fmin(np.fmax(rounding, self.floor), self.cap)

    def allowed(self, size: Num, rounding: Num | None, value: Num | None = None) -> Num:
        """The error allowed where rounding explains so much. Given a `value`, the floor is a share of that."""
        if self.is_fixed or rounding is None:
            return (size if value is None or self.is_fixed else value) * self.floor
        return rounding.minimum(size * self.cap).maximum((size if value is None else value) * self.floor)

    def seen(self, allowed: Num, size: Num) -> FloatArray:
        """The largest share that was allowed in each round, for the report."""
        shares = np.atleast_1d(allowed.bounds().lo / size.bounds().hi)
        return self.share(known(np.fmax.reduce(shares.reshape(-1, shares.shape[-1]))))


def matrix_size(matrix: Num) -> Num:
    """√(M_ii·M_jj), for a matrix (d, d, rounds)."""
    diagonal = np.arange(matrix.shape[0])
    roots = abs(matrix[diagonal, diagonal]).sqrt()
    return roots[:, None] * roots[None]


def coefficient_size(V_diagonal: FloatArray, squares: FloatArray, reward_norm: FloatArray) -> FloatArray:
    """θ̂_i if nothing cancelled, √(ΣX²·ΣA_i²)/V_ii. A feature that has always been 0 is sized as if ΣA_i² were V_ii."""
    return known(reward_norm * np.sqrt(np.where(squares > 0, squares, V_diagonal)) / V_diagonal)


def score_size(estimate: Num, width: Num, radius: Operand, reward_norm: Operand, typical_reward: Operand) -> Num:
    """The bonus, plus the estimate if nothing cancelled: a typical reward, or √u·√ΣX² for a short action."""
    return abs(estimate).maximum((width * reward_norm).minimum(typical_reward)) + width * radius


def radius_share(epsilon: float, under_root: Any, logdet_error: FloatArray) -> FloatArray:
    """The relative error of the theorem's radius, in which `under_root` is 2·log(1/δ) + log(D/D_0)."""
    return np.minimum(known(logdet_error / (2 * np.maximum(under_root, logdet_error))), CAP / 2) + 18 * epsilon


def known(values: FloatArray) -> FloatArray:
    """What lies outside the floats was not computed in them, so their rounding explains nothing there."""
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)


def printing_unit(settings: Settings) -> Fraction:
    """A number printed with N digits is off by at most this, or by ten times this of its size."""
    return Fraction(0) if settings.printed_digits is None else Fraction(1, 2 * 10**settings.printed_digits)


def printing_errors(values: FloatArray, digits: int | None) -> FloatArray:
    """The most that each number of a field lost in print. The numbers show whether %f or %g can have made them."""
    sizes = known(abs(values))
    if digits is None:
        return np.zeros_like(sizes)

    def whole(multiples: FloatArray) -> bool:
        return bool(np.allclose(multiples, np.rint(multiples), rtol=2.0**-50, atol=0))

    unit, nonzero = 0.5 * 10.0**-digits, sizes[sizes > 1e-290]
    by_places = whole(nonzero * 10.0**digits)
    by_figures = whole(nonzero * 10.0 ** (digits - 1 - np.floor(np.log10(nonzero))))
    return np.maximum(unit * (by_places or not by_figures), 10 * unit * sizes * (by_figures or not by_places))


def with_rounding(limit: Fraction, settings: Settings, dimension: int) -> Fraction:
    """The longest that a vector meant to have norm `limit` can be through rounding alone."""
    longest = limit * Fraction(1 + 2 * (dimension + 8) * EPSILON[settings.dtype])  # the float is exact
    return longest if settings.printed_digits is None else longest + (10 * limit + dimension) * printing_unit(settings)
