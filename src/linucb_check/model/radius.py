"""The theorem's radius, written once: for enclosures, for plain floats and for numbers that count their operations."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any


def rho(prior: Any, sigma: Any, surprise: Any, log_ratio: Any) -> Any:
    """√λ·m2 + σ√(2·log(1/δ) + log(D/D_0)), given √λ·m2 and 2·log(1/δ)."""
    total = surprise + log_ratio
    return prior + (total.sqrt() if hasattr(total, "sqrt") else total**0.5) * sigma


def surprise(delta: Fraction | float) -> float:
    """2·log(1/δ) in floats, also for a δ that none holds."""
    top, bottom = delta.as_integer_ratio()
    return 2 * (math.log(bottom) - math.log(top))


@dataclass(frozen=True)
class FloatRadius:
    """√β as a function of log(D/D_0): `alpha`, or else the theorem's."""

    prior: float
    sigma: float
    surprise: float
    alpha: float | None = None

    @staticmethod
    def of(lam: Any, alpha: Any = None, delta: Any = None, m2: Any = None, sigma: Any = 1) -> "FloatRadius":
        if alpha is not None:
            return FloatRadius(0, 0, 0, float(alpha))
        return FloatRadius(math.sqrt(lam) * float(m2), float(sigma), surprise(delta))

    def __call__(self, log_ratio: Any) -> Any:
        return max(rho(self.prior, self.sigma, self.surprise, log_ratio), 1.0) if self.alpha is None else self.alpha
