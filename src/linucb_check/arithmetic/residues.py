"""Integers modulo several word-size primes at once, held exactly in floats. The last two axes are prime and round.

A settled residue has magnitude at most p/2 + 2, and the primes are small enough that a few residues plus d, or
16, products of settled ones stays below 2⁵³ − p. So every operation is exact, in any order of summation.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.arithmetic.floats import GROUP, FloatArray, Floats, in_groups, sums_within

_LIMB_BITS = 16
_FEW = 1000
_INVERTED_SINGLY = 8  # at most, for each prime
_LIMBS_IN_A_SUM = 512  # 512 · 2¹⁶ · p stays below 2⁵³


def primes_for(d: int) -> Iterator[int]:
    """The primes that suit d×d matrices, largest first."""
    from flint import fmpz

    largest = 2 * math.isqrt(2**53 // (max(d, GROUP) + 1)) - 8
    return (n for n in range(largest | 1, 1 << 10, -2) if fmpz(n).is_prime())


def limbs_of(integers: NDArray[np.object_]) -> FloatArray:
    """Signed base-2¹⁶ digits on a new last axis, least significant first."""
    flat = integers.ravel().tolist()
    width = 2 * (max(map(int.bit_length, flat)) // _LIMB_BITS + 1)
    digits = np.frombuffer(b"".join([abs(x).to_bytes(width, "little") for x in flat]), "<u2")
    return digits.reshape(*integers.shape, -1) * np.where(integers < 0, -1.0, 1.0)[..., None]


@lru_cache(maxsize=4)
def _repeated(primes: tuple[int, ...], times: int) -> NDArray[np.int64]:
    return np.tile(primes, times)


class Residues:
    panel = 7

    def __init__(self, primes: Sequence[int]) -> None:
        self.primes = tuple(primes)
        self._modulus = np.array(primes, dtype=np.float64)[:, None]
        self._reciprocals: dict[bytes, FloatArray] = {}
        self._inverse = 1 / self._modulus
        self._floats = Floats()

    def lift_limbs(self, limbs: FloatArray) -> FloatArray:
        """(..., n, limbs) → (..., primes, n)."""
        count = limbs.shape[-1]
        weights = np.array([[pow(2, _LIMB_BITS * k, p) for k in range(count)] for p in self.primes], dtype=np.float64)
        parts = (slice(first, first + _LIMBS_IN_A_SUM) for first in range(0, count, _LIMBS_IN_A_SUM))
        return self.settle(sum(self.settle(weights[:, part] @ limbs[..., part].swapaxes(-1, -2)) for part in parts))

    def _nearest_multiple(self, x: FloatArray) -> FloatArray:
        multiple = x * self._inverse
        np.rint(multiple, out=multiple)
        multiple *= self._modulus
        return multiple

    def settle(self, x: Any) -> FloatArray:
        x -= self._nearest_multiple(x)
        return x

    def nonzero(self, x: FloatArray) -> NDArray[np.bool_]:
        return self._nearest_multiple(x) != x

    def reciprocal(self, x: FloatArray) -> FloatArray:
        """A zero gets 1; the caller sees the zero pivot. Two factorisations of a matrix ask for the same ones."""
        key = x.tobytes()
        if key not in self._reciprocals:
            self._reciprocals[key] = self._invert(x + (x == 0))
        return self._reciprocals[key]

    def _invert(self, x: FloatArray) -> FloatArray:
        """Montgomery's trick as a tree: invert the products of pairs, and multiply back."""
        n = x.shape[-1]
        if x.size <= _FEW or n <= _INVERTED_SINGLY:
            return self._invert_few(x)
        first, second = x[:, : n - n // 2], x[:, n // 2 :]  # they share the middle entry when n is odd
        both, inverses = self._invert(self.settle(first * second)), np.empty(x.shape)
        np.multiply(second, both, out=inverses[:, : n - n // 2])
        np.multiply(first, both, out=inverses[:, n // 2 :])
        return self.settle(inverses)

    def _invert_few(self, x: FloatArray) -> FloatArray:
        """The top of that tree, where the calls cost more than the entries. Flat integer arrays need the fewest."""
        count, n = x.shape
        depth = ((n - 1) // _INVERTED_SINGLY).bit_length()
        padded = np.ones((n + -n % (1 << depth), count), np.int64)
        padded[:n] = x.T
        level, modulus, halves = padded.ravel(), _repeated(self.primes, len(padded)), []
        for _ in range(depth):
            half = len(level) // 2
            halves.append((level[:half], level[half:]))
            level = np.fmod(level[:half] * level[half:], modulus[:half])
        level = np.array([pow(value, -1, p) for value, p in zip(level.tolist(), cycle(self.primes))])
        for first, second in reversed(halves):
            level = np.fmod(np.concatenate((second * level, first * level)), modulus[: 2 * len(level)])
        return self.settle(level.reshape(-1, count)[:n].T.astype(np.float64, order="C"))

    def pivot_offset(self, column: FloatArray) -> int:
        return 0

    def copy_for_products(self, matrix: FloatArray) -> FloatArray:
        return self._floats.copy_for_products(matrix)

    def product(self, left: FloatArray, right: FloatArray) -> FloatArray:
        if len(left) <= self.panel:  # too small to repay a change of layout for BLAS
            return np.einsum("ik...,kj...->ij...", left, right)
        return self._floats.product(left, right)

    def apply(self, matrix: FloatArray, vector: FloatArray) -> FloatArray:
        return self._floats.apply(matrix, vector)

    def running_sum(self, x: FloatArray) -> FloatArray:
        """Of unsettled products. Each sum holds one group of them and a residue."""
        groups = in_groups(x)
        totals = self.settle((groups.reshape(-1, GROUP) @ np.ones(GROUP)).reshape(groups.shape[:-1]))
        groups[..., 1:, 0] += self.settle(totals.cumsum(axis=-1))[..., :-1]
        return sums_within(groups).reshape(*x.shape[:-1], -1)[..., : x.shape[-1]]

    def join(self, parts: Sequence[FloatArray], axis: int) -> FloatArray:
        return np.concatenate(parts, axis)
