"""The matrices V of a replay's states, and their inverses: as one stack if they are small, or else one at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.diagnosis.sums import Sums, model_columns, model_part
from linucb_check.trace.batch import Flags, Indices

MOST_STACKED = 64  # features
_MOST_CONDITIONING = 1e6  # up to which the low-rank form is well within the least tolerance of float64
_CELLS = 2**20  # of a stack of matrices that is worked on whole

Stack = Any  # an array with the state on its first axis, or a `Lazy` one


def at_once(features: int) -> int:
    """Return how many matrices are worked on together."""
    return max(_CELLS // features**2, 3)


def groups(keys: Indices) -> Iterator[tuple[int, Flags]]:
    """Yield each distinct key, in rising order, with a mask of its places."""
    return ((key, keys == key) for key in np.unique(keys).tolist())


@dataclass(frozen=True)
class Lazy:
    """A stack of which only the indexed states are computed."""

    of_state: Callable[[int], Any]

    def __getitem__(self, states: Indices) -> FloatArray:
        found = None
        for state, places in groups(states):
            value = self.of_state(state)
            found = np.empty(states.shape + np.shape(value)) if found is None else found
            found[places] = value
        return np.empty(0) if found is None else found


@dataclass(frozen=True)
class Recipe:
    """How a variant makes V: a state's prior times I, plus `weight` times its sums."""

    priors: FloatArray
    weight: float
    intercept: str
    inner_product: bool  # every entry of the sums is their trace
    free_column: int | None  # it has no prior, once there are updates

    def diagonals(self, squares: FloatArray, updates: FloatArray, states: Any = slice(None)) -> FloatArray:
        """Return the diagonal of V from that of the sums."""
        priors = self.priors[states, None] * np.ones(squares.shape[-1])
        if self.free_column is not None:
            priors[..., self.free_column] *= updates <= 0
        return priors + self.weight * (squares.sum(axis=-1, keepdims=True) if self.inner_product else squares)

    def matrices(self, gram: FloatArray, states: Any = slice(None)) -> FloatArray:
        sums = model_part(gram, self.intercept)
        V, squares = self.weight * sums, sums.diagonal(axis1=-2, axis2=-1)
        if self.inner_product:
            V[:] = self.weight * squares.sum(axis=-1)[..., None, None]
        np.einsum("...ii->...i", V)[:] = self.diagonals(squares, gram[..., -2, -2], states)
        return V


class Stacked:
    """All the states are inverted together."""

    def __init__(self, recipe: Recipe, gram: FloatArray) -> None:
        self.recipe, self.V = recipe, recipe.matrices(gram)

    @cached_property
    def W(self) -> FloatArray:
        return np.asarray(np.linalg.inv(self.V), float)

    @cached_property
    def logdet(self) -> FloatArray:
        return np.linalg.slogdet(self.V).logabsdet

    def times(self, name: str, states: Indices, rows: FloatArray, entrywise: bool = False) -> FloatArray:
        """Multiply each of the rows (states, r, d) by its state's `V` or `W`."""
        return rows @ getattr(self, name)[states].mT


@dataclass(frozen=True)
class _LowRank:
    """V = diag(D) + Uᵀ·diag(w)·U in the eigenvectors of the lane's past. Woodbury's identity inverts it."""

    basis: FloatArray | None
    D: FloatArray
    U: FloatArray
    w: FloatArray

    @cached_property
    def _capacitance(self) -> FloatArray:
        return np.eye(len(self.w)) + self.w[:, None] * ((self.U / self.D) @ self.U.T)

    def solve(self, rows: FloatArray) -> FloatArray:
        scaled = (rows if self.basis is None else rows @ self.basis) / self.D
        scaled -= np.linalg.solve(self._capacitance, self.w[:, None] * (self.U @ scaled.T)).T @ (self.U / self.D)
        return scaled if self.basis is None else scaled @ self.basis.T

    def logdet(self) -> float:
        return float(np.log(self.D).sum() + np.linalg.slogdet(self._capacitance).logabsdet)


class OneAtATime:
    """No matrix is kept. A state that is few changes from its lane's past costs O(d²) a change, and needs none."""

    def __init__(self, recipe: Recipe, sums: Sums) -> None:
        self.recipe, self._sums = recipe, sums
        self._columns = model_columns(sums.past.margins(0).shape[1] - 2, recipe.intercept)
        self._logdets: dict[int, float] = {}

    @property
    def V(self) -> Lazy:
        return Lazy(self._matrix)

    @property
    def W(self) -> Lazy:
        return Lazy(lambda state: self._solve(state, np.eye(len(self._columns))))

    @property
    def logdet(self) -> Lazy:
        return Lazy(self._logdet)

    def times(self, name: str, states: Indices, rows: FloatArray, entrywise: bool = False) -> FloatArray:
        """Multiply each of the rows (states, r, d) by its state's `V` or `W`.

        With `entrywise`, a feature that is all but 0 keeps its relative accuracy, which a change of basis would lose.
        """
        found = np.empty(rows.shape)
        for state, places in groups(states):
            own = rows[places].reshape(-1, rows.shape[2])
            product = own @ self._matrix(state) if name == "V" else self._solve(state, own, entrywise)
            found[places] = product.reshape(-1, *rows.shape[1:])
        return found

    def _matrix(self, state: int) -> FloatArray:
        return self.recipe.matrices(self._sums.gram(state), state)

    def _solve(self, state: int, rows: FloatArray, entrywise: bool = False) -> FloatArray:
        low_rank = self._low_rank(state, entrywise)
        return low_rank.solve(rows) if low_rank else np.asarray(np.linalg.solve(self._matrix(state), rows.T).T, float)

    def _logdet(self, state: int) -> float:
        if state not in self._logdets:
            low_rank = self._low_rank(state)
            self._logdets[state] = low_rank.logdet() if low_rank else np.linalg.slogdet(self._matrix(state)).logabsdet
        return self._logdets[state]

    def _low_rank(self, state: int, entrywise: bool = False) -> _LowRank | None:
        """Return that form where it is cheaper than a factorisation, and accurate."""
        recipe, sums, d = self.recipe, self._sums, len(self._columns)
        rows, weights = sums.added(state)
        is_usual = not recipe.inner_product and recipe.free_column is None and 2 * np.count_nonzero(weights) <= d
        if is_usual and (spectrum := sums.past.spectrum(int(sums.lanes[state]), recipe.intercept, entrywise)):
            (values, basis), U = spectrum, rows[weights != 0][:, self._columns]
            D = recipe.priors[state] + recipe.weight * sums.fading[state] * values
            w = recipe.weight * weights[weights != 0]
            if D.max() + abs(w) @ np.vecdot(U, U) < _MOST_CONDITIONING * D.min():
                sums.work.append(len(w) * d * (len(w) if basis is None else 2 * d))
                return _LowRank(basis, D, U if basis is None else U @ basis, w)
        sums.work.append(d**3 // 2)
        return None
