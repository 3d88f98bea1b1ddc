"""The usual ways to keep a ridge regression, each computing wholly in one dtype.

numpy's `linalg` works in float64 whatever it is given, so these call BLAS and LAPACK through scipy.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.allowance.rule import CAP, EPSILON, known
from linucb_check.model.changes import Changes

Array = NDArray[np.floating[Any]]
_KEPT_UNTIL_SYMMETRISED = 1 / 32
_FEW_FEATURES = 16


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


def _each(changes: Changes, real: Any) -> Iterator[tuple[Array, Array, float, float]]:
    """Yield each change's [A, X], A, weight and discount, rounded to the dtype."""
    rows = changes.rows.astype(real)
    weights, keeps = (changes.factors(name).astype(real).tolist() for name in ("weights", "keeps"))
    return zip(rows, rows[:, :-1], weights, keeps, strict=True)


class _InPlace:
    """W by Sherman–Morrison, and θ̂ by recursive least squares. Code divides by 1 + u first, or last."""

    def __init__(self, first: Solution, real: Any, divides_first: bool) -> None:
        self._both = np.array(np.vstack([first.W, first.theta]), real, order="F")
        self._logdet, self._kept, self._divides_first = first.logdet, 1.0, divides_first

    @property
    def solution(self) -> Solution:
        return Solution(np.array(self._both[:-1]), self._both[-1].copy(), self._logdet)

    def _discount(self, keep: float) -> None:
        """Each division amplifies W's asymmetry without end, so sound code makes it symmetric now and then."""
        W, self._kept = self._both[:-1], self._kept * keep
        W /= keep
        if self._kept < _KEPT_UNTIL_SYMMETRISED:
            W[:], self._kept = (W + W.T) / 2, 1.0

    def go_through(self, linalg: Any, changes: Changes) -> None:
        both, d, growth = self._both, self._both.shape[1], [self._logdet]
        add_outer, times, dot = linalg.get_blas_funcs(("ger", "gemv", "dot"), [both])
        for row, a, weight, keep in _each(changes, both.dtype):
            if keep != 1:
                self._discount(keep)
                growth.append(d * np.log(keep))
                continue
            gain = times(1.0, both, a)
            gain[d] -= row[d]
            ratio = 1 + weight * dot(a, gain)
            ratio = ratio if ratio > 0 else math.nan
            growth.append(math.log(ratio))
            # Where much of W cancels, BLAS would lose less than usual code, since it does not round the product.
            if 0.5 < ratio < 2:
                add_outer(-weight / ratio, gain, gain[:d], 1, 1, both, 1, 1, 1)
            elif self._divides_first:  # this costs W its symmetry, and no later update mends that
                both -= (gain[:d, None] * (weight / ratio) * gain).T
            else:
                both -= (gain[:d, None] * gain).T * weight / ratio
        self._logdet = np.cumsum(np.array(growth, both.dtype))[-1]


class RunningModel:
    """V and b as running sums, with the methods that update in place."""

    def __init__(self, V: Array, b: Array, first: Solution, dtype: str) -> None:
        self._sums = np.array(np.vstack([V, b]), dtype, order="F")
        self.V, self.b = self._sums[:-1], self._sums[-1]
        self._start_from(first)
        self._worst_condition = 0.0

    def _start_from(self, first: Solution) -> None:
        """With few features a few roundings make all of the error, so one learner's may be small by luck."""
        ways = (True, False) if len(self.b) <= _FEW_FEATURES else (True,)
        self._in_place = [_InPlace(first, self._sums.dtype, divides_first) for divides_first in ways]

    def solutions(self) -> list[Solution]:
        """Return what Sherman–Morrison holds, then what recursive least squares does."""
        first = self._in_place[0].solution
        return [Solution(first.W, first.W @ self.b, first.logdet), self._in_place[-1].solution]

    def loss_of_a_factor(self, V: Array, true: Solution, lam: float) -> float:
        """Return what a square-root learner loses, once some V has been too ill-conditioned for these methods; else 0.

        That is ε·√κ of the worst state that it was asked about, since an update in place never mends an error.
        """
        condition, epsilon = (V.diagonal() * true.W.diagonal()).max(), EPSILON[self._sums.dtype.name]
        if not condition * EPSILON["float64"] <= CAP:  # the reference cannot tell either
            condition = known(V.diagonal().max() / np.float64(lam))
        self._worst_condition = max(self._worst_condition, float(condition))
        return epsilon * math.sqrt(self._worst_condition) if self._worst_condition * epsilon > CAP / 100 else 0

    def go_through(self, linalg: Any, changes: Changes, refill: float) -> None:
        """Apply the changes, which are in floats, one by one. A discount keeps `refill`·I in V.

        No update of W in place can follow such a discount, so V is inverted after the last one.
        """
        if refill and len(refilled := np.flatnonzero(changes.factors("keeps") != 1) + 1):
            self._add_up(linalg, changes[: refilled[-1]], refill)
            self._start_from(by_inverse(linalg, self.V, self.b))
            changes = changes[refilled[-1] :]
        self._add_up(linalg, changes, refill)
        for learner in self._in_place:
            learner.go_through(linalg, changes)

    def _add_up(self, linalg: Any, changes: Changes, refill: float) -> None:
        sums, diagonal = self._sums, np.einsum("ii->i", self.V)
        add_outer = linalg.get_blas_funcs("ger", [sums])
        for row, a, weight, keep in _each(changes, sums.dtype):
            if keep == 1:
                add_outer(weight, row, a, 1, 1, sums, 1, 1, 1)  # keywords would double the cost of the call
            else:
                sums *= keep
                diagonal += (1 - keep) * refill
