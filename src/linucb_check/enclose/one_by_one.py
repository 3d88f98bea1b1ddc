"""A block's true values one state at a time, as exact rationals or Arb balls, computed only when asked for."""

from collections.abc import Callable
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from flint import arb_mat

from linucb_check.arithmetic.balls import certifying_bits, precision, rational
from linucb_check.arithmetic.gram import Gram
from linucb_check.arithmetic.scalars import Objects, elementwise
from linucb_check.arithmetic.vector import Field, Vector
from linucb_check.enclose.enclosures import RoundValue, StateValue
from linucb_check.enclose.stepping import Lanes, entries, rational_matrix
from linucb_check.model.block import Block, Freshness
from linucb_check.trace.batch import Indices, Numbers
from linucb_check.trace.kind import Kind

_ROWS_IN_A_PRODUCT = 8  # only the diagonal of A·W·Aᵀ is wanted
_CACHED_ENTRIES = 100_000


class _State:
    """Read its attributes only at the field's precision."""

    def __init__(self, source: "OneByOne", state: int) -> None:
        self._source, self._state, self._field = source, state, source.field
        self._lane = int(source.block.lane_of_state[state])

    @cached_property
    def V(self) -> Any:
        return self._field.matrix(self._source.lanes.at(self._state, "V"))

    @cached_property
    def b(self) -> Any:
        return self._field.matrix(self._source.lanes.at(self._state, "b"))

    @cached_property
    def W(self) -> Any:
        # Arb gives NaN balls when it cannot tell, and every comparison with those is undecided.
        return self.V.inv() if self._field.exact else self.V.inv(nonstop=True)

    @cached_property
    def theta(self) -> Any:
        return self.W * self.b

    @cached_property
    def det(self) -> Any:
        return self.V.det()

    @cached_property
    def log_ratio(self) -> Any:
        return self._field.log(self.det / self._source.first_determinant)

    @cached_property
    def gain(self) -> Any:
        block, state = self._source.block, self._state
        weight = rational(block.leading.factors("weights")[state])
        if weight <= 0 or state == block.starts[self._lane]:
            return self._field.adopt(rational(0))
        a = self._field.matrix(rational_matrix(block.rows[state, :-1, None]))
        return (a.transpose() * (self._source.state(state - 1).W * a))[0, 0] * weight

    @cached_property
    def squared_error(self) -> Any:
        z = self.theta - self._source.star(self._lane)
        return (z.transpose() * (self.V * z))[0, 0]


class OneByOne:
    """A `TrueValues` of `Vector`s."""

    def __init__(self, block: Block, field: Field) -> None:
        self.block, self.field, self.exact = block, field, field.exact
        self.first_determinant = rational(block.first_determinant)
        keep = 2 * block.lanes + max(2, _CACHED_ENTRIES // block.d**2)
        self.state = lru_cache(keep)(lambda state: _State(self, state))
        self.lanes = Lanes(block, field)
        self.star = lru_cache(None)(self._star)
        self._scores = lru_cache(max(2, _CACHED_ENTRIES // block.batch.actions.shape[1] // 4))(self._round_scores)

    def whole_anchor(self, lane: int) -> tuple[Gram, int]:
        """In the exact field: a lane's first V and b, in a `Gram` over a divisor."""
        if (anchor := self.block.exact_anchors[lane]).is_exact:
            return anchor.gram, 1
        d, start = self.block.d, int(self.block.starts[lane])
        V, divisor = self.lanes.at(start, "V").numer_denom()
        b, reward_scale = (self.lanes.at(start, "b") * divisor).numer_denom()
        integers = np.zeros((d + 1, d + 1), dtype=object)
        integers[:-1, :-1] = elementwise(int, entries(V))
        integers[:-1, -1] = integers[-1, :-1] = elementwise(int, entries(b)[:, 0])
        return Gram(integers, np.array([1] * d + [int(reward_scale)], dtype=object)), int(divisor)

    def _star(self, lane: int) -> Any:
        assert self.block.theta_star is not None
        return self._matrix(self.block.theta_star[lane][:, None])

    def _matrix(self, numbers: Numbers) -> Any:
        if not self.exact and numbers.dtype != object:  # a ball holds a float exactly
            return arb_mat(numbers.tolist())
        return self.field.matrix(rational_matrix(numbers))

    def _columns(self, function: Callable[[int], Any], index: Indices) -> Vector:
        """`function` of each index, with the axes of `index` last."""
        distinct, where = np.unique(index, return_inverse=True)
        with precision(self.field.bits):
            values = np.array([function(i) for i in distinct.tolist()], dtype=object)
        return Vector(np.moveaxis(values, 0, -1)[..., where.reshape(index.shape)], self.field)

    def lift(self, value: Any) -> Vector:
        return self.field.lift(value)

    def adopt(self, reals: Objects) -> Vector:
        with precision(self.field.bits):
            return Vector(elementwise(self.field.adopt, reals), self.field)

    def of_states(self, name: StateValue, states: Indices) -> Vector:
        def value(state: int) -> Any:
            found = getattr(self.state(state), name)
            return entries(found) if name in ("V", "W") else found.entries() if name in ("b", "theta") else found

        return self._columns(value, states)

    def of_rounds(self, name: RoundValue, rounds: Indices) -> Vector:
        actions = self.block.batch.actions
        function = self._means if name == "mean" else self._squared_norms
        found = self._columns(function, rounds * (actions.strides[0] != 0))
        if name == "mean":
            return found
        available = self.block.batch.available
        return (found if available is None else found.where(available[rounds].T, 0)).largest()

    def scores(self, freshness: Freshness, rounds: Indices) -> tuple[Vector, Vector]:
        both = self._columns(lambda t: self._scores(freshness, t), rounds)
        return both[0], both[1]

    def _groups(self, t: int) -> list[tuple[int, Any]]:
        """The round's actions as small matrices, each with its lane."""
        lanes, firsts = (
            self.block.by_lane(self.block.batch.actions)[t],
            range(0, self.block.lane_width, _ROWS_IN_A_PRODUCT),
        )
        return [(lane, self._matrix(own[k : k + _ROWS_IN_A_PRODUCT])) for lane, own in enumerate(lanes) for k in firsts]

    def _means(self, t: int) -> list[Any]:
        return [mean for lane, A in self._groups(t) for mean in (A * self.star(lane)).entries()]

    def _squared_norms(self, t: int) -> list[Any]:
        return [square for _, A in self._groups(t) for square in _diagonal(A * A.transpose())]

    def _round_scores(self, freshness: Freshness, t: int) -> tuple[list[Any], list[Any]]:
        states, estimates = self.block.states_before(freshness, t).tolist(), []
        widths: list[Any] = []
        for lane, A in self._groups(t):
            state = self.state(states[lane])
            estimates += (A * state.theta).entries()
            widths += map(self.field.sqrt, _diagonal(A * state.W * A.transpose()))
        return estimates, widths


def _diagonal(matrix: Any) -> list[Any]:
    return [matrix[k, k] for k in range(matrix.nrows())]


def bits_for(block: Block, digits: int | None = None) -> int:
    """The precision that certifies those digits; or that keeps more than a float, however ill-conditioned the block."""
    if digits is not None:
        return certifying_bits(digits)
    settings, sizes = block.settings, [size for anchor in block.next_anchors for size in anchor.diagonal_bits()]
    least = min(*sizes, (settings.lam_or_one.numerator.bit_length() - settings.lam_or_one.denominator.bit_length()))
    # Where λ does not bound the eigenvalues from below, nothing cheap does.
    # The logarithm of 1 + u needs as many more bits as a short action's u lacks.
    largest = abs(block.rows[:, :-1]).max(axis=1)
    shortest = Fraction(min(largest[largest != 0], default=1))
    short = max(0, max(sizes) + 2 * (shortest.denominator.bit_length() - shortest.numerator.bit_length()))
    unbounded = 0 if Kind.declared(settings).keeps_lam else 256
    return 192 + 4 * block.d + 3 * (max(sizes) - least + block.d.bit_length()) + unbounded + 2 * short
