"""The best action of an ellipsoid, in plain floats. Nothing here is rigorous: an audit takes it as a hint."""

import math

import numpy as np

from linucb_check.arithmetic.floats import FloatArray

_NEGLIGIBLE = 1e-100
# Newton is slowest on the edge of the hard case, where it still gains a bit a step.
_NEWTON_STEPS = 100


def peak_from_factors(S: FloatArray, theta: FloatArray, radius: float, C: FloatArray) -> tuple[FloatArray, float]:
    """Maximise ⟨θ, a⟩ + radius·√(aᵀV⁻¹a) over aᵀQ⁻¹a ≤ 1, for V⁻¹ = SSᵀ and Q = CCᵀ. Return the action and μ.

    The square of the maximum is max{φᵀQφ : (φ−θ)ᵀV(φ−θ) ≤ radius²}, and μ ≥ λ_max(QV⁻¹) is the optimal dual
    variable of that problem. It is infinite when the radius is 0 and θ is not.
    """
    # In these axes the task is the point of {centre + radius·lengths·z : ‖z‖ ≤ 1} farthest from the origin.
    axes, lengths, _ = np.linalg.svd(C.T @ S)
    centre = theta @ C @ axes
    longest = float(lengths[0])
    if not longest:  # the set is the origin
        return np.zeros_like(centre), 0.0
    shares = lengths / longest
    with np.errstate(all="ignore"):
        pull = np.where(centre == 0, 0.0, shares * centre / (radius * longest))
    if np.isfinite(pull).all():
        z, shift = _solve_secular(pull, (1 - shares) * (1 + shares))
        farthest = centre + radius * lengths * z
    else:
        farthest, shift = centre, math.inf
    length = math.hypot(*farthest)
    direction = axes @ (farthest / length) if length else axes[:, 0]
    return C @ direction, (1 + shift) * longest * longest


def _solve_secular(pull: FloatArray, gaps: FloatArray) -> tuple[FloatArray, float]:
    """The unit vector z and the shift s ≥ 0 with (s + gaps)·z = pull, where gaps[0] = 0."""
    live = np.abs(pull) > _NEGLIGIBLE
    z = np.zeros_like(pull)
    pull, gaps = pull[live], gaps[live]
    # 1/‖z‖ is concave in the shift, so Newton's method climbs to the root from this lower bound.
    shift = float(np.max(np.abs(pull) - gaps, initial=0.0))
    for _ in range(_NEWTON_STEPS):
        z[live] = terms = pull / (shift + gaps)
        norm = math.hypot(*terms)
        if norm <= 1 + 4e-16:
            break
        shift += (norm - 1) * norm**2 / float(terms @ (terms / (shift + gaps)))
    if shift == 0:  # the hard case: the longest axis takes up the rest
        z[0] = math.sqrt(max(0.0, 1 - norm**2))
    return z, shift
