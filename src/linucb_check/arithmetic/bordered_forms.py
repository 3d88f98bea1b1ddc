"""What one stretch of the bordered elimination says of an offered action: its estimate and its width."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.arithmetic.interval import Interval
from linucb_check.arithmetic.preconditioner import preconditioned

Positions = NDArray[np.intp]
SINGLE_UNIT = 2.0**-24
_SINGLE_SQUARES = (2.0**-40, 2.0**40)  # of ‖q‖², within which float32's underflows are negligible
ERROR_FACTORS = 7  # that `enclosed_forms` takes


@dataclass(frozen=True)
class Forms:
    """The factors of one stretch, in float64 or in float32. proofs/rounding.md names them."""

    R: Any
    scale: Any
    G: Any
    signs: Any  # of the rows of G, or None if all are 1
    phi: Any
    phi_unit: float = 1  # of which `phi` is a multiple
    splits: bool = False

    def of(self, positions: Positions, actions: FloatArray) -> tuple[FloatArray, ...]:
        """For actions (n, K, d) at n rising positions, return fl(⟨θ̂, a⟩), û, ‖q‖² and ‖scale·a‖², each (n, K)."""
        (q, lengths), first, top = preconditioned(actions, self.R, self.scale, self.splits), positions[0], positions[-1]
        taken = (q.reshape(-1, q.shape[-1]) @ self.G[:top].T).reshape(*q.shape[:-1], top)
        taken[..., first:] *= (np.arange(first, top) < positions[:, None, None]).astype(q.dtype)
        squares = np.vecdot(q, q).astype(float, copy=False)
        if q.dtype != np.float64:
            squares[(squares < _SINGLE_SQUARES[0]) | (squares > _SINGLE_SQUARES[1])] = np.nan
        estimate = np.vecdot(q, self.phi[positions, None]) * np.float64(self.phi_unit)
        signed = taken if self.signs is None else taken * self.signs[:top]
        return estimate, squares - np.vecdot(signed, taken), squares, lengths


def enclosed_forms(found: FloatArray, factors: FloatArray) -> tuple[Interval, Interval]:
    """Enclose ⟨θ̂, a⟩ and √(aᵀWa), from what `Forms.of` found and the `Stretches.error_factors` of its positions.

    The factors leave room for the few roundings here.
    """
    (estimate, u, squares, lengths), (of_image, of_squares, of_u, zeta, xi, phi_norm, unit) = found, factors
    image_error, length = of_image * np.sqrt(lengths), np.sqrt(squares)
    error = of_squares * squares + image_error * (2 * length + image_error) + of_u * abs(u)
    least, most = np.sqrt(np.maximum(u - error, 0)), np.sqrt(u + error)
    error = zeta * most + xi * length + phi_norm * image_error
    return Interval(estimate - error, estimate + error), Interval(least * unit, most * unit, nonnegative=True)
