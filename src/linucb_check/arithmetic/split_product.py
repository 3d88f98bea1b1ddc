"""A matrix product with about 20 more bits than a float's, from three ordinary products.

Each row is split into a head so short that the product of the heads is exact, and a small tail. This is the error-free
splitting of Ozaki, Ogita, Oishi and Rump. proofs/rounding.md derives its error under (S).
"""

from collections.abc import Callable

import numpy as np

from linucb_check.arithmetic.floats import SAFETY, FloatArray, Floats, gamma
from linucb_check.arithmetic.pairs import Pair, two_sum

Multiply = Callable[[FloatArray, FloatArray], FloatArray]


def _head_bits(terms: int) -> int:
    return (53 - (terms - 1).bit_length()) // 2


def split_error(terms: int) -> float:
    """Return c such that an entry with that many terms is off by at most c times the lengths of its two rows."""
    return 2 * SAFETY * gamma(terms + 4, Floats.unit) * terms**0.5 * 2.0 ** -_head_bits(terms)


def _split(rows: Pair | FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the rows in floats, their heads and their tails."""
    rough = rows.hi if isinstance(rows, Pair) else rows
    largest = np.maximum(rough.max(axis=-1, keepdims=True), -rough.min(axis=-1, keepdims=True))
    shift = np.ldexp(1.5, np.frexp(largest)[1] + (52 - _head_bits(rough.shape[-1])))
    head = rough + shift
    head -= shift
    tail = rough - head
    if isinstance(rows, Pair):
        tail += rows.lo
    return rough, head, tail


def split_product(left: Pair | FloatArray, right: Pair | FloatArray, multiply: Multiply | None = None) -> Pair:
    """Return left·rightᵀ, for stacks of matrices. `multiply` may be a quicker way to such a product of floats."""
    times = multiply or (lambda x, y: x @ y.mT)
    rough, head, tail = _split(right)
    if left is right:  # the two products with a tail are then each other's transposes
        half = times(head + tail / 2, tail)
        return Pair(*two_sum(times(head, head), half + half.mT))
    _, left_head, left_tail = _split(left)
    rest = times(left_head, tail)
    rest += times(left_tail, rough)
    return Pair(*two_sum(times(left_head, head), rest))
