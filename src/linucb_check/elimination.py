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
        """How many columns are eliminated one by one. The rest then get their row operations in one `product`."""

    def settle(self, x: Array) -> Array:
        """Put x in normal form, in place, and return it. Only settled numbers are multiplied."""

    def reciprocal(self, x: Array) -> Array: ...

    def pivot_offset(self, column: Array) -> int:
        """Where the first nonzero entry is. A batch of positive definite matrices always answers 0."""

    def copy_for_products(self, matrix: Array) -> Array:
        """A copy, laid out in memory as `product` likes it."""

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
    d, width = len(matrix), arithmetic.panel
    work = Elimination(inverse=matrix, pivots=matrix[0].copy())
    if d <= 2 * width:
        work.inverse = _eliminate(matrix, 0, work, arithmetic)
    else:
        M = work.inverse = arithmetic.copy_for_products(matrix)
        for first in range(0, d, width):
            span, swapped = slice(first, first + width), len(work.swaps)
            # Eliminating a panel of columns turns it into its own row operations, as a matrix to apply to the rest.
            operations = _eliminate(M[:, span], first, work, arithmetic)
            for k, i in work.swaps[swapped:]:
                M[[k, i]] = M[[i, k]]
            rows = arithmetic.settle(arithmetic.copy_for_products(M[span]))
            M[span] = 0
            M += arithmetic.product(operations, rows)
            M[:, span] = operations
        work.inverse = arithmetic.settle(M)
    for k, i in reversed(work.swaps):
        work.inverse[:, [k, i]] = work.inverse[:, [i, k]]
    return work


def _eliminate(columns: Array, first: int, work: Elimination, arithmetic: Arithmetic) -> Array:
    """Take the pivots of some columns, of which the first is column `first`, in a copy of them."""
    M = columns.copy()
    for j in range(len(M[0])):
        k = first + j
        i = k + arithmetic.pivot_offset(M[k:, j])
        if i != k:
            M[[k, i]] = M[[i, k]]
            work.swaps.append((k, i))
        column = arithmetic.settle(M[:, j].copy())
        work.pivots[k] = column[k]
        M[:, j] = 0
        M[k, j] = 1
        row = arithmetic.settle(arithmetic.settle(M[k]) * arithmetic.reciprocal(column[k]))
        M -= column[:, None] * row[None]
        M[k] = row
    return arithmetic.settle(M)


def symmetric_pivots(matrix: Array, arithmetic: Arithmetic) -> Array:
    """The diagonal of an LDLᵀ factorisation of a symmetric matrix; their product is its determinant.

    It takes nothing from `gauss_jordan`: each column comes from dot products with the columns before it. (Residues
    remember reciprocals, so equal pivots are inverted once for both.)
    """
    C = matrix.copy()  # column j becomes column j of L·D
    pivots, reciprocals = C[0].copy(), C[0].copy()
    for j in range(1, len(C)):
        reciprocals[j - 1] = arithmetic.reciprocal(pivots[j - 1])
        row_of_L = arithmetic.settle(C[j, :j] * reciprocals[:j])
        C[j:, j] -= arithmetic.apply(C[j:, :j], row_of_L)
        pivots[j] = arithmetic.settle(C[j:, j])[0]
    return pivots
