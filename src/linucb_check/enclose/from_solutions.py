"""Enclose a block's true values by plain interval arithmetic on its exact solutions.

It takes nothing from the rounded eliminations or their certificate, so that it can stand beside them.
"""

from fractions import Fraction

import numpy as np

from linucb_check.arithmetic.floats import nearest_floats
from linucb_check.arithmetic.interval import Interval
from linucb_check.arithmetic.remainders import around_rounded
from linucb_check.enclose.enclosures import Enclosures, StateValue, freshnesses, state_names
from linucb_check.enclose.solutions import Solutions
from linucb_check.model.block import Block, Freshness
from linucb_check.model.offers import is_short
from linucb_check.trace.batch import Flags, Indices, Numbers
from linucb_check.trace.kind import Kind

_CELLS = 1 << 15
_NARROW = 1e-7  # a round with an enclosure that is wider than this, for its size, is left to balls


def _lift(numbers: Numbers) -> Interval:
    if numbers.dtype != object:
        return Interval.lift(nearest_floats(numbers))
    return around_rounded(nearest_floats(numbers), numbers != 0)


def _transposed(x: Interval) -> Interval:
    """With the last axis first."""
    lo, hi = (np.ascontiguousarray(np.moveaxis(end, -1, 0)) for end in (x.lo, x.hi))
    return Interval(lo, hi)


def _product(left: Interval, right: Interval) -> Interval:
    """Of stacks of matrices. A sum of products that are each exactly 0 is exactly 0."""
    first, second = ((x.lo != 0) | (x.hi != 0) for x in (left, right))
    if first.all() and second.all():
        return left @ right
    return (left @ right).where(first.astype(float) @ second.astype(float) > 0, 0)


def _dots(left: Interval, right: Interval) -> Interval:
    return _product(left[..., None, :], right[..., None])[..., 0, 0]


def _forms(matrices: Interval, vectors: Interval) -> Interval:
    """aᵀMa, for positive definite matrices (n, d, d) and vectors (n, K, d)."""
    return _dots(_product(vectors, matrices), vectors).maximum(0)


def _is_narrow(x: Interval, beside: Interval | None = None) -> Flags:
    size = abs(x).lo if beside is None else abs(x).lo + beside.lo
    return np.isfinite(x.hi - x.lo) & (x.hi - x.lo <= _NARROW * size)


class FromSolutions:
    """Give it the solutions of all the states that the block uses. Inside, states and rounds are on the first axis."""

    def __init__(self, block: Block, enclosures: Enclosures) -> None:
        self._block, self._enclosures, self._names = block, enclosures, state_names(block)
        self._known = np.zeros(len(block.rows), bool)
        self._narrow_gains = np.ones(len(block.rows), bool)
        self._queried = {freshness: block.states_before(freshness, slice(None)) for freshness in freshnesses(block)}
        shape = (2, block.lanes, block.size, block.lane_width)
        self._scores = {freshness: Interval.unknown(shape) for freshness in self._queried}
        i, j = np.triu_indices(block.d)
        self._square = np.empty((block.d, block.d), np.intp)
        self._square[i, j] = self._square[j, i] = np.arange(len(i))

    def take(self, solutions: Solutions) -> None:
        block, known, states = self._block, solutions.known, solutions.states[solutions.known]
        if not len(states):
            return
        found: dict[StateValue, Interval] = {
            "V": solutions.V.bounds()[:, known][self._square],
            "b": solutions.b.bounds()[:, known],
            "W": solutions.W.bounds()[:, known][self._square],
            "theta": solutions.theta.bounds()[:, known],
            "log_ratio": self._log_ratios(solutions),
        }
        W, theta = _transposed(found["W"]), _transposed(found["theta"])
        if block.theta_star is not None:
            z = theta - _lift(block.theta_star)[block.lane_of_state[states]]
            found["squared_error"] = _forms(_transposed(found["V"]), z[:, None])[:, 0]
        self._known[states] = True
        for name in found.keys() & self._names:
            self._enclosures.narrow_states(name, states, found[name])
        if "gain" in self._names:
            self._take_gains(states, W)
        for freshness in self._queried:
            self._take_scores(freshness, states, W, theta)

    def _log_ratios(self, solutions: Solutions) -> Interval:
        block, over = self._block, self._block.first_determinant
        mantissa, exponent = solutions.det[0].columns(solutions.known).scaled()
        shift = over.numerator.bit_length() - over.denominator.bit_length()
        ratio = around_rounded(mantissa, mantissa != 0) * (Fraction(2) ** shift / over)
        # V = λI, and the ratio is 1 by definition
        untouched = (block.updates_held[solutions.states[solutions.known]] == 0) & Kind.declared(
            block.settings
        ).keeps_lam
        return ratio.log(exponent - shift).where(~untouched, 0)

    def _take_gains(self, states: Indices, W: Interval) -> None:
        """Of the changes that lead on from those states."""
        changes, following = self._block.leading, (states + 1) % len(self._block.rows)
        weights = _lift(changes.factors("weights")[following]).maximum(0)
        gains = _forms(W, _lift(changes.rows[following, None, :-1]))[:, 0] * weights
        self._enclosures.narrow_states("gain", np.sort(following), gains[following.argsort()])
        self._narrow_gains[following] = _is_narrow(gains)

    def _take_scores(self, freshness: Freshness, states: Indices, W: Interval, theta: Interval) -> None:
        block, queried, scores = self._block, self._queried[freshness], self._scores[freshness]
        lanes, rounds = np.nonzero(np.isin(queried, states))
        step = max(1, _CELLS // (block.d * (block.d + block.lane_width)))
        for first in range(0, len(rounds), step):
            lane, t = lanes[first : first + step], rounds[first : first + step]
            offers, own = _lift(block.by_lane(block.batch.actions)[t, lane]), np.searchsorted(states, queried[lane, t])
            scores[0, lane, t] = _product(offers, theta[own, :, None])[..., 0]
            scores[1, lane, t] = _forms(W[own], offers).sqrt()

    def finish(self) -> Flags:
        """Enclose what belongs to rounds, and say in which of them everything is narrow."""
        block, every = self._block, np.arange(self._block.size)
        narrow = block.rounds_within(self._known & self._narrow_gains, every)
        if not narrow.any():
            return narrow
        for name in self._names:
            if name in ("log_ratio", "squared_error"):  # the checks read their sums over the lanes
                narrow &= _is_narrow(self._enclosures.of_states(name, block.states_after(every)).total())
        for freshness, scores in self._scores.items():
            lo, hi = (end.swapaxes(2, 3).reshape(2, -1, block.size) for end in (scores.lo, scores.hi))
            estimate, width = Interval(lo[0], hi[0]), Interval(lo[1], hi[1]).maximum(0)
            self._enclosures.narrow_scores(freshness, every, estimate, width)
            narrow &= (_is_narrow(estimate, width) & _is_narrow(width)).all(axis=0)
        step = max(1, _CELLS // (block.d * block.lanes * block.lane_width))
        for rounds in np.split(every, range(step, block.size, step)):
            narrow[rounds] &= self._take_offers(rounds)
        return narrow

    def _take_offers(self, rounds: Indices) -> Flags:
        block, star, available = self._block, self._block.settings.theta_star, self._block.batch.available
        actions = block.batch.actions[rounds]
        offers = _lift(actions)

        def dots(others: Interval, are_short: bool) -> Interval:
            found = _dots(offers, others)
            if are_short and is_short(actions):  # their products are multiples of 2⁻¹⁶
                found = (found * 2**16).whole()
                return _transposed(Interval(found.lo / 2**16, found.hi / 2**16))
            return _transposed(found)

        squares = dots(offers, True).maximum(0)
        largest = (squares if available is None else squares.where(available[rounds].T, 0)).largest()
        self._enclosures.narrow_rounds("squared_norm", rounds, largest)
        if star is None:
            return _is_narrow(largest)
        means = dots(_lift(star), is_short(star))
        self._enclosures.narrow_rounds("mean", rounds, means)
        return _is_narrow(largest) & _is_narrow(means, abs(means).largest()).all(axis=0)
