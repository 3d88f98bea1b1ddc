"""The usual ways to keep a ridge regression, each computing wholly in one dtype.

numpy's `linalg` works in float64 whatever it is given, so these call BLAS and LAPACK through scipy.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.model.changes import Changes

Array = NDArray[np.floating[Any]]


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
        # None once a discount has refilled λI, which no update of W in place can follow.
        self._solved: Array | None = np.array(np.vstack([first.W, first.theta]), dtype, order="F")
        self._logdet = self._sums.dtype.type(first.logdet)

    @property
    def V(self) -> Array:
        return self._sums[:-1]

    @property
    def b(self) -> Array:
        return self._sums[-1]

    def solutions(self) -> list[Solution]:
        """Return what Sherman–Morrison holds, then what recursive least squares does."""
        if self._solved is None:
            return [_broken(self.V)] * 2
        W = np.array(self._solved[:-1])
        return [Solution(W, W @ self.b, self._logdet), Solution(W, self._solved[-1].copy(), self._logdet)]

    def go_through(self, linalg: Any, changes: Changes, refill: float) -> None:
        """Apply the changes, which are in floats, one by one. A discount keeps `refill`·I in V."""
        sums, d, real = self._sums, len(self.b), self._sums.dtype
        add_outer, times, dot, scale = linalg.get_blas_funcs(("ger", "gemv", "dot", "scal"), [sums])
        rows, growth = changes.rows.astype(real), [self._logdet]
        weights, keeps = (changes.factors(name).astype(real).tolist() for name in ("weights", "keeps"))
        if refill and min(keeps, default=1) < 1:
            self._solved = None
        solved, diagonal = self._solved, np.einsum("ii->i", self.V)
        for row, a, x, weight, keep in zip(rows, rows[:, :-1], rows[:, -1].tolist(), weights, keeps, strict=True):
            if keep != 1:
                sums *= keep
                diagonal += (1 - keep) * refill
                if solved is not None:
                    solved[:-1] /= keep
                    growth.append(d * math.log(keep) if keep else math.nan)
                continue
            add_outer(weight, row, a, 1, 1, sums, 1, 1, 1)  # keywords would double the cost of the call
            if solved is not None:
                gain = times(1.0, solved, a)
                gain[d] -= x
                ratio = 1 + weight * dot(a, gain)
                ratio = ratio if ratio > 0 else math.nan
                # With the same vector on both sides W stays symmetric. A discount would amplify any asymmetry.
                scale(math.sqrt(abs(weight) / ratio), gain)
                add_outer(-1.0 if weight > 0 else 1.0, gain, gain[:d], 1, 1, solved, 1, 1, 1)
                growth.append(math.log(ratio))
        self._logdet = np.cumsum(np.array(growth, real))[-1]
