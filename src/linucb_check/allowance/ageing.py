"""The wear of a sound learner's state along a block.

It costs O(d³), so it is worked out at a few *knots*, and each state takes that of the last knot before it. Knots are
added until V changes little between them, except where the wear is too small to reach the tolerance's floor.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from linucb_check.allowance.rule import EPSILON, FLOOR, coefficient_size, known, printing_errors
from linucb_check.allowance.wear import MARGIN, Wear, ageing, diagonal, radius_share, rough_inverse, score_errors
from linucb_check.arithmetic.floats import FloatArray, nearest_floats
from linucb_check.model.block import Block
from linucb_check.model.prefix_sums import rough_grams
from linucb_check.model.radius import surprise
from linucb_check.trace.batch import Indices

_QUARTERS = np.array([[0.25], [0.5], [0.75]])
_PRINT_MARGIN = 2  # the errors of print are worst cases already


@dataclass(frozen=True)
class _Past:
    """What each lane brings to a block."""

    aged: FloatArray
    summed: FloatArray  # some entries of V and b, as the learner's dtype adds them up
    drift: FloatArray  # their largest relative error so far
    peaks: FloatArray  # the largest `Wear.pull` and `Wear.logdet_error` so far
    mass: FloatArray  # Σ|X||A|
    blurred: FloatArray  # the sums of the squared printing errors of [A, X]


class Ageing:
    """Results have the round, or the state that was asked for, on their last axis."""

    _future: _Past

    def __init__(self, block: Block, previous: "Ageing | None") -> None:
        self._block, settings = block, block.settings
        self._dtype = "float64" if settings.dtype == "exact" else settings.dtype
        self.epsilon, self._lam = EPSILON[self._dtype], float(nearest_floats(np.array(settings.lam)))
        with np.errstate(all="ignore"):
            self._rows, digits = nearest_floats(block.rows), settings.printed_digits
            self._blur = None
            if digits is not None:
                parts = (printing_errors(part, digits) for part in np.split(self._rows, [-1], axis=1))
                self._blur = np.hstack(list(parts))
                self._blur[block.starts[:-1]] = 0
            self._past = self._start() if previous is None else previous._future
            firsts = np.array([anchor.gram.count for anchor in block.anchors]) - block.starts[:-1]
            self.updates = np.arange(len(block.rows), dtype=float) + firsts[block.lane_of_state]
            self._tie_knots()

    def _start(self) -> _Past:
        lanes, d = len(self._block.anchors), self._block.d
        i, j = self._watched
        summed = np.tile((i == j) * self._lam, (lanes, 1))
        aged, *rest = (np.zeros((lanes, *shape)) for shape in ((d, d), (), (2,), (d,), (d + 1,)))
        return _Past(aged, summed, *rest)

    @cached_property
    def _watched(self) -> tuple[Indices, Indices]:
        """V's diagonal, the entries beside it, and b: enough to show how sums drift when the same terms recur."""
        each = np.arange(self._block.d)
        return np.r_[each, each[1:], each], np.r_[each, each[:-1], np.full(len(each), len(each))]

    def _tie_knots(self) -> None:
        block, past = self._block, self._past
        doubled = np.flatnonzero(np.frexp(self.updates)[0] == 0.5)
        knots = np.unique(np.r_[block.starts[:-1], block.starts[1:] - 1, block.next_states, doubled])
        grams = rough_grams(block, knots)
        rows, (i, j) = self._rows.T.astype(self._dtype, order="C"), self._watched
        summed = block.lane_sums((rows[i] * rows[j]).T, past.summed)
        drifted, drift = knots, self._drift(knots, grams, summed[knots])
        W, logdet = rough_inverse(grams[:, :-1, :-1])
        while True:
            self._knots, self._lanes = knots, block.lane_of_state[knots]
            self._wear = self._wear_at_knots(grams, W, logdet, drift[np.searchsorted(drifted, knots)])
            if not len(more := self._more_knots()):
                break
            order, new = np.argsort(np.r_[knots, more]), rough_grams(block, more)
            pairs = zip((grams, W, logdet), (new, *rough_inverse(new[:, :-1, :-1])), strict=True)
            knots, (grams, W, logdet) = np.r_[knots, more][order], (np.concatenate(pair)[order] for pair in pairs)
        self._knot_of = np.repeat(np.arange(len(knots)), np.diff(knots, append=len(block.rows)))
        # Code that updates θ̂ or log D in place keeps the errors that it made when V was worse conditioned.
        peaks = np.column_stack([known(self._wear.pull), self._wear.logdet_error])
        self._pulls, self._logdet_errors = _along_lanes(np.maximum, peaks, self._lanes, past.peaks).T
        ends, carried = self._knot_of[block.next_states], block.next_states
        self._future = _Past(
            self._wear.aged[ends],
            summed[carried],
            drift[np.searchsorted(drifted, carried)],
            peaks[ends],
            self._mass_at(carried),
            past.blurred[block.lane_of_state[carried]] if self._blur is None else self._blurred[carried],
        )

    def _drift(self, knots: Indices, grams: FloatArray, summed: FloatArray) -> FloatArray:
        (i, j), roots, lanes = self._watched, np.sqrt(diagonal(grams)), self._block.lane_of_state[knots]
        errors = known(abs(summed - grams[:, i, j]) / (roots[:, i] * roots[:, j])).max(axis=1)
        return _along_lanes(np.maximum, errors, lanes, self._past.drift)

    @cached_property
    def _magnitudes(self) -> FloatArray:
        """A number that print left with under two digits counts as one that has two."""
        return abs(self._rows) if self._blur is None else abs(self._rows) + 100 * self._blur

    def _mass_at(self, states: Indices) -> FloatArray:
        block, sizes = self._block, self._magnitudes
        lanes = block.lane_of_state[states]
        parts = (sizes[first : last + 1] for first, last in zip(block.starts[lanes], states, strict=True))
        return self._past.mass[lanes] + [part[:, -1] @ part[:, :-1] for part in parts]

    @cached_property
    def mass(self) -> FloatArray:
        """Σ|X||A| in each state."""
        return known(self._block.lane_sums(self._magnitudes[:, :-1] * self._magnitudes[:, -1:], self._past.mass)).T

    @cached_property
    def _blurred(self) -> FloatArray:
        assert self._blur is not None
        return self._block.lane_sums(self._blur**2, self._past.blurred)

    def _wear_at_knots(self, grams: FloatArray, W: FloatArray, logdet: FloatArray, drift: FloatArray) -> Wear:
        V, updates, lanes = grams[:, :-1, :-1], self.updates[self._knots], self._lanes
        steps = np.zeros_like(V)
        steps[1:] = ageing(W[:-1], V[1:] - V[:-1], V[1:], updates[:-1], np.diff(updates))
        steps[self._knots == self._block.starts[lanes]] = 0
        summing = self.epsilon * np.sqrt(self._block.d + updates) + drift
        roots = np.sqrt(diagonal(grams))
        b_error = summing[:, None] * roots[:, -1:] * np.sqrt(abs(diagonal(V) - self._lam))
        if self._blur is not None:
            blur = np.sqrt(self._blurred[self._knots]) * (_PRINT_MARGIN / MARGIN)
            summing = summing + 2 * (blur[:, :-1] / roots[:, :-1]).max(axis=1)
            b_error += blur[:, :-1] * roots[:, -1:] + roots[:, :-1] * blur[:, -1:]
        aged = _along_lanes(np.add, steps, lanes, self._past.aged)
        return Wear(self.epsilon, V, W, logdet, grams[:, :-1, -1], summing, b_error, aged)

    def _more_knots(self) -> Indices:
        wear, gaps = self._wear, np.diff(self._knots)
        wide = np.flatnonzero(gaps > 1)
        change = wear.W[wide] @ (wear.V[wide + 1] - wear.V[wide])
        change = np.sqrt(abs(np.einsum("sij,sji->s", change, change)))
        self._growth = np.ones(len(self._knots))  # V stays below this multiple of the knot's
        self._growth[wide] += change
        matters = wear.spread(wear.W[wide], wide + 1) > FLOOR[self._dtype] / (4 * MARGIN)
        coarse = wide[(change > np.sqrt(self._block.d + 4) / 4) & (matters | (self._dtype != "float64"))]
        return np.setdiff1d(self._knots[coarse] + (_QUARTERS * gaps[coarse]).astype(np.intp), self._knots)

    def _at_next_knot(self, values: FloatArray, states: Indices) -> FloatArray:
        return values[np.searchsorted(self._knots, states)]

    # Sizes

    @cached_property
    def _squares(self) -> FloatArray:
        """ΣA_i² in each state."""
        before = np.array([anchor.squares[:-1] for anchor in self._block.anchors])
        sums = self._block.lane_sums(self._rows[:, :-1] ** 2, before)
        return sums if self._blur is None else sums + 100**2 * self._blurred[:, :-1]

    @cached_property
    def reward_norm(self) -> FloatArray:
        """√ΣX² in each state."""
        before = np.array([anchor.squares[-1] for anchor in self._block.anchors])
        sums = self._block.lane_sums(self._rows[:, -1] ** 2, before)
        return known(np.sqrt(sums if self._blur is None else sums + 100**2 * self._blurred[:, -1]))

    @cached_property
    def typical_reward(self) -> FloatArray:
        return self.reward_norm / np.sqrt(np.maximum(self.updates, 1))

    def V_diagonal(self, states: Indices) -> FloatArray:
        return self._squares[states].T + self._lam

    def theta_size(self, states: Indices) -> FloatArray:
        return coefficient_size(self.V_diagonal(states), self._squares[states].T, self.reward_norm[states])

    @cached_property
    def conditioning(self) -> FloatArray:
        """At least ‖V‖/λ after each round, of the worst lane."""
        block, features = self._block, self._rows[:, :-1]
        before = np.array([anchor.squares[:-1].sum() for anchor in block.anchors])
        traces = block.lane_sums(np.einsum("sd,sd->s", features, features), before)
        return 1 + traces[block.states_after(slice(None))].max(axis=0) / self._lam

    # What rounding explains

    def summing_share(self, states: Indices) -> FloatArray:
        """Of V_ij's size."""
        return MARGIN * self._at_next_knot(self._wear.summing, states)

    def b_error(self, states: Indices) -> FloatArray:
        in_print = 0 if self._blur is None else MARGIN * self._at_next_knot(self._wear.b_error, states).T
        return known(np.maximum(self.summing_share(states) * self.mass[:, states], in_print))

    def W_shares(self, states: Indices) -> FloatArray:
        return self._wear.W_shares[self._knot_of[states]].T

    @cached_property
    def _pull_shares(self) -> FloatArray:
        """`Wear.pull` over √ΣX². A reward may leap while V changes little, so it is scaled to each state's own."""
        shares = known(self._pulls / self.reward_norm[self._knots])
        wide = np.flatnonzero(np.diff(self._knots) > 1)
        shares[wide] = np.maximum(shares[wide], shares[wide + 1])
        return shares

    def _pull(self, states: Indices) -> FloatArray:
        return self._pull_shares[self._knot_of[states]] * self.reward_norm[states]

    def theta_error(self, states: Indices) -> FloatArray:
        return self._wear.theta_error(self._knot_of[states], self._pull(states)).T

    def logdet_error(self, states: Indices) -> FloatArray:
        return self._at_next_knot(self._logdet_errors, states)

    @cached_property
    def radius_share(self) -> FloatArray:
        """The relative error of the theorem's radius in each round, as the learner held it."""
        block, delta = self._block, self._block.settings.delta
        if delta is None:
            return np.zeros(block.size)
        wear, first = self._wear, block.d * np.log(self._lam)
        knots = self._knot_of[block.states_before("held", slice(None))]
        errors = self._logdet_errors + known(MARGIN * wear.summing * abs(first))
        under_root = surprise(delta) + known(wear.logdet - first)[knots].sum(axis=0)
        return radius_share(self.epsilon, under_root, errors[knots].sum(axis=0))

    @cached_property
    def score_errors(self) -> tuple[FloatArray, FloatArray]:
        """(K, rounds): the errors of ⟨θ̂, a⟩ and √(aᵀWa) in the state that the learner held."""
        block, wear = self._block, self._wear
        actions = np.broadcast_to(block.offers.floats, block.batch.actions.shape)
        states, forms = (
            block.states_before("held", slice(None)),
            np.empty((2, block.lanes, block.lane_width, block.size)),
        )
        for lane, knots in enumerate(self._knot_of[states]):
            edges = np.flatnonzero(np.diff(knots, prepend=-1, append=-1)).tolist()
            for first, stop in pairwise(edges):
                found = wear.forms(knots[first], block.by_lane(actions)[first:stop, lane].reshape(-1, block.d))
                forms[:, lane, :, first:stop] = np.reshape(found, (2, stop - first, -1)).mT
        u, u_error = forms.reshape(2, -1, block.size)
        in_estimate, in_width = score_errors(u, u_error, self._pull(states))
        if block.settings.radius_rule == "theorem":
            in_width += self.radius_share * known(np.sqrt(u))
        if (digits := block.settings.printed_digits) is not None:
            blur, knots = printing_errors(actions, digits), self._knot_of[states].T
            theta, roots = abs(np.vecdot(wear.W, wear.b[:, None])), np.sqrt(diagonal(wear.W))
            sizes = np.maximum(theta[knots], self._at_next_knot(theta, states.T))
            in_estimate += known(_PRINT_MARGIN * np.vecdot(blur, sizes).T)
            in_width += known(_PRINT_MARGIN * np.vecdot(blur, roots[knots]).T)
            if block.settings.radius_rule == "logged":
                in_width += known(np.sqrt(u)) * (50 * 10.0**-digits)
        return in_estimate, in_width

    @cached_property
    def _worst_shares(self) -> tuple[FloatArray, FloatArray]:
        """At each knot, the most that `score_errors` can be for any action, over √ΣX²·√u and over √u."""
        spread, room = abs(self._wear.spread(self._wear.W)), MARGIN * np.sqrt(self._growth)
        return known(room * self._pull_shares * np.sqrt(spread)), known(room * spread)

    def worst_score_errors(self) -> tuple[FloatArray, FloatArray]:
        """In each round of the shared model, the most that `score_errors` can be for any action, over its √u."""
        states = self._block.states_before("held", slice(None))[0]
        in_estimate, in_width = (shares[self._knot_of[states]] for shares in self._worst_shares)
        return in_estimate * self.reward_norm[states], in_width + self.radius_share

    def scores_are_sharp(self, share: float, widest: float) -> bool:
        """Whether, for actions with √u ≤ `widest`·(1/√updates), `score_errors` stay below that share of the size."""
        if self._blur is not None:
            return False
        in_estimate, in_width = (shares.max() for shares in self._worst_shares)
        return bool(max(in_estimate * max(1.0, widest), in_width + self.radius_share.max()) <= share)


def _along_lanes(function: np.ufunc, values: FloatArray, lanes: Indices, first: FloatArray) -> FloatArray:
    """Accumulate over each lane's knots, from what the lane brought."""
    starts = np.flatnonzero(np.diff(lanes, prepend=-1))
    values[starts] = function(values[starts], first)
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(lanes)], strict=True):
        if stop > start + 1:
            function.accumulate(values[start:stop], out=values[start:stop])
    return values
