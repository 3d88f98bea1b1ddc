"""A batch of rounds laid out as states, each a prefix sum, so that all its rounds can be treated at once.

A *lane* is one d×d model: the only one when shared, or an arm's when disjoint. A *state* is a lane after some of its
rounds. Each lane starts a block from an exact anchor, so rounding errors never pass from block to block.
"""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

import numpy as np

from linucb_check.arithmetic.elimination import A, Batched
from linucb_check.arithmetic.floats import FloatArray, Floats
from linucb_check.arithmetic.gram import Gram
from linucb_check.model.offers import Offers, is_short, with_vertices
from linucb_check.trace import Run
from linucb_check.trace.batch import Batch, Indices, Numbers
from linucb_check.trace.settings import Settings

# The state that the lemmas use, or the one that the learner held: that of its last refresh.
Freshness = Literal["fresh", "held"]


class Anchor:
    """A lane at the start of a block: the exact Gram matrix of its rows [A, X], which holds V − λI, b and ΣX²."""

    def __init__(self, gram: Gram, settings: Settings) -> None:
        self.gram, self.settings = gram, settings
        self._lifted: dict[type, Any] = {}

    @cached_property
    def ridged(self) -> Gram:
        return self.gram.with_ridge(self.settings.lam, len(self.gram.scale) - 1)

    def lifted(self, arithmetic: Batched[A]) -> A:
        if type(arithmetic) not in self._lifted:
            gram = self.ridged
            self._lifted[type(arithmetic)] = arithmetic.lift_ratio(gram.integers, np.outer(gram.scale, gram.scale))
        return self._lifted[type(arithmetic)]

    @cached_property
    def squares(self) -> FloatArray:
        """Roughly, the sum of each column's squares."""
        return Floats().lift_ratio(self.gram.integers.diagonal(), self.gram.scale**2)

    def plus(self, rows: Numbers) -> "Anchor":
        return Anchor(self.gram.plus(rows), self.settings) if len(rows) else self


class Block:
    def __init__(self, batch: Batch, settings: Settings, anchors: list[Anchor], stale: list[Anchor]) -> None:
        """`stale` holds the lanes at the learner's last refresh, when that is older than `anchors`."""
        self.batch, self.settings, self.start, self.size = batch, settings, batch.start, len(batch)
        self.lanes, self.anchors = len(anchors), anchors + stale
        self.lane_width = batch.actions.shape[1] // self.lanes  # the actions that one lane scores, which lie together
        self.d = batch.actions.shape[-1]
        self.offers = Offers(batch, settings)
        rounds = np.arange(self.size)
        self.lane = batch.chosen // self.lane_width

        # The states of lane k are starts[k]..starts[k+1]−1, the first being its anchor.
        self.starts = np.cumsum(np.r_[0, np.bincount(self.lane, minlength=len(self.anchors)) + 1])
        # Column j is the state of each lane after j rounds. The last is the stale one.
        states = np.zeros((self.lanes, self.size + 2), np.intp)
        states[self.lane, rounds + 1] = 1
        np.cumsum(states, axis=1, out=states)
        states += self.starts[: self.lanes, None]
        states[:, -1] = self.starts[len(stale) : len(stale) + self.lanes]
        self._states = states
        self.after: Indices = states[self.lane, rounds + 1]

        self.batched = bool(stale) or not batch.update.all()
        refreshes = np.where(np.r_[not stale, batch.update], np.arange(self.size + 1), -1)
        self._refresh = np.maximum.accumulate(refreshes)

        played = batch.actions[rounds, batch.chosen]
        # The row [A, X] that leads to each state; zero for an anchor.
        self.rows: Numbers = np.zeros((self.starts[-1], self.d + 1), np.result_type(played, batch.reward))
        self.rows[self.after, :-1], self.rows[self.after, -1] = played, batch.reward

    def __getstate__(self) -> dict[str, Any]:
        """For a worker process. Pickle would write out each copy in a broadcast view of the actions."""
        distinct = replace(self.batch, actions=_distinct(self.batch.actions))
        return vars(self) | {"batch": distinct, "offers": self.batch.actions.shape}

    def __setstate__(self, state: dict[str, Any]) -> None:
        batch = replace(state["batch"], actions=np.broadcast_to(state["batch"].actions, state["offers"]))
        vars(self).update(state, batch=batch, offers=Offers(batch, state["settings"]))

    def by_lane(self, actions: Numbers) -> Numbers:
        """(rounds, K, d) as (rounds, lanes, lane_width, d), without a copy."""
        return actions[:, None] if self.lanes == 1 else actions[:, :, None]

    @property
    def dimension(self) -> int:
        return self.lanes * self.d

    def states_before(self, freshness: Freshness, rounds: Any) -> Indices:
        """(lanes, rounds): the states on which the choice was made."""
        if freshness == "held" and self.batched:
            return self._states[:, self._refresh[:-1][rounds]]
        return self._states[:, : self.size][:, rounds]

    def states_after(self, rounds: Any) -> Indices:
        return self._states[:, 1:-1][:, rounds]

    @cached_property
    def held_after(self) -> Indices:
        """The state of the played lane that the learner held after each round."""
        return self._states[self.lane, self._refresh[1:]]

    @cached_property
    def lane_of_state(self) -> Indices:
        return np.repeat(np.arange(len(self.anchors)), np.diff(self.starts))

    @cached_property
    def theta_star(self) -> Numbers | None:
        """(lanes including stale ones, d)."""
        star = self.settings.theta_star
        return None if star is None else np.tile(star, (len(self.anchors) // self.lanes, 1))

    @cached_property
    def is_short(self) -> bool:
        """Whether exact arithmetic costs no more here than balls."""
        return is_short(self.rows[:, :-1]) and self.d <= 32

    @cached_property
    def first_determinant(self) -> Fraction:
        return self.settings.lam**self.d

    def lane_rows(self, lane: int, state: int | None = None) -> Numbers:
        """The rows of a lane in this block, up to `state` or to the end."""
        return self.rows[self.starts[lane] + 1 : self.starts[lane + 1] if state is None else state + 1]

    def lane_sums(self, terms: FloatArray, at_anchor: Any) -> FloatArray:
        """Plain float prefix sums of a term for each state, in place, begun afresh in each lane."""
        terms[self.starts[:-1]] = at_anchor
        for lane in np.flatnonzero(np.diff(self.starts) > 1).tolist():
            part = terms[self.starts[lane] : self.starts[lane + 1]]
            np.cumsum(part, axis=0, out=part)
        return terms

    def anchors_at(self, column: int) -> list[Anchor]:
        """The lanes after that many rounds of this block."""
        return [self.anchors[k].plus(self.lane_rows(k, state)) for k, state in enumerate(self._states[:, column])]

    @cached_property
    def next_states(self) -> Indices:
        """The states that anchor the next block: each lane's last, then any stale ones."""
        refresh = self._refresh[-1]
        return self._states[:, [self.size] if refresh == self.size else [self.size, refresh]].T.ravel()

    def next_anchors(self) -> tuple[list[Anchor], list[Anchor]]:
        lanes = self.lane_of_state[self.next_states]
        anchors = [self.anchors[k].plus(self.lane_rows(k, s)) for k, s in zip(lanes, self.next_states, strict=True)]
        return anchors[: self.lanes], anchors[self.lanes :]


def _distinct(actions: Numbers) -> Numbers:
    return actions[tuple(slice(1 if stride == 0 else None) for stride in actions.strides[:2])]


def _as_features(batch: Batch, place: str) -> Batch:
    """The actions with the intercept, in one layout in memory, so that no rounding depends on the caller's."""
    shape, distinct = batch.actions.shape, _distinct(batch.actions)
    if place != "none":
        distinct = np.insert(distinct, 0 if place == "first" else shape[-1], 1, axis=-1)
    return replace(batch, actions=np.broadcast_to(np.ascontiguousarray(distinct), (*shape[:2], distinct.shape[-1])))


def blocks(trace: Run) -> Iterator[Block]:
    settings, block = trace.settings, None
    for logged in trace.batches():
        for batch in with_vertices(logged):
            extended = _as_features(batch, settings.intercept)
            if block is None:
                first = Anchor(Gram.empty(extended.actions.shape[-1] + 1), settings)
                block = Block(extended, settings, [first] * settings.lanes, [])
            else:
                block = Block(extended, settings, *block.next_anchors())
            yield block
