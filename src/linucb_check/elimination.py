"""Gauss–Jordan with determinant tracking, and a second route to the determinant, over any arithmetic.

A matrix has shape (d, d, ...): the trailing axes are a batch, eliminated all at once. Its entries are settled.
"""

from dataclasses import dataclass, field
from typing import Any, Protocol

# An array in some arithmetic: it has numpy's indexing, `copy` and + − ×.
Array = Any


class Arithmetic(Protocol):
    @property
    def panel(self) -> int:
        """How many columns are eliminated one by one. A wider span is halved, and its halves meet in `product`."""

    def settle(self, x: Array) -> Array:
        """A copy of x in normal form. Only settled numbers are multiplied."""

    def reciprocal(self, x: Array) -> Array: ...

    def pivot_offset(self, column: Array) -> int:
        """Where the first nonzero entry is. A batch of positive definite matrices always answers 0."""

    def product(self, left: Array, right: Array) -> Array:
        """(i, k, ...) × (k, j, ...) → (i, j, ...)."""

    def apply(self, matrix: Array, vector: Array) -> Array:
        """(i, k, ...) × (k, ...) → (i, ...)."""


@dataclass
class Elimination:
    """The determinant is `sign` times the product of `pivots`."""

    inverse: Array
    pivots: Array  # (d, ...)
    swaps: list[tuple[int, int]] = field(default_factory=list)

    @property
    def sign(self) -> int:
        return -1 if len(self.swaps) % 2 else 1


def gauss_jordan(matrix: Array, arithmetic: Arithmetic) -> Elimination:
    """Reduce [V | I] to [I | W]. Column k of the right block is stored where column k of the left one was cleared."""
    work = Elimination(inverse=matrix.copy(), pivots=matrix[0].copy())
    _eliminate(work, 0, len(matrix), arithmetic)
    for k, i in reversed(work.swaps):
        work.inverse[:, [k, i]] = work.inverse[:, [i, k]]
    work.inverse = arithmetic.settle(work.inverse)
    return work


def _eliminate(work: Elimination, first: int, last: int, arithmetic: Arithmetic) -> None:
    """Take pivots first..last−1, and apply their row operations to those same columns."""
    if last - first <= arithmetic.panel:
        for k in range(first, last):
            _pivot(work, k, slice(first, last), arithmetic)
        return
    middle = (first + last) // 2
    left, right = slice(first, middle), slice(middle, last)
    for done, rest in ((left, right), (right, left)):
        _eliminate(work, done.start, done.stop, arithmetic)
        # The columns just finished are those row operations as a matrix.
        rows = arithmetic.settle(work.inverse[done, rest])
        work.inverse[done, rest] = 0
        work.inverse[:, rest] += arithmetic.product(arithmetic.settle(work.inverse[:, done]), rows)


def _pivot(work: Elimination, k: int, columns: slice, arithmetic: Arithmetic) -> None:
    M = work.inverse
    i = k + arithmetic.pivot_offset(M[k:, k])
    if i != k:
        M[[k, i]] = M[[i, k]]
        work.swaps.append((k, i))
    column = arithmetic.settle(M[:, k])
    work.pivots[k] = column[k]
    M[:, k] = 0
    M[k, k] = 1
    row = arithmetic.settle(arithmetic.settle(M[k, columns]) * arithmetic.reciprocal(column[k]))
    M[:, columns] -= column[:, None] * row[None]
    M[k, columns] = row


def symmetric_pivots(matrix: Array, arithmetic: Arithmetic) -> Array:
    """The diagonal of an LDLᵀ factorisation of a symmetric matrix; their product is its determinant.

    It shares no step with `gauss_jordan`: each column comes from dot products with the columns before it.
    """
    C = matrix.copy()  # column j becomes column j of L·D
    pivots, reciprocals = C[0].copy(), C[0].copy()
    for j in range(1, len(C)):
        reciprocals[j - 1] = arithmetic.reciprocal(pivots[j - 1])
        row_of_L = arithmetic.settle(C[j, :j] * reciprocals[:j])
        C[j:, j] = arithmetic.settle(C[j:, j] - arithmetic.apply(C[j:, :j], row_of_L))
        pivots[j] = C[j, j]
    return pivots
