"""The rounding errors of a caller's own matrix, which comes without a history and need not be symmetric."""

from functools import cached_property

import numpy as np

from linucb_check.allowance.estimates import RoundingEstimate, diagonal
from linucb_check.allowance.rule import MARGIN, known
from linucb_check.arithmetic.floats import FloatArray

_UPDATES = 100.0  # the values do not say how long the run was, so this many updates' rounding is allowed for


class MatrixRounding:
    """Each result is what rounding explains, as a share of a size."""

    def __init__(self, epsilon: float, V: FloatArray, action: FloatArray | None, lam: FloatArray | None) -> None:
        self._epsilon, self._V, self._action = epsilon, known(V), action
        self._estimate: RoundingEstimate | None = None
        with np.errstate(all="ignore"):
            if (diagonal(self._V) > 0).all() and (abs(V - V.T) <= self._sizes / 100).all():
                nothing = np.zeros((1, len(V)))
                estimate = RoundingEstimate.of(
                    epsilon, V[None], nothing, nothing, np.array([_UPDATES]), lam and lam.item()
                )
                self._estimate = estimate if (diagonal(estimate.W) > 0).all() else None

    @cached_property
    def _sizes(self) -> FloatArray:
        roots = np.sqrt(abs(diagonal(self._V)))
        return np.outer(roots, roots)

    @cached_property
    @np.errstate(all="ignore")
    def share(self) -> float:
        """Of the determinant and, with an action, of its aᵀWa."""
        if self._estimate is None:
            conditioning = np.linalg.cond(self._V / (abs(self._V).max() or 1))
            return float(MARGIN * self._epsilon * np.sqrt(len(self._V) + _UPDATES) * conditioning)
        u, error = (1, 0) if self._action is None else self._estimate.forms(0, self._action[:, 0])
        return float(np.fmax(self._estimate.logdet_error[0], known(np.array(MARGIN * error / u))))

    @cached_property
    @np.errstate(all="ignore")
    def units(self) -> FloatArray:
        """The size of each entry of W·V: feature j's over feature i's."""
        roots = np.sqrt(diagonal(self._V)) if self._estimate else np.ones(len(self._V))
        return known(roots / roots[:, None])

    @cached_property
    @np.errstate(all="ignore")
    def residual(self) -> FloatArray:
        """Of each entry of W·V − I."""
        if self._estimate is None:
            return np.array(self.share)
        left, right = (np.sqrt(abs(diagonal(M[0]))) for M in (self._estimate.P, self._estimate.N))
        return known(MARGIN * np.outer(left, right) / self.units)

    @cached_property
    @np.errstate(all="ignore")
    def step(self) -> float:
        """Of the ratio of two successive determinants. Their past errors cancel in it."""
        if self._estimate is None:
            return self.share
        inflation = np.vecdot(diagonal(self._estimate.W), diagonal(self._estimate.V)) + abs(self._estimate.logdet)
        return float(known(MARGIN / 2 * self._epsilon * inflation)[0])
