"""An estimate of rounding errors from a state alone, for the step assertions and the diagnosis, which have no history.

The state is taken as exact for a slightly wrong V. A matrix N gives the size of that error in each direction, and
P = W·N·W its effect on W. Arrays are stacks, with the state on their first axis. proofs/allowance.md has the formulas.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linucb_check.allowance.rule import CAP, MARGIN, known
from linucb_check.arithmetic import triangular
from linucb_check.arithmetic.floats import FloatArray

LARGE = 32  # features, past which the O(d³) of an estimate counts


def diagonal(matrices: FloatArray) -> FloatArray:
    return np.einsum("...ii->...i", matrices)


def inner(first: FloatArray, second: FloatArray) -> FloatArray:
    """Σ_ij of their products."""
    return np.vecdot(first, second).sum(axis=-1)


def rough_inverse(V: FloatArray) -> tuple[FloatArray, FloatArray]:
    """W and log det V, whatever the features' units. A V that is singular in floats gets a large, finite W."""
    d, roots = V.shape[-1], np.sqrt(diagonal(V))
    if d > LARGE and (found := _by_cholesky(V)) is not None:
        return found
    units = roots[:, :, None] * roots[:, None]
    scaled = V / units
    scaled[~np.isfinite(scaled).all(axis=(1, 2))] = 0
    diagonal(scaled)[:] = 1 + 2.0**-50 * d
    return np.linalg.inv(scaled) / units, np.linalg.slogdet(scaled)[1] + 2 * np.log(roots).sum(axis=1)


def _by_cholesky(V: FloatArray) -> tuple[FloatArray, FloatArray] | None:
    """A third of the work, and none for the λI that a run starts from."""
    W, pivots = np.zeros(V.shape), diagonal(V) * (1 + 2.0**-50 * V.shape[-1])
    diagonal(W)[:] = 1 / pivots
    if len(full := [k for k, matrix in enumerate(V) if matrix[0, 1] or np.count_nonzero(matrix) > len(matrix)]):
        raised = V[full]
        diagonal(raised)[:] = pivots[full]
        for k, root in zip(full, triangular.inverse(triangular.cholesky(raised)), strict=True):
            np.matmul(root.T, root, out=W[k])
            pivots[k] = root.diagonal() ** -2
    logdet = np.log(pivots).sum(axis=1)
    return (W, logdet) if np.isfinite(logdet).all() else None


def _error_of_updating(W: FloatArray, V: FloatArray, updates: FloatArray) -> FloatArray:
    """Return the errors of so many updates of W in place, as errors in V. They stay, and add up like a random walk."""
    u, uncancelled = abs(inner(W, V)), np.vecdot(diagonal(W), diagonal(V))
    steps = np.maximum(updates, 1) + u
    # One update that takes most of W away is no step of a walk: it counts whole.
    weight = np.maximum(2 * (np.sqrt(updates + 0.5) - np.sqrt(0.5)), (u / steps) ** 2)
    weight *= 1 + np.sqrt(u) * np.sqrt(abs(uncancelled)) / steps  # W·aaᵀ·W, multiplied out as printed, also cancels
    half = V * np.sqrt(abs(diagonal(W) * weight[:, None]))[:, None]
    return half @ half.mT


@dataclass(frozen=True)
class RoundingEstimate:
    """Each result includes the margin."""

    epsilon: float
    V: FloatArray
    W: FloatArray
    logdet: FloatArray
    b: FloatArray
    summing: FloatArray  # the error of V_ij, as a share of √(V_ii·V_jj)
    b_error: FloatArray
    updating: FloatArray  # the error in V that updating W in place amounts to, over ε

    @staticmethod
    def of(
        epsilon: float, V: FloatArray, b: FloatArray, mass: FloatArray, updates: FloatArray, lam: Any = None
    ) -> "RoundingEstimate":
        """For states whose past is not at hand: their updates are taken to have been alike. `mass` is Σ|X||A|."""
        d, (W, logdet) = V.shape[-1], rough_inverse(V)
        lam = 1 / diagonal(W).max(axis=1) if lam is None else lam
        # The first d updates of each met a W that was still I/λ in some direction.
        first = np.minimum(updates, d) ** 1.5 * diagonal(V).sum(axis=1) / (np.maximum(updates, 1) ** 2 * lam)
        updating = _error_of_updating(W, V, updates) + first[:, None, None] * V
        summing = epsilon * (np.sqrt(d + updates) + updates / 32)
        return RoundingEstimate(epsilon, V, W, logdet, b, summing, summing[:, None] * mass, updating)

    @cached_property
    def _summed(self) -> FloatArray:
        """For the methods that respect the features' units, N is ε·`updating` and this diagonal."""
        return self.summing[:, None] * diagonal(self.V)

    @cached_property
    def _diagonal(self) -> FloatArray:
        """A pseudo-inverse does not respect them."""
        largest = diagonal(self.V).max(axis=1, keepdims=True)
        scaled = self.V if 1e-100 < largest.min() <= largest.max() < 1e100 else self.V * (1 / largest[:, None])
        norm = np.sqrt(np.vecdot(scaled, scaled).max(axis=1, keepdims=True)) * (1 if scaled is self.V else largest)
        return self._summed + self.epsilon * norm

    @cached_property
    def N(self) -> FloatArray:
        N = self.epsilon * self.updating
        diagonal(N)[:] += self._diagonal
        return N

    @cached_property
    def P(self) -> FloatArray:
        P = self.W @ self.N @ self.W
        diagonal(P)[:] += self.epsilon * diagonal(self.W)  # storing W, and multiplying by it
        return P

    @cached_property
    def mean_factor(self) -> FloatArray:
        """⟨θ̂, a⟩ errs by this times √(aᵀPa)."""
        theta = np.vecdot(self.W, self.b[:, None])
        uncancelled = self.b_error / (self.summing[:, None] * diagonal(self.V))
        through_b = (uncancelled * np.sqrt(self.epsilon * diagonal(self.updating) + self._summed)).max(axis=1)
        in_N = self.epsilon * np.vecdot(np.vecdot(self.updating, theta[:, None]), theta) + np.vecdot(
            self._diagonal * theta, theta
        )
        return np.sqrt(abs(in_N)) + through_b

    @property
    def W_shares(self) -> FloatArray:
        """W_ij may be off by the share W_shares_i·W_shares_j."""
        return known(np.sqrt(MARGIN * abs(diagonal(self.P) / diagonal(self.W))))

    def theta_error(self, states: Any, mean_factor: FloatArray) -> FloatArray:
        return known(MARGIN * mean_factor[:, None] * np.sqrt(abs(diagonal(self.P)))[states])

    @cached_property
    def logdet_error(self) -> FloatArray:
        """That of the determinant, relatively, which the cap limits; and that of holding or summing its logarithm."""
        of_det = np.minimum(
            MARGIN * (self.epsilon * inner(self.W, self.updating) + np.vecdot(diagonal(self.W), self._summed)), CAP
        )
        return known(of_det + MARGIN * self.summing * abs(self.logdet))

    def forms(self, states: Any, actions: FloatArray) -> tuple[FloatArray, FloatArray]:
        """aᵀWa and aᵀPa for the rows of `actions`."""
        gains, N = actions @ self.W[states], self.N[states]
        stored = self.epsilon * (actions**2 @ diagonal(self.W)[states][..., None])[..., 0]
        return abs(np.vecdot(gains, actions)), abs(np.vecdot(gains @ N, gains) + stored)


def score_errors(u: FloatArray, u_error: FloatArray, mean_factor: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The errors of ⟨θ̂, a⟩ and of √(aᵀWa), from `RoundingEstimate.forms`."""
    root = np.sqrt(u_error)
    return known(MARGIN * mean_factor * root), known(MARGIN * u_error / (np.sqrt(u) + root))
