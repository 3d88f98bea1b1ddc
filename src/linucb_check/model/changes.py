"""What a learner's state goes through between decisions.

At the end of a round, in this order: the state is discounted; the updates that arrive are added, oldest first; and
those that have stayed for the window leave. Each of these is a *change* of one lane:

    V ← keep·V + (1 − keep)·λI + weight·AAᵀ        b ← keep·b + weight·X·A

An update has keep 1, one that leaves has a negative weight as well, and a discount has weight 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from linucb_check.arithmetic.floats import FloatArray, nearest_floats
from linucb_check.trace.batch import Batch, Indices, Numbers
from linucb_check.trace.settings import Settings


@dataclass(frozen=True)
class Changes:
    rounds: Indices  # of the run, from 0
    lanes: Indices
    rows: Numbers  # [A, X]
    weights: Numbers | None = None  # None: all are 1
    keeps: Numbers | None = None  # likewise

    def __len__(self) -> int:
        return len(self.rounds)

    def __getitem__(self, index: Any) -> "Changes":
        weights, keeps = (None if values is None else values[index] for values in (self.weights, self.keeps))
        return Changes(self.rounds[index], self.lanes[index], self.rows[index], weights, keeps)

    def factors(self, name: str) -> Numbers:
        """`weights` or `keeps`, written out."""
        return np.ones(len(self)) if (values := getattr(self, name)) is None else values

    def in_floats(self) -> "Changes":
        weights, keeps = (None if values is None else nearest_floats(values) for values in (self.weights, self.keeps))
        return Changes(self.rounds, self.lanes, nearest_floats(self.rows), weights, keeps)

    def remains(self) -> FloatArray:
        """Return the share that the discounts leave of the state before these changes, and then of each change."""
        return np.cumprod(np.append(self.factors("keeps"), 1)[::-1])[::-1]

    def roughly_applied(self, gram: FloatArray, ridge: Any = 0) -> FloatArray:
        """For the changes of one lane, in floats. A discount fades the Gram matrix towards `ridge`."""
        left = self.rows if self.weights is None else self.rows * self.weights[:, None]
        if self.keeps is not None:
            remains = self.remains()
            gram, left = remains[0] * gram + (1 - remains[0]) * ridge, left * remains[1:, None]
        return gram + np.dot(left.T, self.rows)

    def in_order(self) -> "Changes":
        return self[np.argsort(self.rounds, kind="stable")]


def _picked(actions: Numbers, rounds: Indices, chosen: Indices) -> Numbers:
    """actions[rounds, chosen]. Taking whole rows is several times as fast."""
    if not actions.flags.c_contiguous:
        return actions[rounds, chosen]
    return actions.reshape(-1, actions.shape[2]).take(rounds * actions.shape[1] + chosen, axis=0)


def refill(settings: Settings) -> Fraction:
    """The λ that a discount keeps in V."""
    return Fraction(0) if settings.discount_lam else settings.lam_or_one


def joined(parts: Sequence[Changes]) -> Changes:
    def column(name: str) -> Any:
        is_usual = all(getattr(part, name) is None for part in parts)
        return None if is_usual else np.concatenate([part.factors(name) for part in parts])

    return Changes(*map(column, ("rounds", "lanes", "rows", "weights", "keeps")))


def _take_due(queue: list[Changes], stop: int) -> list[Changes]:
    """Remove the changes before that round from the queue, whose parts are each in order."""
    counts = [int(np.searchsorted(part.rounds, stop)) for part in queue]
    due = [part[:count] for part, count in zip(queue, counts, strict=True) if count]
    # Indexing by an array copies, so what has arrived is freed.
    queue[:] = [
        p[np.arange(count, len(p))] if count else p for p, count in zip(queue, counts, strict=True) if count < len(p)
    ]
    return due


class Schedule:
    """Holds the updates that have yet to arrive or to leave. Give it each batch in turn."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._arriving: list[Changes] = []
        self._leaving: list[Changes] = []

    def during(self, batch: Batch) -> Changes:
        """In the order in which they happen."""
        rounds = range(batch.start, batch.start + len(batch))
        return self.arranged(self._plays(batch), rounds, batch.delay, batch.discount)

    def arranged(self, plays: Changes, rounds: range, delay: Indices | None, discount: Numbers | None) -> Changes:
        """From the actions played in those rounds, and each round's delay and discount."""
        updates, window = plays if plays.weights is None else plays[plays.weights != 0], self._settings.window
        if delay is not None:
            updates = replace(updates, rounds=updates.rounds + delay[updates.rounds - rounds.start]).in_order()
        if self._arriving or delay is not None:
            self._arriving.append(updates)
            updates = joined([updates[:0], *_take_due(self._arriving, rounds.stop)]).in_order()
        parts = [updates] if discount is None else [self._discounts(plays, rounds.start, discount), updates]
        if window is not None:
            self._leaving.append(replace(updates, rounds=updates.rounds + window, weights=-updates.factors("weights")))
            parts += _take_due(self._leaving, rounds.stop)
        return updates if len(parts) == 1 else joined(parts).in_order()

    def _plays(self, batch: Batch) -> Changes:
        if batch.slate is None:
            rounds, chosen, reward, weight = np.arange(len(batch)), batch.chosen, batch.reward, batch.weight
        else:
            rounds, _ = played = np.nonzero(batch.slate >= 0)
            chosen, reward = batch.slate[played], batch.reward[played]
            weight = None if batch.weight is None else batch.weight[played]
        rows = np.empty((len(rounds), batch.actions.shape[2] + 1), np.result_type(batch.actions, reward))
        rows[:, :-1], rows[:, -1] = _picked(batch.actions, rounds, chosen), reward
        return Changes(batch.start + rounds, chosen * self._settings.has_arms, rows, weight)

    def _discounts(self, plays: Changes, start: int, discount: Numbers) -> Changes:
        fades = np.full((len(discount), self._settings.lanes), self._settings.discount_arms == "all")
        fades[plays.rounds - start, plays.lanes] = True
        rounds, lanes = np.nonzero(fades & (discount != 1)[:, None])
        rows = np.zeros((len(rounds), plays.rows.shape[1]))
        return Changes(start + rounds, lanes, rows, np.zeros(len(rounds)), discount[rounds])
