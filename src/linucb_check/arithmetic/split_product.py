"""A matrix product with about 20 more bits than a float's, from three ordinary products; or 40 more, from nine.

Each row is split into a head so short that the product of the heads is exact, and a small tail. This is the error-free
splitting of Ozaki, Ogita, Oishi and Rump. proofs/rounding.md derives its error under (S).
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from linucb_check.arithmetic.floats import SAFETY, FloatArray, Floats, gamma
from linucb_check.arithmetic.pairs import Pair, Pairs, two_sum

Multiply = Callable[[FloatArray, FloatArray], FloatArray]


def _head_bits(terms: int) -> int:
    return (53 - (terms - 1).bit_length()) // 2


def split_error(terms: int, splits: int = 1) -> float:
    """Return c such that an entry with that many terms is off by at most c times the lengths of its two rows."""
    tails = 2 * SAFETY * terms**0.5 * 2.0 ** -_head_bits(terms)
    return gamma(terms + 4, Floats.unit) * tails**splits + gamma(4, Pairs.unit)


def _split(rows: Pair | FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the rows in floats, their heads and their tails."""
    rough = rows.hi if isinstance(rows, Pair) else rows
    largest = np.maximum(rough.max(axis=-1, keepdims=True), -rough.min(axis=-1, keepdims=True))
    shift = np.ldexp(1.5, np.frexp(largest)[1] + (52 - _head_bits(rough.shape[-1])))
    head = rough + shift
    head -= shift
    return rough, head, rough - head


def _tails(rows: Pair | FloatArray, tail: FloatArray, exactly: bool) -> Any:
    """Return all that the heads leave of the rows: exactly, or rounded to floats."""
    if not isinstance(rows, Pair):
        return tail
    return Pair(*two_sum(tail, rows.lo)) if exactly else np.add(tail, rows.lo, out=tail)


def _times_transpose(left: FloatArray, right: FloatArray) -> FloatArray:
    return left @ right.mT


def split_product(
    left: Pair | FloatArray, right: Pair | FloatArray, splits: int = 1, times: Multiply = _times_transpose
) -> Pair:
    """Return left·rightᵀ, for stacks of matrices. `times` may be a quicker way to such a product of floats."""
    rough, head, tail = _split(right)
    tail = _tails(right, tail, splits > 1)
    if left is right and splits == 1:  # the two products with a tail are then each other's transposes
        half = times(head + tail / 2, tail)
        return Pair(*two_sum(times(head, head), half + half.mT))
    _, left_head, left_tail = _split(left)
    left_tail, of_heads = _tails(left, left_tail, splits > 1), times(left_head, head)
    if splits == 1:
        return Pair(*two_sum(of_heads, times(left_head, tail) + times(left_tail, rough)))
    rest = split_product(left_head, tail, splits - 1, times) + split_product(left_tail, right, splits - 1, times)
    return rest + Pairs().lift(of_heads)
