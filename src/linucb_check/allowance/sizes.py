"""How large each state's sums would be if nothing in them cancelled. Tolerances are shares of these sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from linucb_check.allowance.carrying import in_turn
from linucb_check.allowance.rule import coefficient_size, known, printing_errors
from linucb_check.arithmetic.floats import FloatArray, nearest_floats
from linucb_check.model.block import Block
from linucb_check.model.changes import Changes, joined
from linucb_check.trace.batch import Indices

Terms = Callable[[FloatArray], FloatArray]  # from the magnitudes of rows [A, X] to a row of terms for each


@dataclass(frozen=True)
class Window:
    """The updates in the window of each state of a block: state s holds `updates[first[s] : stop[s]]`."""

    updates: Changes
    first: Indices
    stop: Indices

    def sums(self, terms: FloatArray) -> FloatArray:
        """Sum a row of terms for each update over each state's window, without a subtraction that could cancel."""
        total, place, count = np.zeros((len(self.first), terms.shape[1])), self.first.copy(), self.stop - self.first
        for length in (1 << bit for bit in range(int(count.max()).bit_length())):
            taking = np.flatnonzero(count & length)
            total[taking] += terms[place[taking]]
            place[taking] += length
            terms = terms[:-length] + terms[length:]
        return total


def _window(block: Block, held: list[Changes] | None) -> tuple[Window, list[Changes]]:
    """A model's updates leave in the order in which they arrived."""
    changes, parts = block.leading.in_floats(), list[Changes]()
    weights, offset, (first, stop) = changes.factors("weights"), 0, np.empty((2, len(changes)), np.intp)
    for lane, own in enumerate(map(slice, block.starts[:-1], block.starts[1:])):
        before = changes[:0] if held is None else held[lane]
        parts += [before, changes[own][weights[own] > 0]]
        first[own] = offset + np.cumsum(weights[own] < 0)
        stop[own] = offset + len(before) + np.cumsum(weights[own] > 0)
        offset = stop[own.stop - 1]
    window = Window(joined(parts), first, stop)
    return window, [window.updates[first[state] : stop[state]] for state in block.next_states]


def _magnitudes(block: Block, changes: Changes) -> FloatArray:
    """Return rows [A, X] for use without their signs. A number that print left with under two digits gets two."""
    rows, digits = nearest_floats(changes.rows), block.settings.printed_digits
    if digits is None:
        return rows
    return abs(rows) + 100 * np.hstack([printing_errors(part, digits) for part in np.split(rows, [-1], axis=1)])


def _weighted(block: Block, changes: Changes, terms: Terms) -> FloatArray:
    found = terms(_magnitudes(block, changes))
    return found if changes.weights is None else found * nearest_floats(changes.weights).clip(0)[:, None]


def _summed(terms: Terms, block: Block, before: Any) -> tuple[FloatArray, FloatArray]:
    sums = block.lane_sums(_weighted(block, block.leading, terms), 0 if before is None else before)
    return sums, sums[block.next_states]


def _of_rewards(rows: FloatArray) -> FloatArray:
    """Return X², 1 and ‖A‖²."""
    return np.array([rows[:, -1] ** 2, np.ones(len(rows)), np.einsum("nd,nd->n", rows[:, :-1], rows[:, :-1])]).T


def _of_features(rows: FloatArray) -> FloatArray:
    """Return each A_i², then each |X||A_i|."""
    return np.hstack([rows[:, :-1] ** 2, abs(rows[:, :-1] * rows[:, -1:])])


def _of_logarithms(rows: FloatArray) -> FloatArray:
    """Return log|X| and 1, or zeros for a reward of 0."""
    return np.column_stack([known(np.log(abs(rows[:, -1]))), rows[:, -1] != 0])


_SUMMED: dict[Terms, Any] = {terms: partial(_summed, terms) for terms in (_of_rewards, _of_features, _of_logarithms)}


def _discounted(block: Block, before: Any) -> tuple[FloatArray, FloatArray]:
    keeps = np.log(nearest_floats(block.leading.factors("keeps")).clip(1e-300))
    log_kept = block.lane_sums(keeps, 0 if before is None else before, fading=False)
    return log_kept, log_kept[block.next_states]


def _first_sums(block: Block, before: Any) -> tuple[FloatArray, FloatArray]:
    if before is None:
        lam = float(nearest_floats(np.array(block.settings.lam or 0)))
        grams = (anchor.floats for anchor in block.anchors)
        before = np.array([np.r_[(g.diagonal()[:-1] - lam), abs(g[-1, :-1]), g[-1, -1]] for g in grams])
    return before, before


class Sizes:
    """Each result is computed when it is first read, and has the state on its last axis."""

    def __init__(self, block: Block, *, with_departed: bool = False) -> None:
        """Under `with_departed`, an update still counts after it has left the window."""
        self._block, self._is_windowed = block, block.settings.window is not None and not with_departed
        self._has_first = block.settings.initial_V is not None or block.settings.initial_b is not None

    @cached_property
    def _with_departed(self) -> "Sizes":
        return Sizes(self._block, with_departed=True)

    @property
    def ever(self) -> "Sizes":
        """The sizes of all that was ever added. Code that subtracts what leaves a window keeps the rounding of that."""
        return self._with_departed if self._is_windowed else self

    @cached_property
    def lam(self) -> float:
        return float(nearest_floats(np.array(self._block.settings.lam or 0)))

    @cached_property
    def window(self) -> Window:
        return in_turn(self._block, _window)

    @cached_property
    def log_kept(self) -> FloatArray:
        """The logarithm of the product of all discounts so far."""
        return in_turn(self._block, _discounted) if self._block.is_long else np.zeros(len(self._block.rows))

    def _sums(self, terms: Terms) -> FloatArray:
        """Return (states, terms): the weighted sums over each state's updates."""
        if self._is_windowed:
            return self.window.sums(_weighted(self._block, self.window.updates, terms))
        return in_turn(self._block, _SUMMED[terms])

    @cached_property
    def _first(self) -> FloatArray:
        """(lanes, 2d + 1): what the first state has in the place of ΣA_i², of Σ|X||A_i| and of ΣX²."""
        return in_turn(self._block, _first_sums)

    def _with_first(self, sums: FloatArray, of_first: Callable[[FloatArray], FloatArray]) -> FloatArray:
        if not self._has_first:
            return sums
        lanes = self._block.lane_of_state % self._block.lanes
        return sums + of_first(self._first)[lanes].T * np.exp(self.log_kept)

    @cached_property
    def _rewards(self) -> FloatArray:
        return self._sums(_of_rewards).T

    @cached_property
    def _features(self) -> FloatArray:
        return self._with_first(self._sums(_of_features).T, lambda first: first[:, :-1])

    @cached_property
    def mass(self) -> FloatArray:
        """(d, states): Σw|X||A_i|."""
        return known(self._features[self._block.d :])

    @cached_property
    def reward_norm(self) -> FloatArray:
        """√(ΣwX²), to which a first state adds its bᵀV⁻¹b."""
        return known(np.sqrt(self._with_first(self._rewards[0], lambda first: first[:, -1])))

    @cached_property
    def total_weight(self) -> FloatArray:
        """Σw, or 1 where there is no update."""
        return np.where(self._rewards[1] > 0, self._rewards[1], 1)

    @cached_property
    def typical_reward(self) -> FloatArray:
        """The root mean square of the updates' rewards. A first state does not say how many led to it."""
        return known(np.sqrt(self._rewards[0] / self.total_weight))

    def _ridge(self, states: Any) -> FloatArray | float:
        return self.lam * np.exp(self.log_kept[states]) if self._block.settings.discount_lam else self.lam

    def _squares(self, states: Any) -> FloatArray:
        return self._features[: self._block.d, states].clip(0)

    def V_diagonal(self, states: Any) -> FloatArray:
        return self._features[: self._block.d, states] + self._ridge(states)

    def of_first_state(self, name: str) -> FloatArray:
        """Return (lanes, d): the diagonal of the first `V`, or the magnitudes of its `b`."""
        d = self._block.d
        return self._first[:, :d] + self.lam if name == "V" else self._first[:, d:-1]

    def theta_size(self, states: Indices) -> FloatArray:
        return coefficient_size(self.V_diagonal(states), self._squares(states), self.reward_norm[states])

    def shared_theta_size(self, states: Indices) -> FloatArray:
        """Return (d, states): the size of θ̂_i, were feature i as large beside its V_ii as the largest feature is."""
        diagonal = self.V_diagonal(states)
        filled = known(self._squares(states) / diagonal).max(axis=0) if self._block.settings.initial_V is None else 1
        return known(self.reward_norm[states] * np.sqrt(filled / diagonal))

    @cached_property
    def ordinary_reward(self) -> FloatArray:
        """The geometric mean of the nonzero rewards so far, which an outlier hardly moves."""
        logarithms, count = self.ever._sums(_of_logarithms).T
        return known(np.exp(logarithms / count))

    def ordinary_update(self, states: Indices) -> FloatArray:
        """Return (d, states): the size of an ordinary |X||A_i|, for an entry of which the window holds nothing."""
        return known(
            self.ordinary_reward[states] * np.sqrt(self.ever._squares(states) / self.ever.total_weight[states])
        )

    @cached_property
    def conditioning(self) -> FloatArray:
        """Roughly ‖V‖/λ after each round, of the worst lane. Without λ, the least first V_ii stands in."""
        block, d = self._block, self._block.d
        trace = self._with_first(self._rewards[2], lambda first: first[:, :d].sum(axis=1))
        least = self._ridge(slice(None)) if self.lam else self._with_first(0 * trace, lambda x: x[:, :d].min(axis=1))
        return (1 + trace / least)[block.states_after(slice(None))].max(axis=0)
