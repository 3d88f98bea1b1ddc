"""The usual ways to keep a ridge regression, each computing wholly in one dtype.

numpy's `linalg` works in float64 whatever it is given, so these call BLAS and LAPACK through scipy.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.model.changes import Changes

Array = NDArray[np.floating[Any]]
_KEPT_UNTIL_SYMMETRISED = 1 / 32


@dataclass(frozen=True)
class Solution:
    """What a method holds in one state. It is NaN where the method broke down."""

    W: Array
    theta: Array
    logdet: Any


def _broken(V: Array) -> Solution:
    return Solution(V * np.nan, V[0] * np.nan, np.nan)


def by_inverse(linalg: Any, V: Array, b: Array) -> Solution:
    factors, _, W, failed = linalg.get_lapack_funcs("gesv", [V])(V, np.eye(len(V), dtype=V.dtype, order="F"))
    return _broken(V) if failed else Solution(W, W @ b, np.log(abs(factors.diagonal())).sum())


def by_cholesky(linalg: Any, V: Array, b: Array) -> Solution:
    factorise, invert = linalg.get_lapack_funcs(("potrf", "trtri"), [V])
    upper, failed = factorise(V)
    root = invert(upper)[0]
    return _broken(V) if failed else Solution(root @ root.T, root @ (b @ root), 2 * np.log(upper.diagonal()).sum())


def by_pseudo_inverse(linalg: Any, V: Array, b: Array) -> Solution:
    if not np.isfinite(V).all():
        return _broken(V)
    left, values, right, failed = linalg.get_lapack_funcs("gesdd", [V])(V)
    W = right.T / values @ left.T
    return _broken(V) if failed else Solution(W, W @ b, np.log(values).sum())


class RunningModel:
    """V and b as running sums, W by Sherman–Morrison, and θ̂ by recursive least squares."""

    def __init__(self, V: Array, b: Array, first: Solution, dtype: str) -> None:
        self._sums = np.array(np.vstack([V, b]), dtype, order="F")
        self.V, self.b = self._sums[:-1], self._sums[-1]
        self._start_from(first)

    def _start_from(self, first: Solution) -> None:
        self._solved = np.array(np.vstack([first.W, first.theta]), self._sums.dtype, order="F")
        self._logdet, self._kept = first.logdet, 1.0

    def solutions(self) -> list[Solution]:
        """Return what Sherman–Morrison holds, then what recursive least squares does."""
        W = np.array(self._solved[:-1])
        return [Solution(W, W @ self.b, self._logdet), Solution(W, self._solved[-1].copy(), self._logdet)]

    def go_through(self, linalg: Any, changes: Changes, refill: float) -> None:
        """Apply the changes, which are in floats, one by one. A discount keeps `refill`·I in V.

        No update of W in place can follow such a discount, so V is inverted after the last one.
        """
        if refill and len(refilled := np.flatnonzero(changes.factors("keeps") != 1) + 1):
            self._add_up(linalg, changes[: refilled[-1]], refill)
            self._start_from(by_inverse(linalg, self.V, self.b))
            changes = changes[refilled[-1] :]
        self._add_up(linalg, changes, refill)
        self._update_in_place(linalg, changes)

    def _each(self, changes: Changes) -> Iterator[tuple[Array, Array, float, float]]:
        """Yield each change's [A, X], A, weight and discount, rounded to the dtype."""
        rows, real = changes.rows.astype(self._sums.dtype), self._sums.dtype
        weights, keeps = (changes.factors(name).astype(real).tolist() for name in ("weights", "keeps"))
        return zip(rows, rows[:, :-1], weights, keeps, strict=True)

    def _add_up(self, linalg: Any, changes: Changes, refill: float) -> None:
        sums, diagonal = self._sums, np.einsum("ii->i", self.V)
        add_outer = linalg.get_blas_funcs("ger", [sums])
        for row, a, weight, keep in self._each(changes):
            if keep == 1:
                add_outer(weight, row, a, 1, 1, sums, 1, 1, 1)  # keywords would double the cost of the call
            else:
                sums *= keep
                diagonal += (1 - keep) * refill

    def _discount(self, keep: float) -> None:
        """Each division amplifies W's asymmetry without end, so sound code makes it symmetric now and then."""
        W, self._kept = self._solved[:-1], self._kept * keep
        W /= keep
        if self._kept < _KEPT_UNTIL_SYMMETRISED:
            W[:], self._kept = (W + W.T) / 2, 1.0

    def _update_in_place(self, linalg: Any, changes: Changes) -> None:
        solved, d, growth = self._solved, len(self.b), [self._logdet]
        add_outer, times, dot = linalg.get_blas_funcs(("ger", "gemv", "dot"), [solved])
        for row, a, weight, keep in self._each(changes):
            if keep != 1:
                self._discount(keep)
                growth.append(d * np.log(keep))
                continue
            gain = times(1.0, solved, a)
            gain[d] -= row[d]
            ratio = 1 + weight * dot(a, gain)
            ratio = ratio if ratio > 0 else math.nan
            growth.append(math.log(ratio))
            # As in most code, one factor is divided first. That costs W its symmetry, and no later update mends it.
            if 0.5 < ratio < 2:
                add_outer(-weight / ratio, gain, gain[:d], 1, 1, solved, 1, 1, 1)
            else:  # much of W cancels, and BLAS, which does not round the product, would lose less than usual code
                solved -= (gain[:d, None] * (weight / ratio) * gain).T
        self._logdet = np.cumsum(np.array(growth, solved.dtype))[-1]
