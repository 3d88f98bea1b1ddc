"""V and b of a block's states as FLINT matrices, by stepping along each lane.

They are exact, unless exact numbers would be long and balls are asked for.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from flint import fmpq, fmpq_mat

from linucb_check.arithmetic.balls import precision, rational
from linucb_check.arithmetic.gram import Gram
from linucb_check.arithmetic.scalars import Objects, elementwise
from linucb_check.arithmetic.vector import BallField, Field
from linucb_check.model.block import Block
from linucb_check.model.changes import Changes, refill
from linucb_check.trace.batch import Numbers

Part = Literal["V", "b"]
_COLUMNS = {"V": slice(-1), "b": slice(-1, None)}
_MANY_ROWS = 64


def rational_matrix(numbers: Numbers) -> fmpq_mat:
    rows, columns = numbers.nonzero()
    if 2 * len(rows) > numbers.size:
        return fmpq_mat(*numbers.shape, [rational(x) for x in numbers.ravel().tolist()])
    matrix = fmpq_mat(*numbers.shape)
    for i, j, x in zip(rows.tolist(), columns.tolist(), numbers[rows, columns].tolist(), strict=True):
        matrix[i, j] = rational(x)
    return matrix


def entries(matrix: Any) -> Objects:
    return np.fromiter(matrix.entries(), dtype=object).reshape(matrix.nrows(), matrix.ncols())


def _gram_columns(gram: Gram, columns: slice) -> fmpq_mat:
    ratios = elementwise(fmpq, gram.integers[:-1, columns], np.outer(gram.scale[:-1], gram.scale[columns]))
    return fmpq_mat(*ratios.shape, ratios.ravel().tolist())


@dataclass
class _Cursor:
    blocks: Iterator[Block]
    start: int = 0
    anchors: dict[tuple[int, Part], Any] | None = None  # of the block with that start


class Lanes:
    """It steps on from the last state asked for in a lane."""

    def __init__(self, block: Block, field: Field, anchors: dict[tuple[int, Part], Any] | None = None) -> None:
        self._block, self._anchors = block, anchors
        # Few precisions are used, since each has to go over the earlier blocks.
        self._field = BallField(1 << field.bits.bit_length()) if block.is_long and not field.exact else Field()
        self._first: dict[tuple[int, Part], Any] = {}
        self._last: dict[tuple[int, Part], tuple[int, Any]] = {}

    def at(self, state: int, part: Part) -> Any:
        block, key = self._block, (int(self._block.lane_of_state[state]), part)
        with precision(self._field.bits):
            if key not in self._first:
                self._first[key] = self._field.matrix(self._anchor(*key))
            if key not in self._last or self._last[key][0] > state:
                self._last[key] = (int(block.starts[key[0]]), self._first[key])
            position, total = self._last[key]
            changes = block.leading[position + 1 : state + 1]
            if changes.keeps is not None:
                for first in range(0, len(changes), _MANY_ROWS):
                    total = self._faded(total, changes[first : first + _MANY_ROWS], part)
            elif len(changes) > _MANY_ROWS:
                total = total + _gram_columns(Gram.of(changes.rows, changes.weights), _COLUMNS[part])
            elif len(changes):
                total = total + _outer_products(
                    changes, None if changes.weights is None else _rationals(changes.weights), part
                )
        self._last[key] = (state, total)
        return total

    def _faded(self, total: Any, changes: Changes, part: Part) -> Any:
        remains = np.cumprod(np.append(_rationals(changes.factors("keeps")), fmpq(1))[::-1])[::-1]
        total = total * remains[0] + _outer_products(
            changes, _rationals(changes.factors("weights")) * remains[1:], part
        )
        for i in range(self._block.d if part == "V" else 0):
            total[i, i] += (1 - remains[0]) * rational(refill(self._block.settings))
        return total

    def _anchor(self, lane: int, part: Part) -> Any:
        if (anchor := self._block.exact_anchors[lane]).is_exact:
            return _gram_columns(anchor.gram, _COLUMNS[part])
        if self._anchors is None:
            self._anchors = self._reread()
        return self._anchors[lane, part]

    def _reread(self) -> dict[tuple[int, Part], Any]:
        rereading, start, field = self._block.rereading, self._block.start, self._field
        cursor = rereading.cursors.get(key := None if field.exact else field.bits)
        if cursor is None or cursor.start > start:
            cursor = rereading.cursors[key] = _Cursor(rereading.blocks(exactly=True))
        while cursor.start < start:
            block = next(cursor.blocks)
            lanes = Lanes(block, field if field.exact else BallField(field.bits - 1), cursor.anchors)
            parts: tuple[Part, ...] = ("V", "b") if any(anchor.is_long for anchor in block.next_anchors) else ()
            cursor.anchors = {(k, p): lanes.at(s, p) for k, s in enumerate(block.next_states.tolist()) for p in parts}
            cursor.start += block.size
        return cursor.anchors or {}


def _rationals(numbers: Numbers) -> Objects:
    return elementwise(rational, numbers)


def _outer_products(changes: Changes, weights: Objects | None, part: Part) -> fmpq_mat:
    """Σ w·A·Aᵀ or Σ w·X·A."""
    A = rational_matrix(changes.rows[:, :-1])
    right = A if part == "V" else rational_matrix(changes.rows[:, -1:])
    return A.transpose() * (right if weights is None else fmpq_mat((entries(right) * weights[:, None]).tolist()))
