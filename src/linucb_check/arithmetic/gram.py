"""Exact sums of outer products, as integers over one denominator for each column."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.arithmetic.scalars import Objects, elementwise

_LIMB_BITS = 20
_ROWS_IN_A_SUM = 1 << (53 - 2 * _LIMB_BITS)  # so many products of two limbs add up exactly in a float
_MAX_LIMBS = 8
_FEW_ROWS = 8


def denominators(rows: NDArray[Any]) -> Objects:
    """For each column, the least positive integer that makes all its entries integers."""
    if rows.dtype != np.float64:
        return np.array([math.lcm(*(x.as_integer_ratio()[1] for x in column)) for column in rows.T], dtype=object)
    mantissa, exponent = np.frexp(np.ascontiguousarray(rows.T))
    whole = (mantissa * 2.0**53).astype(np.int64)
    lowest_bit = exponent + np.frexp(whole & -whole)[1] - 54
    return np.array([1 << -int(e) for e in (lowest_bit * (whole != 0)).min(axis=1, initial=0)], dtype=object)


def _shifts(powers_of_two: Objects) -> NDArray[np.int32]:
    return np.array([factor.bit_length() - 1 for factor in powers_of_two], dtype=np.int32)


def scaled(rows: NDArray[Any], scale: Objects) -> Objects:
    """rows × scale as Python integers; each column's scale is a multiple of its denominator."""
    if rows.dtype == np.float64 and all(factor.bit_count() == 1 for factor in scale):
        with np.errstate(over="ignore"):
            whole = np.ldexp(rows, _shifts(scale))
        if np.isfinite(whole).all():
            return elementwise(int, whole)

    def times(number: Any, factor: int) -> int:
        top, bottom = number.as_integer_ratio()
        return top * (factor // bottom)

    return elementwise(times, rows, scale)


def _products_by_limbs(rows: NDArray[np.float64], scale: Objects) -> Objects | None:
    """ZᵀZ for Z = rows × scale, by cutting Z into limbs whose float product is exact. None if Z is too wide."""
    columns = np.ascontiguousarray(rows.T)
    shifts = _shifts(scale)
    count = -(-int((np.frexp(abs(columns).max(axis=1))[1] + shifts).max(initial=1)) // _LIMB_BITS)
    if count > _MAX_LIMBS or len(rows) > _ROWS_IN_A_SUM:
        return None
    rest = np.ldexp(columns, (shifts - _LIMB_BITS * count)[:, None])
    limbs = np.empty((count, *columns.shape))
    for limb in limbs:
        rest *= 2.0**_LIMB_BITS
        rest -= np.trunc(rest, out=limb)
    flat, width = limbs.reshape(-1, len(rows)), len(columns)
    parts = (flat @ flat.T).astype(np.int64).reshape(count, width, count, width)
    total = np.zeros((width, width), dtype=object)
    for level in range(2 * count - 1):
        same_weight = sum(parts[i, :, level - i] for i in range(count) if 0 <= level - i < count)
        total = (total << _LIMB_BITS) + np.asarray(same_weight).astype(object)
    return total


@dataclass(frozen=True, eq=False)
class Gram:
    """Σ z zᵀ over `count` rows z: entry (i, j) is integers[i, j] / (scale[i]·scale[j])."""

    integers: Objects
    scale: Objects
    count: int

    @staticmethod
    def empty(width: int) -> "Gram":
        return Gram(np.zeros((width, width), dtype=object), np.ones(width, dtype=object), 0)

    @staticmethod
    def of(rows: NDArray[Any]) -> "Gram":
        scale = denominators(rows)
        by_limbs = rows.dtype == np.float64 and len(rows) > _FEW_ROWS
        integers = _products_by_limbs(rows, scale) if by_limbs else None
        if integers is None:
            whole = scaled(rows, scale)
            integers = whole.T @ whole
        return Gram(integers, scale, len(rows))

    def over(self, scale: Objects) -> Objects:
        """The integers for a scale that is a multiple of this one."""
        factor = scale // self.scale
        return self.integers if max(factor) == 1 else self.integers * np.outer(factor, factor)

    def plus(self, rows: NDArray[Any]) -> "Gram":
        if not len(rows):
            return self
        other = Gram.of(rows)
        scale = elementwise(math.lcm, self.scale, other.scale)
        return Gram(self.over(scale) + other.over(scale), scale, self.count + other.count)

    def with_ridge(self, lam: Fraction, d: int) -> "Gram":
        """λ added to the first d diagonal entries."""
        twos = (lam.denominator & -lam.denominator).bit_length() - 1
        scale = self.scale.copy()
        scale[:d] = elementwise(math.lcm, scale[:d], np.array(lam.denominator >> (twos // 2), dtype=object))
        integers = self.over(scale).copy()
        integers[range(d), range(d)] += scale[:d] ** 2 * lam.numerator // lam.denominator
        return Gram(integers, scale, self.count)

    def fractions(self) -> Objects:
        return elementwise(Fraction, self.integers, np.outer(self.scale, self.scale))
