"""The cheapest rung: enclose a whole block through the bordered elimination of each lane's updates."""

from collections.abc import Callable, Iterator

import numpy as np

from linucb_check.arithmetic.bordered import Stretches, gamma
from linucb_check.arithmetic.floats import SMALLEST, FloatArray, Floats, in_range, nearest_floats
from linucb_check.arithmetic.interval import Interval
from linucb_check.enclose.enclosures import Enclosures, StateValue, freshnesses, state_names
from linucb_check.enclose.identities import Eliminated, Near
from linucb_check.model.anchor import is_tame
from linucb_check.model.block import Block, Freshness
from linucb_check.trace.batch import Flags, Indices

LEAST_FEATURES = 14  # below this, a fresh elimination in each round is as quick
_LENGTHS = (40, 256)  # of a stretch, which is about half of d
_CELLS = 1 << 17  # of the matrices that are factorised together
_ACTIONS = 1024  # scored together


def suits(block: Block) -> bool:
    """It only adds to V, and forms no matrix of a state."""
    adds_only = not block.is_long and not (block.leading.factors("weights") < 0).any()
    return block.d >= LEAST_FEATURES and adds_only and not block.batch.logged.keys() & {"V", "W"}


class _Queries:
    """The offers of each lane in each round, in the order of their states."""

    def __init__(self, block: Block, freshness: Freshness) -> None:
        self.states = block.states_before(freshness, slice(None))
        self.found = np.empty((3, block.lanes, block.size, block.lane_width))
        self._actions = block.by_lane(np.broadcast_to(block.offers.floats, block.batch.actions.shape))
        self._step = max(1, _ACTIONS // block.lane_width)
        # A stale state has a lane of its own, after the others. It serves the first rounds.
        self._stale = (self.states[0] >= block.starts[block.lanes]).sum()

    def answer(self, stretches: Stretches, index: int, lane: int, states: range) -> None:
        arm = lane % len(self.states)
        rounds = slice(self._stale, None) if arm == lane else slice(0, self._stale)
        first, stop = rounds.start + np.searchsorted(self.states[arm, rounds], [states.start, states.stop])
        for start in range(first, stop, self._step):
            part = slice(start, min(start + self._step, stop))
            positions = self.states[arm, part] - states.start
            self.found[:, arm, part] = stretches.forms(index, positions, self._actions[part, arm])


class InStretches:
    """For all rounds of a block, as `InBatch` is for some."""

    def __init__(self, block: Block) -> None:
        self._block, self._made, count = block, block.made_by(np.arange(block.size)), len(block.rows)
        longest = int(np.diff(block.starts).max())
        self._length = -(-longest // max(1, round(longest / np.clip(block.d // 2, *_LENGTHS))))
        self._queries = {freshness: _Queries(block, freshness) for freshness in freshnesses(block)}
        self._states: dict[StateValue, Interval] = {
            name: Interval.unknown((block.d, count) if name in ("b", "theta") else (count,))
            for name in state_names(block)
        }
        self._certified = np.zeros(count, bool)
        self._zeta, self._inverse_error, self._det_error = np.zeros((3, count))
        # Of the update that leads on from each state: its pivot, û, and the error of that.
        self._pivots, self._u, self._u_error = np.zeros((3, count))
        for lanes, firsts, grams, eta, rows in self._chunks():
            self._measure(Stretches(grams[0], grams[1], eta, rows), lanes, firsts, grams[1])
        self._certified &= self._in_range()

    def _chunks(self) -> Iterator[tuple[Indices, Indices, FloatArray, FloatArray, FloatArray]]:
        """Stretches: their lanes, first states, Gram matrices before and after, η, and rows √w·[A, X]."""
        block, length, changes = self._block, self._length, self._block.leading.in_floats()
        scaled = changes.rows if changes.weights is None else changes.rows * np.sqrt(changes.weights)[:, None]
        every = np.concatenate([np.arange(*ends, length) for ends in zip(block.starts, block.starts[1:], strict=False)])
        step, gram = max(1, _CELLS // max(block.d, length) ** 2), np.zeros(())
        for firsts in np.split(every, range(step, len(every), step)):
            lanes, following = block.lane_of_state[firsts], firsts[:, None] + 1 + np.arange(length)
            # Row 0 is an anchor's, and so is zero.
            rows = scaled[following * (following < block.starts[lanes + 1, None])]
            grams, added = np.empty((2, len(firsts), block.d + 1, block.d + 1)), rows.mT @ rows
            for i, (lane, first) in enumerate(zip(lanes.tolist(), firsts.tolist(), strict=True)):
                grams[0, i] = block.anchors[lane].lifted(Floats()) if first == block.starts[lane] else gram
                gram = np.add(grams[0, i], added[i], out=grams[1, i])
            earlier = (firsts - block.starts[lanes]) // length
            roundings = np.array([block.anchors[lane].float_roundings for lane in lanes.tolist()])
            yield lanes, firsts, grams, gamma(1) * (roundings + earlier + (length + 8) * (earlier > 0)), rows

    def _measure(self, stretches: Stretches, lanes: Indices, firsts: Indices, last: FloatArray) -> None:
        block, length = self._block, self._length
        stops = np.minimum(firsts + length, block.starts[lanes + 1])
        states = slice(firsts[0], stops[-1])
        own, positions = np.nonzero(np.arange(length) < (stops - firsts)[:, None])
        self._states["log_ratio"][states] = stretches.log_dets(Interval.lift(block.settings.lam_or_one))[own, positions]
        if block.theta_star is not None:
            distances = stretches.squared_distances(nearest_floats(block.theta_star)[lanes])
            self._states["squared_error"][states] = distances[own, positions]
        vectors: dict[StateValue, Callable[[], Interval]] = {"b": stretches.sums, "theta": stretches.thetas}
        for name in vectors.keys() & self._states:
            found = vectors[name]()[own, positions]
            self._states[name][:, states] = Interval(found.lo.T, found.hi.T)
        zeta, squares = stretches.estimates[1], last[:, -1, -1]
        is_covered = squares >= SMALLEST  # (U) unless it is exactly 0
        if not is_covered.all():
            is_covered |= ~block.is_rewarded[np.minimum(stops, block.starts[lanes + 1] - 1)]
        self._certified[states] = (stretches.certified & np.isfinite(zeta) & is_covered)[own]
        self._zeta[states], self._inverse_error[states] = zeta[own], stretches.inverse_error[own]
        self._det_error[states] = (stretches.det_error + stretches.last_mismatch(last))[own]
        self._pivots[states] = stretches.pivots[own, positions]
        for index, (lane, first, stop) in enumerate(zip(lanes.tolist(), firsts.tolist(), stops.tolist(), strict=True)):
            for queries in self._queries.values():
                queries.answer(stretches, index, lane, range(first, stop))
            if not block.is_plain:
                following = nearest_floats(block.rows.take(range(first + 1, stop + 1), axis=0, mode="wrap"))
                _, u, error = stretches.forms(index, np.arange(stop - first), following[:, None, :-1])
                self._u[first:stop], self._u_error[first:stop] = u[:, 0], error[:, 0]

    def _in_range(self) -> Flags:
        """(U)"""
        block, covered = self._block, np.ones(len(self._block.rows), bool)
        if block.theta_star is not None:
            covered &= in_range(block.theta_star).all()
        if not block.is_plain:
            covered &= in_range(block.rows[:, :-1]) & is_tame(block.leading, block.settings)
        return covered

    @property
    def certified_rounds(self) -> Flags:
        return self._block.rounds_within(self._certified, np.arange(self._block.size)) & self._block.offers.covered

    def _gains(self) -> Near[FloatArray]:
        """Of each state that was made."""
        block, made = self._block, self._made
        if block.is_plain:
            played = block.lane, np.arange(block.size), block.batch.chosen % block.lane_width
            _, u, error = (values[played] for values in self._queries["fresh"].found)
        else:
            u, error = self._u[made.earlier] * made.is_update, self._u_error[made.earlier]
        weights = nearest_floats(block.leading.factors("weights")[made.states])
        return Near(u * weights, np.where(u == 0, 0, abs(error / u)) + gamma(3), Floats())

    def narrow(self, enclosures: Enclosures) -> None:
        block, certified = self._block, self.certified_rounds
        enclosures.take_states(block, np.arange(len(block.rows)), self._states, self._certified)
        if not block.is_plain:
            enclosures.take_gains(self._made, self._gains(), certified)
        for freshness, queries in self._queries.items():
            estimate, u, error = queries.found.transpose(0, 1, 3, 2).reshape(3, -1, block.size).copy()
            # The errors leave room for these few roundings.
            widths = Interval(np.sqrt(u - error), np.sqrt(u + error), nonnegative=True)
            error = np.multiply(widths.hi, self._zeta[queries.states], out=error)
            scores = Interval(estimate - error, estimate + error), widths
            enclosures.take_scores(freshness, np.arange(block.size), scores, certified)

    def eliminated(self) -> Eliminated:
        """Each determinant is divided by the earlier one, as the pivots give it."""
        made, floats = self._made, Floats()
        pivots, ones = np.where(made.is_update, self._pivots[made.earlier], 1), np.ones(len(made.states))
        error = np.maximum(self._det_error[made.states], self._det_error[made.earlier]) + gamma(1)
        return Eliminated(
            missing_pivots=np.where(pivots > 0, 0.0, 1.0),
            inverse_residual=self._inverse_error[made.states],
            pivot_product=Near(pivots, 0 * ones, floats),
            det=Near(pivots, error, floats),
            det_before=Near(ones, error, floats),
            gain=self._gains(),
            mismatch=Near.mismatch,
        )
