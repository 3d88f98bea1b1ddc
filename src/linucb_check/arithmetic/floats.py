"""float64 as an arithmetic for batches of matrices, with the batch on the last axis."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.arithmetic.scalars import elementwise

FloatArray = NDArray[np.float64]

SAFETY = 1.05  # covers the rounding of a bound itself
# Squared sizes within 2^±200 make every underflow negligible beside the rounding bounds.
SMALLEST, LARGEST = 2.0**-200, 2.0**200
GROUP = 16
_UPPER_ONES = np.triu(np.ones((GROUP, GROUP)))
# `running_sum` passes no term through more additions than this, for up to 16³ terms.
SUM_DEPTH = 3 * GROUP


def gamma(operations: Any, unit: float) -> Any:
    """The relative error of that many chained roundings."""
    return 1.01 * operations * unit


def in_range(vectors: NDArray[Any], squared_norms: FloatArray | None = None) -> NDArray[np.bool_]:
    """Which vectors (last axis) are exactly zero or of a size that the float bounds cover."""
    if squared_norms is None:
        squared_norms = (nearest_floats(vectors) ** 2).sum(axis=-1)
    covered = (squared_norms >= SMALLEST) & (squared_norms <= LARGEST)
    if np.count_nonzero(covered) < covered.size:
        covered[~covered] = (vectors[~covered] == 0).all(axis=-1)
    return covered


def rounded_ratio(numerator: int, denominator: int) -> float:
    try:
        return numerator / denominator
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


def nearest_floats(numbers: NDArray[Any]) -> FloatArray:
    """Exact numbers, each correctly rounded."""
    if numbers.dtype.kind == "f":
        return numbers.astype(np.float64, copy=False)
    return elementwise(
        lambda x: x if isinstance(x, float) else rounded_ratio(x.numerator, x.denominator), numbers
    ).astype(np.float64)


def widened(numbers: NDArray[Any]) -> NDArray[Any]:
    """Return the same exact numbers as float64 or objects."""
    return numbers if numbers.dtype == object else nearest_floats(numbers)


def in_groups(x: FloatArray) -> FloatArray:
    """(..., n) → (..., ⌈n/GROUP⌉, GROUP), padded with zeros."""
    if missing := -x.shape[-1] % GROUP:
        x = np.concatenate([x, np.zeros((*x.shape[:-1], missing))], axis=-1)
    return x.reshape(*x.shape[:-1], -1, GROUP)


def sums_within(groups: FloatArray) -> FloatArray:
    """Prefix sums within each group. A matrix product finds them faster than cumsum."""
    return (groups.reshape(-1, GROUP) @ _UPPER_ONES).reshape(groups.shape)


def running_sum(x: FloatArray) -> FloatArray:
    """Prefix sums along the last axis, as a tree, which keeps the rounding small."""
    groups = sums_within(in_groups(x))
    if groups.shape[-2] > 1:
        groups[..., 1:, :] += running_sum(groups[..., -1].copy())[..., :-1, None]
    return groups.reshape(*x.shape[:-1], -1)[..., : x.shape[-1]]


def accumulate_in_place(function: np.ufunc, values: NDArray[Any]) -> None:
    """Along the first axis, in order. numpy goes entry by entry, which is slow where each step has many."""
    if values[0].size < 256:
        function.accumulate(values, out=values)
        return
    for earlier, row in pairwise(values):
        function(earlier, row, out=row)


def _batch_first(x: FloatArray) -> FloatArray:
    """The layout that BLAS needs. A matrix that already lies row by row in memory is not copied."""
    moved = x.transpose(*range(2, x.ndim), 0, 1)
    return moved if moved.strides[-1] == moved.itemsize else np.ascontiguousarray(moved)


def _batch_last(x: FloatArray) -> FloatArray:
    return x.transpose(x.ndim - 2, x.ndim - 1, *range(x.ndim - 2))


class Floats:
    unit = 2.0**-53  # the relative error of one operation
    panel = 8
    cells = 130_000  # matrix entries in a chunk that stays in cache

    def lift(self, numbers: NDArray[Any]) -> FloatArray:
        return nearest_floats(numbers)

    def lift_ratio(self, numerators: NDArray[Any], denominators: NDArray[Any]) -> FloatArray:
        return elementwise(rounded_ratio, numerators, denominators).astype(np.float64)

    def approximate(self, x: FloatArray) -> FloatArray:
        return x

    def scale(self, x: FloatArray, exponent: Any) -> FloatArray:
        return np.ldexp(x, exponent)

    def settle(self, x: FloatArray) -> FloatArray:
        return x

    def reciprocal(self, x: FloatArray) -> FloatArray:
        return 1 / x

    def pivot_offset(self, column: FloatArray) -> int:
        return 0

    def copy_for_products(self, matrix: FloatArray) -> FloatArray:
        return _batch_last(matrix.transpose(*range(2, matrix.ndim), 0, 1).copy())

    def product(self, left: FloatArray, right: FloatArray) -> FloatArray:
        return _batch_last(_batch_first(left) @ _batch_first(right))

    def apply(self, matrix: FloatArray, vector: FloatArray) -> FloatArray:
        return np.einsum("ik...,k...->i...", matrix, vector)

    def dot(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """(i, k, ...) and (i, k, ...) → (i, ...)."""
        return np.einsum("ik...,ik...->i...", left, right)

    def weigh(self, matrix: FloatArray, weights: FloatArray) -> FloatArray:
        """|matrix|·weights, in floats."""
        return self.apply(abs(matrix), weights)

    def symmetrise(self, x: FloatArray) -> FloatArray:
        total = x + x.swapaxes(0, 1)
        total *= 0.5
        return total

    def running_sum(self, x: FloatArray) -> FloatArray:
        return running_sum(x)

    def join(self, parts: Sequence[FloatArray], axis: int) -> FloatArray:
        return np.concatenate(parts, axis)

    def for_products(self, x: FloatArray) -> FloatArray:
        """The same matrices, laid out so that `product` and `take` need not move them again."""
        return _batch_last(_batch_first(x))

    def take(self, x: FloatArray, index: NDArray[np.intp]) -> FloatArray:
        """x[..., index] for matrices that `for_products` laid out."""
        return _batch_last(_batch_first(x).take(index, axis=0))


class _Rough(np.ndarray[Any, np.dtype[np.float64]]):
    def maximum(self, other: Any) -> Any:
        return np.maximum(self, other)

    def minimum(self, other: Any) -> Any:
        return np.minimum(self, other)

    def sqrt(self) -> Any:
        return np.sqrt(self)


def as_num(values: FloatArray) -> Any:
    """Plain floats with some methods of a `Num`, so that one formula serves both. It proves nothing."""
    return values.view(_Rough)
