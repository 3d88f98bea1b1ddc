"""The exact elimination of many rounds at once, as images modulo enough primes to determine it.

proofs/rounding.md derives the number of primes.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from linucb_check.arithmetic.elimination import gauss_jordan, symmetric_pivots
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.arithmetic.gram import scaled
from linucb_check.arithmetic.residues import Residues, limbs_of, primes_for
from linucb_check.enclose.identities import Eliminated
from linucb_check.errors import InputError
from linucb_check.model.block import Block
from linucb_check.model.prefix_sums import grams
from linucb_check.trace.batch import Flags, Indices

_CELLS = 550_000
_MIN_BATCH = 16


class Images:
    """Iterate for the images of some rounds, a few primes at a time. Arrays are (primes, rounds).

    Each lane's features are scaled, column by column, to integers. That changes neither u nor any identity.
    """

    def __init__(self, block: Block, rounds: Indices) -> None:
        self._block, self._after = block, block.after[rounds]
        self._states = np.union1d(self._after - 1, self._after)
        d, lam = block.d, block.settings.lam
        integers, anchors = np.zeros((len(block.rows) + 1, d), dtype=object), []
        self._lanes = np.unique(block.lane[rounds])
        bound = 0
        for lane in self._lanes:
            rows = block.lane_rows(lane, self._after[block.lane[rounds] == lane].max())
            end = block.anchors[lane].gram.plus(rows).with_ridge(lam, d)
            first = block.starts[lane] + 1
            integers[first : first + len(rows)] = scaled(rows[:, :-1], end.scale[:-1])
            anchors.append(block.anchors[lane].ridged.over(end.scale)[:-1, :-1])
            bound = max(bound, (d * d + 2) * math.prod(end.integers.diagonal()[:-1]))
        # Counted in bits, with a margin far above the rounding of the logarithms that are added up to it.
        self._bits_needed = bound.bit_length() + 1
        self._row_limbs, self._anchor_limbs = limbs_of(integers.T), limbs_of(np.stack(anchors, axis=-1))
        self._bits, self._lost_bits = np.zeros((2, len(rounds)))

    @property
    def determined(self) -> Flags:
        """The rounds for which the primes so far, less any that divide a pivot, exceed the size bound."""
        return self._bits >= self._bits_needed

    def without_pivots(self) -> Eliminated:
        """Nothing but the missing pivots of the rounds that are not `determined`."""
        nothing = np.zeros(len(self._after))
        return Eliminated((~self.determined).astype(float), nothing, nothing, nothing, nothing, nothing, np.subtract)

    def __iter__(self) -> Iterator[tuple[Eliminated, Flags]]:
        """Yield images, and which of them count: a prime that divides a pivot proves nothing in that round."""
        d = self._block.d
        batch = max(_MIN_BATCH, _CELLS // d**2)
        size = -(-len(self._states) // -(-len(self._states) // min(batch, 2048)))
        size = 16 * (-(-size // 16) | 1)
        primes = primes_for(d)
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

    def _eliminate(self, field: Residues, size: int) -> tuple[Eliminated, Flags]:
        block, diagonal = self._block, np.arange(self._block.d)
        rows, anchors = field.lift_limbs(self._row_limbs), field.lift_limbs(self._anchor_limbs)

        def anchor(lane: int) -> FloatArray:
            return anchors[..., np.searchsorted(self._lanes, lane), None]

        def product_of(factors: FloatArray) -> FloatArray:
            total = factors[0]
            for factor in factors[1:]:
                total = field.settle(total * factor)
            return total

        parts: dict[str, list[Any]] = defaultdict(list)
        for states, V in grams(field, block, rows, anchor, self._states, size):
            elimination = gauss_jordan(V, field)
            residual = field.product(elimination.inverse, V)
            residual[diagonal, diagonal] -= 1
            a = rows.take(states + 1, axis=-1)
            parts["residual"].append(field.nonzero(residual).any(axis=(0, 1)))
            parts["pivot_product"].append(product_of(elimination.pivots))
            parts["det"].append(product_of(symmetric_pivots(V, field)))
            parts["u"].append(field.settle((field.settle(field.apply(elimination.inverse, a)) * a).sum(axis=0)))
        residual, pivot_product, det, u = (np.concatenate(values, axis=-1) for values in parts.values())
        after, before = np.searchsorted(self._states, self._after), np.searchsorted(self._states, self._after - 1)
        usable = (pivot_product != 0) & (det != 0)
        eliminated = Eliminated(
            missing_pivots=(pivot_product[:, after] == 0).astype(float),
            inverse_residual=residual[:, after].astype(float),
            pivot_product=pivot_product[:, after],
            det=det[:, after],
            det_before=det[:, before],
            u=u[:, before],
            mismatch=lambda x, y: field.nonzero(x - y).astype(float),
        )
        return eliminated, usable[:, after] & usable[:, before]
