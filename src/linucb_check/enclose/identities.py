"""What an elimination hands to the identity checks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from linucb_check.arithmetic.floats import FloatArray

ACCEPTED_ERROR = 1e-6  # a round whose identities are not proved this closely moves to finer arithmetic


@dataclass(frozen=True)
class Eliminated:
    """One entry for each state that was `Made`. The determinants of an entry may share any nonzero factor."""

    missing_pivots: FloatArray  # how many pivots are not known to be nonzero
    inverse_residual: FloatArray  # a bound on the spectral radius of I − W_t V_t
    pivot_product: Any  # s·∏p_k, from Gauss–Jordan
    det: Any  # det V_t, found another way
    det_before: Any  # that of the `earlier` state, likewise
    gain: Any  # w·AᵀWA of an update, with the earlier W from Gauss–Jordan; else 0
    # A proved bound on the relative difference of two of these numbers. In exact arithmetic: 0 if equal, else not.
    mismatch: Callable[[Any, Any], FloatArray]
