"""What an elimination hands to the identity checks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from linucb_check.arithmetic.elimination import A, Batched
from linucb_check.arithmetic.floats import SAFETY, FloatArray

ACCEPTED_ERROR = 1e-6  # a round whose identities are not proved this closely moves to finer arithmetic


@dataclass(frozen=True)
class Near(Generic[A]):
    """A positive number within a relative `error` of `value`."""

    value: A
    error: FloatArray
    arithmetic: Batched[A]

    def __mul__(self, other: "Near[A]") -> "Near[A]":
        error = self.error + other.error + self.error * other.error + 2 * self.arithmetic.unit
        return Near(self.value * other.value, error, self.arithmetic)

    def __radd__(self, constant: int) -> "Near[A]":
        total = self.value + self.arithmetic.lift(np.full(1, float(constant)))
        return Near(total, self.error + 2 * self.arithmetic.unit, self.arithmetic)

    def mismatch(self, other: "Near[A]") -> FloatArray:
        rough = self.arithmetic.approximate
        seen = abs(rough(self.value - other.value) / rough(other.value))
        return SAFETY * (seen + self.error + other.error + 3 * self.arithmetic.unit)


@dataclass(frozen=True)
class Eliminated:
    """One entry for each state that was `Made`. The determinants of an entry may share any nonzero factor."""

    missing_pivots: FloatArray  # how many pivots are not known to be nonzero
    inverse_residual: FloatArray  # a bound on the spectral radius of I − W_t V_t
    pivot_product: Any  # s·∏p_k, from the elimination
    det: Any  # det V_t, found another way
    det_before: Any  # that of the `earlier` state, found without the gain
    gain: Any  # w·AᵀWA of an update, with the earlier W from the elimination; else 0
    # A proved bound on the relative difference of two of these numbers. In exact arithmetic: 0 if equal, else not.
    mismatch: Callable[[Any, Any], FloatArray]
    # Whether `det` draws on the gains. The pivots are then what `det_ratio` must hold against those.
    det_uses_gains: bool = False

    @property
    def det_after(self) -> Any:
        """det V_t, found without the gain."""
        return self.pivot_product if self.det_uses_gains else self.det
