"""A Gram matrix in float pairs after some changes of its lane."""

from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from linucb_check.arithmetic.elimination import A, Batched
from linucb_check.arithmetic.fading import faded_sums
from linucb_check.arithmetic.floats import nearest_floats
from linucb_check.arithmetic.pairs import Pair, Pairs
from linucb_check.arithmetic.split_product import split_error, split_product
from linucb_check.model.changes import Changes, refill
from linucb_check.trace.batch import Indices, Numbers
from linucb_check.trace.settings import Settings

_CELLS = 1 << 15  # products that stay in the cache
_ROWS_IN_A_SUM = 512


def gram_error(splits: int, rows: int = _ROWS_IN_A_SUM) -> float:
    """(G) Return the η of the terms that `applied` adds by splitting, that many at a time."""
    return 2 * split_error(min(rows, _ROWS_IN_A_SUM), splits)


@lru_cache(maxsize=4)
def triangle(width: int) -> tuple[Indices, Indices, Indices]:
    """Return the rows and columns of an upper triangle's entries, and each entry's place among them, as a square."""
    (i, j), square = np.triu_indices(width), np.empty((width, width), np.intp)
    square[i, j] = square[j, i] = np.arange(len(i))
    return i, j, square


def is_tame(changes: Changes, settings: Settings, before: Any = 0) -> bool:
    """(U) Whether an underflow stays negligible, whatever weights and keeps multiply it."""
    largest = max(abs(nearest_floats(x)).max(initial=0) for x in (changes.rows, changes.factors("weights")))
    return bool(largest <= 2.0**100 and np.max(abs(before)) <= 2.0**360 and refill(settings) <= 2**360)


def complements(arithmetic: Batched[A], keeps: Numbers) -> A:
    """1 − keep, rounded once."""
    if keeps.dtype == object:
        return arithmetic.lift(np.array([1 - Fraction(keep) for keep in keeps], dtype=object))
    return arithmetic.lift(np.ones(1)) - arithmetic.lift(keeps)


@lru_cache(maxsize=4)  # lanes that fade together ask the same
def _remainders(keeps: tuple[Any, ...]) -> tuple[Pair, Pair]:
    """Entry m is the product of the last m keeps. Also 1 less the product of all, found without cancelling."""
    pairs, count = Pairs(), len(keeps) + 1
    padded = np.array([1.0, *keeps], dtype=float if all(type(keep) is float for keep in keeps) else object)
    products = faded_sums(pairs.lift(np.eye(1, count)[0]), pairs.lift(np.roll(padded[::-1], 1)), count)
    return products, faded_sums(complements(pairs, padded), pairs.lift(padded), count)[-1:]


def applied(before: Pair, changes: Changes, lam: Fraction, splits: int) -> Pair:
    """Return the matrix after the changes. With no `splits`, products are in pairs too, which is far slower."""
    pairs, keeps, total = Pairs(), changes.factors("keeps"), before
    updates, weights = changes, None if changes.weights is None else pairs.lift(changes.weights)
    if (fades := keeps != 1).any():
        remains, lost = _remainders(tuple(keeps[fades].tolist()))
        total, features, updates = before * remains[-1:], np.arange(len(before) - 1), changes[~fades]
        total[features, features] += lost * pairs.lift(np.array([lam], dtype=object))
        weights = pairs.lift(updates.factors("weights")) * remains[(fades.sum() - fades.cumsum())[~fades]]
    for first in range(0, len(updates), _ROWS_IN_A_SUM):
        part = slice(first, first + _ROWS_IN_A_SUM)
        rows = pairs.lift(updates.rows[part].T)
        left, right = (rows, rows) if weights is None else _balanced(rows, weights[part])
        total = total + (split_product(left, right, splits) if splits else _symmetric_product(left, right))
    return total


def _balanced(rows: Pair, weights: Pair) -> tuple[Pair, Pair]:
    """Return factors of Σ w·z·zᵀ that are each within √2 of √|w|·z, since (S) needs their lengths to be alike."""
    pairs, halves = Pairs(), np.frexp(weights.hi)[1] // 2
    return rows * pairs.scale(weights, -halves), pairs.scale(rows, np.where(weights.hi == 0, -2000, halves))


def _symmetric_product(left: Pair, right: Pair) -> Pair:
    pairs, (i, j, square), step = Pairs(), triangle(len(left)), max(1, _CELLS // left.hi.shape[1])
    parts = (slice(first, first + step) for first in range(0, len(i), step))
    return pairs.join([pairs.dot(left[i[part]], right[j[part]]) for part in parts], 0)[square]
