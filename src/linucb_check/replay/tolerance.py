"""How far a sound implementation may stray. These numbers define the claims, so they need no rounding bounds.

They depend on the trace alone, and so are the same in every arithmetic.
"""

from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from linucb_check.arithmetic.floats import FloatArray, Floats, nearest_floats
from linucb_check.arithmetic.scalars import elementwise
from linucb_check.replay.block import Block, magnitudes
from linucb_check.replay.measurements import solve
from linucb_check.replay.prefix_sums import rounded_grams
from linucb_check.trace.settings import Settings

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "exact": 0.0}
FLOOR = {"float64": 1e-9, "float32": 1e-4, "exact": 0.0}
CAP = 1e-2


def expected_error(dtype: str, d: int, rounds: Any, conditioning: Any, least_eigenvalue: Any = 1) -> Any:
    """The relative error of a sound implementation. Both `conditioning` and `least_eigenvalue` are of V/λ.

    The first term is the solver's error and a random walk of rounding errors. The second is their drift in one
    direction when the same action is added again and again, which fades as every direction of V fills up.
    """
    if dtype == "exact":
        return np.zeros(np.broadcast(rounds, conditioning).shape)
    return EPSILON[dtype] * conditioning * (4 * (d + np.sqrt(rounds)) + rounds / (4 * least_eigenvalue))


def tolerance(dtype: str, d: int, rounds: Any, conditioning: Any) -> Any:
    """The relative tolerance after that many rounds, at conditioning ‖V‖/λ."""
    return np.clip(expected_error(dtype, d, rounds, conditioning), FLOOR[dtype], CAP)


def printing_error(settings: Settings) -> Fraction:
    """A number printed with N digits is off by at most this, or by ten times this of its size."""
    return Fraction(0) if settings.printed_digits is None else Fraction(1, 2 * 10**settings.printed_digits)


def with_rounding(limit: Fraction, settings: Settings, dimension: int) -> Fraction:
    """The longest that a vector meant to have norm `limit` can be through rounding alone."""
    printing = printing_error(settings)
    return limit * (1 + 2 * (dimension + 8) * Fraction(EPSILON[settings.dtype]) + 10 * printing) + dimension * printing


class Tolerances:
    """Arrays have one entry for each round of a block."""

    def __init__(self, block: Block, rtol: float | None) -> None:
        self._block, self._rtol, self._settings = block, rtol, block.settings
        self._printing = float(printing_error(block.settings))

    @cached_property
    def _rounds_in_lane(self) -> FloatArray:
        block = self._block
        first = np.array([anchor.gram.count for anchor in block.anchors]) - block.starts[:-1]
        return np.arange(len(block.rows), dtype=float) + first[block.lane_of_state]

    @cached_property
    def _state_conditioning(self) -> FloatArray:
        """At least ‖V‖/λ: the anchor's, plus the squared norms added since."""
        block, lam = self._block, self._settings.lam
        # λ and the features may lie outside the floats though their ratio does not, so both are rescaled first.
        shift, rows = (lam.denominator.bit_length() - lam.numerator.bit_length()) // 2, block.rows[:, :-1]
        if rows.dtype == object and abs(shift) > 100:
            features = nearest_floats(elementwise(Fraction, rows) * Fraction(2) ** shift)
        else:
            features = np.ldexp(nearest_floats(rows), shift)
        added = np.einsum("sd,sd->s", features, features) / float(lam * Fraction(4) ** shift)
        return block.lane_sums(added, [anchor.spectrum[-1] for anchor in block.anchors])

    def _worst_lane(self, by_state: FloatArray) -> FloatArray:
        return by_state[self._block.states_after(slice(None))].max(axis=0)

    @cached_property
    def conditioning(self) -> FloatArray:
        return self._worst_lane(self._state_conditioning)

    def _expected(self, dtype: str) -> FloatArray:
        block, rounds, conditioning = self._block, self._rounds_in_lane, self._state_conditioning
        least = np.array([anchor.spectrum[0] for anchor in block.anchors])[block.lane_of_state]
        error = expected_error(dtype, block.d, rounds, conditioning, least)
        if self._printing:  # features off by ΔA move W by up to 2‖ΔA‖/√λ of itself
            lam = nearest_floats(np.array(self._settings.lam))
            error = error + 30 * self._printing * np.sqrt(block.d * (conditioning + 0.01 * rounds / lam))
        return np.fmin(self._worst_lane(error), CAP)

    @cached_property
    def rounding(self) -> FloatArray:
        """The error that the dtype explains, with no floor."""
        return self._expected(self._settings.dtype)

    @cached_property
    def root_rounding(self) -> FloatArray:
        """No exact program can log a root or a logarithm, so for those `exact` means float64."""
        return self._expected("float64") if self._settings.dtype == "exact" else self.rounding

    @cached_property
    def rational(self) -> FloatArray:
        if self._rtol is not None:
            return np.full(self._block.size, self._rtol)
        return np.maximum(self.rounding, FLOOR[self._settings.dtype])

    @cached_property
    def irrational(self) -> FloatArray:
        if self._rtol is not None or self._settings.dtype != "exact":
            return self.rational
        return np.maximum(self.root_rounding, FLOOR["float64"])

    @cached_property
    def _cancellation(self) -> tuple[FloatArray, FloatArray]:
        """(d, states): the rounding of Σ|X||A| in b, and the same carried through |W| into θ̂."""
        block, floats = self._block, Floats()
        sizes = magnitudes(block.rows, self._settings)
        mass = block.lane_sums(sizes[:, :-1] * sizes[:, -1:], [anchor.mass for anchor in block.anchors]).T
        unit = EPSILON[self._settings.dtype] * (block.d + 8 + self._rounds_in_lane / 2) + 20 * self._printing
        limit = CAP if self._rtol is None else self._rtol
        in_b = mass * np.minimum(unit, limit)
        in_theta, epsilon = np.empty_like(in_b), min(EPSILON[self._settings.dtype], limit)
        # W·b cancels too, so the error of an updated W counts against its terms.
        in_product = in_b + mass * np.fmin(epsilon * self._state_conditioning, min(CAP**2, limit))
        for states, gram in rounded_grams(floats, block, np.arange(len(block.rows))):
            W = abs(solve(floats, gram)[0])
            # An explicit inverse also leaves a residual in V·θ̂ − b, in proportion to V's column maxima.
            residual = (abs(gram[:-1, :-1]).max(axis=0) * floats.apply(W, abs(gram[:-1, -1]))).sum(axis=0)
            carried = floats.apply(W, in_product[:, states] + epsilon * residual)
            # Ill-conditioning can make that exceed θ̂ itself, and lost digits must not pass: so no more than
            # the cap, of the size that a coefficient has when nothing cancels.
            in_theta[:, states] = np.fmin(carried, CAP * np.sqrt(gram[-1, -1] / gram.diagonal().T[:-1]))
        return np.nan_to_num(in_b, posinf=0), np.nan_to_num(in_theta, posinf=0)

    def cancellation(self, name: str) -> FloatArray:
        """The absolute allowance for cancelling sums in `b` or `theta` (d, rounds), or in `scores` (K, rounds)."""
        block, (in_b, in_theta) = self._block, self._cancellation
        if name != "scores":
            return (in_b if name == "b" else in_theta)[:, block.held_after]
        actions = np.broadcast_to(abs(block.offers.floats), block.batch.actions.shape)
        by_lane = in_theta.T[block.states_before("held", slice(None)).T]
        return np.nan_to_num(np.einsum("nkd,nkd->kn", actions, np.broadcast_to(by_lane, actions.shape)), posinf=0)
