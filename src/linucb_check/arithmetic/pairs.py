"""About 31 digits as the unevaluated sum of two floats, for batches of matrices.

Every pair is normalised: |lo| ≤ 2⁻⁵³·|hi|. proofs/rounding.md derives the error of each operation.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.arithmetic.floats import FloatArray, Floats, nearest_floats, rounded_ratio
from linucb_check.arithmetic.scalars import elementwise

PAIR_DIGITS = 31


def two_sum(a: FloatArray, b: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Knuth: the rounded sum and, exactly, what it lost."""
    total = a + b
    b_part = total - a
    lost = total - b_part
    np.subtract(a, lost, out=lost)
    np.subtract(b, b_part, out=b_part)
    lost += b_part
    return total, lost


def _halves(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Veltkamp: two 26-bit parts that sum to x."""
    spread = x * (2.0**27 + 1)
    upper = spread - (spread - x)
    return upper, x - upper


class Pair:
    __slots__ = ("hi", "lo")

    def __init__(self, hi: FloatArray, lo: FloatArray) -> None:
        self.hi, self.lo = hi, lo

    def __len__(self) -> int:
        return len(self.hi)

    def __getitem__(self, index: Any) -> "Pair":
        return Pair(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, value: "Pair | int") -> None:
        self.hi[index], self.lo[index] = (value.hi, value.lo) if isinstance(value, Pair) else (value, 0)

    def copy(self) -> "Pair":
        return Pair(self.hi.copy(), self.lo.copy())

    def __neg__(self) -> "Pair":
        return Pair(-self.hi, -self.lo)

    def __add__(self, other: "Pair") -> "Pair":
        total, lost = two_sum(self.hi, other.hi)
        lost += self.lo + other.lo
        return Pair(*two_sum(total, lost))

    def __sub__(self, other: "Pair") -> "Pair":
        return self + -other

    def __mul__(self, other: "Pair") -> "Pair":
        (a, b), (c, d) = _halves(self.hi), _halves(other.hi)
        product = self.hi * other.hi
        lost = a * c  # Dekker: the next four lines are exact
        lost -= product
        term = a * d
        lost += term
        lost += np.multiply(b, c, out=term)
        lost += np.multiply(b, d, out=term)
        lost += np.multiply(self.hi, other.lo, out=term)
        lost += np.multiply(self.lo, other.hi, out=term)
        hi = np.add(product, lost, out=term)
        product -= hi
        lost += product
        return Pair(hi, lost)


def _remainder(numerator: int, denominator: int, hi: float) -> float:
    if not math.isfinite(hi):
        return math.nan
    top, bottom = hi.as_integer_ratio()
    return (numerator * bottom - top * denominator) / (denominator * bottom)


class Pairs:
    unit = 2.0**-101
    panel = 1 << 30
    cells = 1 << 14

    def lift(self, numbers: NDArray[Any]) -> Pair:
        hi = np.ascontiguousarray(nearest_floats(numbers))
        if numbers.dtype.kind == "f":
            return Pair(hi, np.zeros(hi.shape))
        rest = elementwise(lambda x, hi: _remainder(*Fraction(x).as_integer_ratio(), hi), numbers, hi)
        return Pair(hi, rest.astype(np.float64))

    def lift_ratio(self, numerators: NDArray[Any], denominators: NDArray[Any]) -> Pair:
        hi = elementwise(rounded_ratio, numerators, denominators)
        return Pair(hi.astype(np.float64), elementwise(_remainder, numerators, denominators, hi).astype(np.float64))

    def approximate(self, x: Pair) -> FloatArray:
        return x.hi

    def scale(self, x: Pair, exponent: Any) -> Pair:
        return Pair(np.ldexp(x.hi, exponent), np.ldexp(x.lo, exponent))

    def settle(self, x: Pair) -> Pair:
        return x

    def reciprocal(self, x: Pair) -> Pair:
        guess = self.lift(1 / x.hi)
        return guess + guess * (self.lift(np.ones(1)) - x * guess)

    def pivot_offset(self, column: Pair) -> int:
        return 0

    def copy_for_products(self, matrix: Pair) -> Pair:
        return matrix.copy()

    def product(self, left: Pair, right: Pair) -> Pair:
        total = left[:, 0, None] * right[None, 0]
        for k in range(1, len(right)):
            total = total + left[:, k, None] * right[None, k]
        return total

    def apply(self, matrix: Pair, vector: Pair) -> Pair:
        return self.dot(matrix, vector[None])

    def dot(self, left: Pair, right: Pair) -> Pair:
        terms = left * right
        count = terms.hi.shape[1]
        while count > 1:
            half = count // 2
            terms[:, :half] += terms[:, count - half : count]
            count -= half
        return terms[:, 0]

    def weigh(self, matrix: Pair, weights: FloatArray) -> FloatArray:
        return Floats().weigh(matrix.hi, weights)

    def symmetrise(self, x: Pair) -> Pair:
        return self.scale(x + Pair(x.hi.swapaxes(0, 1), x.lo.swapaxes(0, 1)), -1)

    def running_sum(self, x: Pair) -> Pair:
        step = 1
        while step < x.hi.shape[-1]:
            x[..., step:] = x[..., step:] + x[..., :-step]
            step *= 2
        return x

    def join(self, parts: Sequence[Pair], axis: int) -> Pair:
        return Pair(np.concatenate([x.hi for x in parts], axis), np.concatenate([x.lo for x in parts], axis))

    def for_products(self, x: Pair) -> Pair:
        return x

    def take(self, x: Pair, index: NDArray[np.intp]) -> Pair:
        return Pair(x.hi.take(index, axis=-1), x.lo.take(index, axis=-1))
