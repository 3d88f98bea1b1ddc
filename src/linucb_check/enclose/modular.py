"""The exact elimination of many rounds at once, as images modulo enough primes to determine it.

proofs/rounding.md derives the number of primes.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from linucb_check.arithmetic.elimination import gauss_jordan, symmetric_pivots
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.arithmetic.gram import denominators, scaled
from linucb_check.arithmetic.residues import Residues, limbs_of, primes_for
from linucb_check.arithmetic.scalars import elementwise
from linucb_check.enclose.identities import Eliminated
from linucb_check.enclose.one_by_one import OneByOne
from linucb_check.errors import InputError
from linucb_check.model.block import Made
from linucb_check.model.changes import refill
from linucb_check.model.prefix_sums import Lifted, grams
from linucb_check.trace.batch import Flags, Numbers

_CELLS = 550_000
_MIN_BATCH = 16


class _Ratios:
    """Rationals, for primes that divide none of their denominators."""

    def __init__(self, numbers: Numbers) -> None:
        distinct, self._where = np.unique(numbers, return_inverse=True)
        ratios = np.array([x.as_integer_ratio() for x in distinct.tolist()], dtype=object).T
        self._limbs, self.denominators = limbs_of(ratios), ratios[1][self._where]

    def images(self, field: Residues) -> FloatArray:
        top, bottom = field.lift_limbs(self._limbs)
        return field.settle(top * field.reciprocal(bottom))[:, self._where]


class Images:
    """Iterate for the images of what some rounds made, a few primes at a time. Arrays are (primes, states).

    Each lane's features are scaled, column by column, to integers. That changes neither u nor any identity.
    """

    def __init__(self, exact: OneByOne, made: Made) -> None:
        block = self._block = exact.block
        self._made, self._states = made, np.union1d(made.earlier, made.states)
        d, changes, lanes = block.d, block.leading, block.lane_of_state[made.states]
        self._lanes, lam = np.unique(lanes), refill(block.settings) * (changes.keeps is not None)
        self._weights, self._keeps = _Ratios(changes.factors("weights")), _Ratios(changes.factors("keeps"))
        self._lam = _Ratios(np.array([lam], dtype=object))
        integers, squares = np.zeros((2, len(block.rows), d), dtype=object)
        anchors, divisors, bits = [], [], 0
        for lane in self._lanes.tolist():
            own = slice(block.starts[lane], made.states[lanes == lane].max() + 1)
            gram, divisor = exact.whole_anchor(lane)
            scale = elementwise(math.lcm, gram.scale, denominators(block.rows[own]))
            integers[own], squares[own] = scaled(block.rows[own, :-1], scale[:-1]), scale[:-1] ** 2
            anchors.append(gram.over(scale)[:-1, :-1])
            divisors.append(Fraction(1, divisor))
            # `common` makes every state's matrix whole, and no state's diagonal exceeds `tops`.
            common = math.lcm(*self._weights.denominators[own]) * math.prod(self._keeps.denominators[own])
            common *= divisor * lam.denominator
            added = (integers[own] ** 2).sum(axis=0) * math.ceil(abs(changes.factors("weights")[own]).max())
            tops = -(-anchors[-1].diagonal() // divisor) + math.ceil(lam) * squares[own.start] + added
            bits = max(bits, ((d * d + 2) * math.prod(tops)).bit_length() + d * (common - 1).bit_length())
        # Counted in bits, with a margin far above the rounding of the logarithms that are added up to it.
        self._bits_needed = bits + 1
        self._row_limbs, self._anchor_limbs = limbs_of(integers.T), limbs_of(np.stack(anchors, axis=-1))
        self._square_limbs = None if changes.keeps is None else limbs_of(squares.T)
        self._divisors = _Ratios(np.array(divisors, dtype=object))
        every = (self._weights, self._keeps, self._lam, self._divisors)
        self._inverted = math.lcm(*{denominator for ratios in every for denominator in ratios.denominators})
        self._bits, self._lost_bits = np.zeros((2, len(made.states)))

    @property
    def determined(self) -> Flags:
        """The states for which the primes so far, less any that divide a pivot, exceed the size bound."""
        return self._bits >= self._bits_needed

    def without_pivots(self) -> Eliminated:
        """Nothing but the missing pivots of the states that are not `determined`."""
        nothing = np.zeros(len(self._bits))
        return Eliminated((~self.determined).astype(float), nothing, nothing, nothing, nothing, nothing, np.subtract)

    def __iter__(self) -> Iterator[tuple[Eliminated, Flags]]:
        """Yield images, and which of them count: a prime that divides a pivot proves nothing in that round."""
        d = self._block.d
        batch = max(_MIN_BATCH, _CELLS // d**2)
        size = -(-len(self._states) // -(-len(self._states) // min(batch, 2048)))
        size = 16 * (-(-size // 16) | 1)
        primes = (prime for prime in primes_for(d) if self._inverted % prime)
        # The 4d minors that give the pivots are each within the bound, so primes worth more cannot all divide them.
        while (open_rounds := ~self.determined & (self._lost_bits <= 4 * d * self._bits_needed)).any():
            wanted = math.ceil((self._bits_needed - self._bits[open_rounds].min()) / 25)
            group = list(islice(primes, min(wanted, max(1, batch // size))))
            if not group:
                raise InputError("the exact numbers in this trace are too long for modular elimination")
            eliminated, usable = self._eliminate(Residues(group), size)
            yield eliminated, usable
            self._bits += np.log2(group) @ usable
            self._lost_bits += np.log2(group) @ ~usable

    def _lifted(self, field: Residues) -> Lifted[FloatArray]:
        rows = field.lift_limbs(self._row_limbs)
        weights = None if self._block.leading.weights is None else self._weights.images(field)
        if self._square_limbs is None:
            return Lifted(rows, weights)
        keeps = self._keeps.images(field)
        lost = field.settle((1 - keeps) * self._lam.images(field))
        return Lifted(rows, weights, keeps, field.settle(lost * field.lift_limbs(self._square_limbs)))

    def _eliminate(self, field: Residues, size: int) -> tuple[Eliminated, Flags]:
        block, diagonal = self._block, np.arange(self._block.d)
        lifted, made, anchors = self._lifted(field), self._made, field.lift_limbs(self._anchor_limbs)
        if block.is_long:
            anchors = field.settle(anchors * self._divisors.images(field))

        def anchor(lane: int) -> FloatArray:
            return anchors[..., np.searchsorted(self._lanes, lane), None]

        def product_of(factors: FloatArray) -> FloatArray:
            total = factors[0]
            for factor in factors[1:]:
                total = field.settle(total * factor)
            return total

        parts: dict[str, list[Any]] = defaultdict(list)
        for states, V in grams(field, block, lifted, anchor, self._states, size):
            elimination = gauss_jordan(V, field)
            residual = field.product(elimination.inverse, V)
            residual[diagonal, diagonal] -= 1
            a = lifted.rows.take(states + 1, axis=-1, mode="wrap")
            parts["residual"].append(field.nonzero(residual).any(axis=(0, 1)))
            parts["pivot_product"].append(product_of(elimination.pivots))
            parts["det"].append(product_of(symmetric_pivots(V, field)))
            parts["u"].append(field.settle((field.settle(field.apply(elimination.inverse, a)) * a).sum(axis=0)))
        residual, pivot_product, det, u = (np.concatenate(values, axis=-1) for values in parts.values())
        after, before = np.searchsorted(self._states, made.states), np.searchsorted(self._states, made.earlier)
        weights = 1 if lifted.weights is None else lifted.weights[:, made.states]
        usable = (pivot_product != 0) & (det != 0)
        eliminated = Eliminated(
            missing_pivots=(pivot_product[:, after] == 0).astype(float),
            inverse_residual=residual[:, after].astype(float),
            pivot_product=pivot_product[:, after],
            det=det[:, after],
            det_before=det[:, before],
            gain=field.settle(u[:, before] * weights * made.is_update),
            mismatch=lambda x, y: field.nonzero(x - y).astype(float),
        )
        return eliminated, usable[:, after] & usable[:, before]
