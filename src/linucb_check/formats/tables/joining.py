"""A table of decisions joined to a table of rewards: each decision's reward by its id, and its delay by their times."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from linucb_check.errors import InputError
from linucb_check.formats.tables.cells import as_numpy, listed_numbers
from linucb_check.formats.tables.keys import Keys, coded
from linucb_check.formats.tables.order import Order
from linucb_check.formats.tables.roles import Roles
from linucb_check.formats.tables.table import Cells, Table
from linucb_check.formats.tables.times import refuse_mixed
from linucb_check.trace.batch import Indices, Numbers
from linucb_check.trace.chunk import Column, RoundError, refuse
from linucb_check.trace.run import named

_OTHER_UNIT = 50  # an hour has 60 minutes. No service waits so many times its own age for a typical reward.
_ENOUGH_REWARDS = 10
_OTHER_ZONE = 1800  # seconds


@dataclass(frozen=True)
class Joined:
    """What the join adds to each row of one run."""

    columns: Mapping[str, Column]
    note: str
    doubts: Mapping[str, int]  # as a `Source` has them
    unshown: str | None

    def part(self, low: int, high: int, is_long: bool) -> dict[str, Column]:
        return {name: column.part(low, high) for name, column in self.columns.items() if is_long or name != "id"}


def _refuse_repeats(keys: Keys, ids: Indices, owners: Indices, remedy: str) -> None:
    """Rows with one id must have one owner."""
    _, firsts, which = np.unique(ids, return_index=True, return_inverse=True)
    with keys.blaming():
        refuse(
            owners != owners[firsts[which]],
            lambda row: (
                f"{keys.name('id')} {keys.cell('id', row)} is a duplicate of that in "
                f"{keys.place(firsts[which[row]])}. {remedy}."
            ),
        )


class Join:
    def __init__(self, made: Keys, rewards: Table, options: Mapping[str, Any], names: list[str], label: str) -> None:
        """`made` is of the decisions. `options` name the columns of the rewards, whose files have these `names`."""
        with named(label):
            theirs = Roles(rewards.names, options)
            # Each group may have ids of its own, if the rewards say which group they are for.
            group = theirs.peek(made.table.names[made.columns["group"]]) if "group" in made.columns else None
        self.decisions = made
        self.rewards = paid = Keys(rewards, theirs.keys | {"reward": theirs.reward, "group": group}, label)
        ids, self.ids = coded(made.texts("id") if group is None else made.within_groups("id", made.has_twin_groups))
        remedy = "Give each decision an id of its own or, if a row is an offered action, pass --round"
        _refuse_repeats(made, self.ids, made.rounds, remedy)
        self.match = self._matched(ids, paid.within_groups("id", made.has_twin_groups))[self.ids]
        with paid.blaming():
            self.values = listed_numbers(paid.cells("reward"), paid.name("reward"), rewards.mark)
            if (infinite := abs(self.values.values) == np.inf).any():
                row = self.values.round_of(infinite.argmax())
                raise RoundError(row, f"column {paid.name('reward')} is infinite. Correct the cell.")
        # Without their folders, since a report may be passed on.
        files = ", ".join(os.path.basename(os.path.abspath(name)) for name in names) or label
        self.note = f"Rewards: {paid.name('reward')} in {files}, joined by {made.name('id')}."
        if rewards.open_line and rewards.whole_rounds:
            self.note += f" Its line {rewards.open_line} has no line end, and was left out."
        if "time" in made.columns:
            self._require_one_clock()
            self.note += f" Delays follow from {made.name('time')}."
        else:
            self.note += " Without --time, each is taken to arrive at once, or after --delay rounds if that is given."

    def _matched(self, ids: Cells, rewarded: Cells) -> Indices:
        """For each id, its row of the rewards, or −1."""
        paid, found = self.rewards, pc.index_in(rewarded, value_set=ids)
        if found.null_count:
            row = pc.indices_nonzero(found.is_null())[0].as_py()
            with paid.blaming():
                raise RoundError(
                    row,
                    f"there is no decision whose {paid.name('id')} is {paid.cell('id', row)} (rewards without one: "
                    f"{found.null_count:,} of {len(found):,}; the first decision has {self.decisions.cell('id', 0)}). "
                    "Remove them, or add their decisions; --one-run reads several files of those.",
                )
        rows, match = np.arange(len(found)), np.full(len(ids), -1)
        _refuse_repeats(paid, as_numpy(found), rows, "Keep one reward for each decision; a slate's is a list")
        match[as_numpy(found)] = rows
        return match

    def _require_one_clock(self) -> None:
        """Rewards that seem later than they were would excuse a service that learns nothing."""
        made, paid = self.decisions, self.rewards
        place = f"column {made.name('time')}, here and in {paid.file},"
        refuse_mixed(place, made.times, paid.times)
        rows = np.flatnonzero(self.match >= 0)
        decided, known = made.times.values[rows], paid.times.values[self.match[rows]]
        if len(early := rows[known < decided]):
            row, own = int(early[0]), int(self.match[early[0]])
            with paid.blaming():
                raise RoundError(
                    own,
                    f"the reward for {paid.name('id')} {paid.cell('id', own)} is timed {paid.cell('time', own)}, "
                    f"before its decision ({made.cell('time', row)}, {made.place(row)}). Correct the clock, or its "
                    "zone or unit.",
                )
        if len(rows) >= _ENOUGH_REWARDS and 2 * ((decided > 0) & (decided < known / _OTHER_UNIT)).sum() > len(rows):
            raise InputError(
                f"{place} seems to have two units, such as seconds and milliseconds: most rewards' times are over "
                f"{_OTHER_UNIT} times those of their decisions. Write all times in one unit, from one start."
            )
        if (
            len(rows)
            and made.times.clocks != paid.times.clocks
            and min(known - decided) >= _OTHER_ZONE * made.times.second
        ):
            raise InputError(
                f"{place} has dates with a time zone and dates without one. If those are in UTC, no reward came "
                "within half an hour, so they may well be local times. Write all times with their zone."
            )

    def run(self, order: Order) -> Joined:
        """For those rows of the decisions."""
        match, ids = self.match[order.rows], self.ids[order.rows]
        columns = {"reward": self.values.take(match), "id": Column(np.ones(len(ids), np.intp), ids)}
        doubts = {"Without --time, the log does not say when each reward arrived. If some came late, pass it.": 1}
        unshown = None
        if order.times is not None:
            rounds, known = order.rounds[match >= 0], self.rewards.times.values[match[match >= 0]]
            # It arrives at the end of the last round that is not later than it.
            arrivals = np.searchsorted(order.times, known, side="right") - 1
            columns["delay"] = Column((match >= 0).astype(np.intp), (arrivals - rounds).clip(0))
            doubts = self._ties(order.times, rounds, known)
            if doubts and (known >= order.times[-1]).all():
                unshown = "no decision is later than a reward, so the log shows no learning. Log finer times."
        note = self.note
        if unpaid := len(np.unique(ids[~columns["reward"].present])):
            note += f" Decisions without a reward: {unpaid:,} of {len(np.unique(ids)):,}."
        return Joined(columns, note, doubts, unshown)

    def _ties(self, decided: Numbers, rounds: Indices, known: Numbers) -> dict[str, int]:
        """The rewards that a later decision may or may not have known. `rounds` has the round of each."""
        second = self.decisions.times.second
        if not (decided % second).any() or not (known % second).any():  # a clock that drops the fractions
            decided, known = decided // second, known // second
        first = np.maximum(np.searchsorted(decided, known, side="left"), rounds + 1)
        if not len(tied := first[first < np.searchsorted(decided, known, side="right")]):
            return {}
        doubt = (
            f"The times are too coarse to say what the learner knew: {len(tied):,} of the rewards tie with a later "
            f"decision in {self.decisions.name('time')}, from round {tied.min() + 1:,}. A reward counts as known only "
            "to decisions with a later time. Log finer times, or a counter that both tables share."
        )
        return {doubt: int(tied.min())}
