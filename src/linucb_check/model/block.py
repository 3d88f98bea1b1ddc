"""A batch of rounds laid out as states, so that all its rounds can be treated at once.

A *lane* is one d×d model: the only one when shared, or an arm's when disjoint. A *state* is a lane after some of its
changes. Each lane starts a block from an anchor.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

import numpy as np

from linucb_check.arithmetic.fading import faded_sums
from linucb_check.arithmetic.floats import FloatArray, accumulate_in_place, nearest_floats
from linucb_check.model.anchor import Anchor, first_anchors
from linucb_check.model.changes import Changes, Schedule
from linucb_check.model.offers import Offers, is_short, with_vertices
from linucb_check.trace import Run
from linucb_check.trace.batch import Batch, Flags, Indices, Numbers
from linucb_check.trace.kind import Kind
from linucb_check.trace.settings import Settings

_STATES = 1 << 16  # in a block, where a round makes many

# The state that the lemmas use, or the one that the learner held: that of its last refresh.
Freshness = Literal["fresh", "held"]


@dataclass(frozen=True)
class Made:
    """The states that some rounds made, in order. A round that changed nothing lists its played lane's."""

    states: Indices
    is_update: Flags
    owners: Indices  # which of those rounds made each

    @property
    def earlier(self) -> Indices:
        """The state before an update. Any other stands for itself."""
        return self.states - self.is_update

    def by_round(self, combine: np.ufunc, values: Any) -> Any:
        if len(self.owners) == self.owners[-1] + 1:
            return values
        return combine.reduceat(values, np.flatnonzero(np.diff(self.owners, prepend=-1)))


class RereadingError(Exception):
    """A worker process needed the trace, which it does not have."""


@dataclass
class Rereading:
    """The way back to the first block, for arithmetic that is finer than an anchor in pairs."""

    trace: Run
    exactly: bool  # whether these blocks keep large anchors exact
    cursors: dict[Any, Any] = field(default_factory=dict)  # how far each arithmetic has come
    _exact: tuple[Iterator["Block"], "Block"] | None = None

    def blocks(self, exactly: bool = False) -> Iterator["Block"]:
        return blocks(self.trace, exactly)

    def exact_anchors(self, start: int) -> list[Anchor]:
        """Return those of the block with that start."""
        if self._exact is None or self._exact[1].start > start:
            again = self.blocks(exactly=True)
            self._exact = again, next(again)
        while self._exact[1].start < start:
            self._exact = self._exact[0], next(self._exact[0])
        return self._exact[1].anchors


class Block:
    def __init__(
        self, batch: Batch, settings: Settings, changes: Changes, anchors: list[Anchor], rereading: Rereading
    ) -> None:
        """After the lanes, `anchors` has them again as at the learner's last refresh, if that is older."""
        self.batch, self.settings, self.start, self.size = batch, settings, batch.start, len(batch)
        self.lanes, self.anchors, self.rereading = settings.lanes, anchors, rereading
        self.lane_width = batch.actions.shape[1] // self.lanes  # the actions that one lane scores, which lie together
        self.d = batch.actions.shape[-1]
        self.offers = Offers(batch, settings)
        self.lane = batch.chosen // self.lane_width
        rounds, made_in, stale = np.arange(self.size), changes.rounds - self.start, len(anchors) - self.lanes

        # The states of lane k are starts[k]..starts[k+1]−1, the first being its anchor.
        counts = np.bincount(changes.lanes, minlength=len(anchors)) + 1
        self.starts = np.concatenate([[0], counts.cumsum()])
        self.lane_of_state: Indices = np.arange(len(anchors)).repeat(counts)
        self._changing = (counts > 1).nonzero()[0].tolist()
        # Column j is the state of each lane after j rounds. The last is the stale one.
        width = self.size + 2
        states = np.bincount(changes.lanes * width + made_in + 1, minlength=self.lanes * width).reshape(-1, width)
        np.cumsum(states, axis=1, out=states)
        states += self.starts[: self.lanes, None]
        states[:, -1] = self.starts[stale : stale + self.lanes]
        self._states = states
        self.after: Indices = states[self.lane, rounds + 1]  # of the played lane, or of a slate's first

        self.batched = bool(stale) or not batch.update.all()
        refreshes = np.where(np.concatenate([[not stale], batch.update]), np.arange(self.size + 1), -1)
        # Entry j: after how many rounds of the block the learner last refreshed, as of j rounds; −1 if before it.
        self.refreshes: Indices = np.maximum.accumulate(refreshes)

        order, made = np.argsort(changes.lanes, kind="stable"), np.empty(len(changes), np.intp)
        made[order] = np.arange(len(changes)) + changes.lanes[order] + 1
        self.leading = self._by_state(changes, made)  # the change that leads to each state
        self.rows = self.leading.rows
        idle = np.flatnonzero(np.bincount(made_in, minlength=self.size) == 0)
        self._made = Made(made, changes.factors("weights") > 0, made_in)
        if len(idle):
            places = np.searchsorted(made_in, idle)
            is_update = np.insert(self._made.is_update, places, False)
            self._made = Made(np.insert(made, places, self.after[idle]), is_update, np.insert(made_in, places, idle))
        # Whether each round makes one state, by adding the action that it played with weight 1.
        self.is_plain = len(changes) == self.size and not len(idle) and changes.weights is None
        self.is_plain &= batch.delay is None and batch.slate is None and batch.weight is None

    def _by_state(self, changes: Changes, made: Indices) -> Changes:
        """An anchor gets a change that does nothing."""

        def placed(values: Any, at_anchor: int) -> Any:
            if values is None:
                return None
            full = np.full((self.starts[-1], *values.shape[1:]), at_anchor, values.dtype)
            full[made] = values
            return full

        rounds, rows = placed(changes.rounds, self.start - 1), placed(changes.rows, 0)
        return Changes(rounds, self.lane_of_state, rows, placed(changes.weights, 0), placed(changes.keeps, 1))

    def __getstate__(self) -> dict[str, Any]:
        """For a worker process. Pickle would write out each copy in a broadcast view of the actions."""
        distinct = replace(self.batch, actions=distinct_actions(self.batch.actions))
        return vars(self) | {"batch": distinct, "offers": self.batch.actions.shape, "rereading": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        batch = replace(state["batch"], actions=np.broadcast_to(state["batch"].actions, state["offers"]))
        vars(self).update(state, batch=batch, offers=Offers(batch, state["settings"]))

    def with_numbers(self, actions: Numbers, rows: Numbers, anchors: list[Anchor], settings: Settings) -> "Block":
        """The same rounds and states in other coordinates. `actions` are shaped as `distinct_actions` gives them."""
        other, batch = (
            object.__new__(Block),
            replace(self.batch, actions=np.broadcast_to(actions, self.batch.actions.shape)),
        )
        vars(other).update({name: value for name, value in vars(self).items() if name not in vars(Block)})  # no cache
        other.batch, other.offers, other.settings, other.anchors = batch, Offers(batch, settings), settings, anchors
        other.rows, other.leading = rows, replace(self.leading, rows=rows)
        return other

    def by_lane(self, actions: Numbers) -> Numbers:
        """(rounds, K, d) as (rounds, lanes, lane_width, d), without a copy."""
        return actions[:, None] if self.lanes == 1 else actions[:, :, None]

    @property
    def dimension(self) -> int:
        return self.lanes * self.d

    def states_before(self, freshness: Freshness, rounds: Any) -> Indices:
        """(lanes, rounds): the states on which the choice was made."""
        if freshness == "held" and self.batched:
            return self._states[:, self.refreshes[:-1][rounds]]
        return self._states[:, : self.size][:, rounds]

    def states_after(self, rounds: Any) -> Indices:
        return self._states[:, 1:-1][:, rounds]

    def made_by(self, rounds: Indices) -> Made:
        """For rounds in rising order."""
        if len(rounds) == self.size:
            return self._made
        places = np.full(self.size, -1)
        places[rounds] = np.arange(len(rounds))
        owners = places[self._made.owners]
        kept = owners >= 0
        return Made(self._made.states[kept], self._made.is_update[kept], owners[kept])

    def rounds_within(self, states: Flags, rounds: Indices) -> Flags:
        """Which of the rounds see and make only the flagged states."""
        if states.all():
            return np.ones(len(rounds), bool)
        seen = self.states_before("fresh", rounds), self.states_before("held", rounds), self.states_after(rounds)
        made = self.made_by(rounds)
        are_made = made.by_round(np.logical_and, states[made.states] & states[made.earlier])
        return states[np.vstack([*seen, self.held_after[rounds]])].all(axis=0) & are_made

    @cached_property
    def is_rewarded(self) -> Flags:
        """In any other state, x² and b are exactly 0."""
        at_anchor = [anchor.is_rewarded for anchor in self.anchors]
        return self.lane_sums((self.rows[:, -1] != 0).astype(float), at_anchor, fading=False) > 0

    @cached_property
    def held_after(self) -> Indices:
        """The state of the played lane that the learner held after each round."""
        return self._states[self.lane, self.refreshes[1:]]

    @cached_property
    def theta_star(self) -> Numbers | None:
        """(lanes including stale ones, d)."""
        star = self.settings.theta_star
        return None if star is None else np.concatenate([star] * (len(self.anchors) // self.lanes))

    @cached_property
    def is_long(self) -> bool:
        """Whether the exact numbers grow with the run, as under a discount."""
        return self.leading.keeps is not None or any(anchor.is_long for anchor in self.anchors)

    @cached_property
    def is_short(self) -> bool:
        """Whether exact arithmetic costs no more here than balls."""
        return is_short(self.rows[:, :-1]) and self.d <= 32 and not self.is_long

    @cached_property
    def first_determinant(self) -> Fraction:
        """λ^d, against which each lane's determinant is measured."""
        return self.settings.lam_or_one**self.d

    def states_logging(self, name: str) -> Indices:
        """Return the states against which that logged field is judged, in order."""
        return np.unique(self.held_after[self.batch.logged[name].present])

    def leading_to(self, state: int) -> Changes:
        """From its lane's anchor."""
        return self.leading[self.starts[self.lane_of_state[state]] + 1 : state + 1]

    @cached_property
    def changes_so_far(self) -> Indices:
        """Of each state's lane, since the run began."""
        firsts = np.array([anchor.changes for anchor in self.anchors]) - self.starts[:-1]
        return np.arange(len(self.rows)) + firsts[self.lane_of_state]

    @cached_property
    def updates_held(self) -> FloatArray:
        """In each state: those that have arrived, less those that have left."""
        weights = self.leading.factors("weights")
        return self.lane_sums((weights > 0) - 1.0 * (weights < 0), [a.updates for a in self.anchors], fading=False)

    @cached_property
    def is_blank(self) -> Flags:
        """The states in which V is λI and b is 0, since they hold no update."""
        return (self.updates_held == 0) & (Kind.declared(self.settings).keeps_lam and self.settings.initial_b is None)

    def weighted(self, terms: FloatArray) -> FloatArray:
        """Roughly, each state's term times the weight of its change."""
        weights = self.leading.weights
        return terms if weights is None else (terms.T * nearest_floats(weights).astype(terms.dtype)).T

    def lane_sums(self, terms: FloatArray, at_anchor: Any, fading: bool = True) -> FloatArray:
        """Plain float prefix sums of a term for each state, in place, begun afresh in each lane."""
        terms[self.starts[:-1]] = at_anchor
        keeps = self.leading.keeps if fading else None
        for lane in self._changing:
            own = slice(self.starts[lane], self.starts[lane + 1])
            if keeps is None:
                accumulate_in_place(np.add, terms[own])
            else:
                faded_sums(terms[own].T, nearest_floats(keeps[own]).astype(terms.dtype), own.stop - own.start)
        return terms

    @cached_property
    def next_states(self) -> Indices:
        """The states that anchor the next block: each lane's last, then any stale ones."""
        refresh = self.refreshes[-1]
        return self._states[:, [self.size] if refresh == self.size else [self.size, refresh]].T.ravel()

    @cached_property
    def exact_anchors(self) -> list[Anchor]:
        """The anchors, each either exact or long."""
        if all(anchor.is_exact or anchor.is_long for anchor in self.anchors):
            return self.anchors
        if self.rereading is None:
            raise RereadingError
        return self.rereading.exact_anchors(self.start)

    @cached_property
    def next_anchors(self) -> list[Anchor]:
        lanes = self.lane_of_state[self.next_states]
        anchors = [self.anchors[lane] for lane in lanes.tolist()]
        may_round = self.rereading is None or not self.rereading.exactly
        for place in np.flatnonzero(self.next_states > self.starts[lanes]).tolist():
            anchor, changes = anchors[place], self.leading_to(self.next_states[place])
            rounded = may_round and anchor.may_be_rounded(changes, self.settings)
            anchor = anchor if rounded else self.exact_anchors[lanes[place]]
            anchors[place] = anchor.after(changes, self.settings, rounded)
        return anchors


def distinct_actions(actions: Numbers) -> Numbers:
    return actions[tuple(slice(1 if stride == 0 else None) for stride in actions.strides[:2])]


def as_features(batch: Batch, place: str) -> Batch:
    """The actions with the intercept, in one layout in memory, so that no rounding depends on the caller's."""
    shape, distinct = batch.actions.shape, distinct_actions(batch.actions)
    if place == "none" and distinct.flags.c_contiguous:
        return batch
    if place != "none":
        distinct = np.insert(distinct, 0 if place == "first" else shape[-1], 1, axis=-1)
    return replace(batch, actions=np.broadcast_to(np.ascontiguousarray(distinct), (*shape[:2], distinct.shape[-1])))


def _cut(batch: Batch, settings: Settings) -> Iterator[Batch]:
    """Where a round makes many states, a block gets fewer rounds."""
    fading = 0 if batch.discount is None else settings.lanes if settings.discount_arms == "all" else 1
    each = fading + (1 if batch.slate is None else batch.slate.shape[1])
    if each <= 2 or (step := max(1, _STATES // each)) >= len(batch):
        return iter([batch])
    return (batch.part(first, first + step) for first in range(0, len(batch), step))


def blocks(trace: Run, exactly: bool = False) -> Iterator[Block]:
    """Yield the run's blocks. With `exactly`, large anchors are exact too."""
    settings, block = trace.settings, None
    schedule, rereading = Schedule(settings), Rereading(trace, exactly)
    for logged in trace.batches():
        for batch in (part for listed in with_vertices(logged) for part in _cut(listed, settings)):
            extended = as_features(batch, settings.intercept)
            anchors = first_anchors(trace.layout) if block is None else block.next_anchors
            block = Block(extended, settings, schedule.during(extended), anchors, rereading)
            yield block
