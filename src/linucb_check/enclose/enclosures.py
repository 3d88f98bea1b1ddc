"""Float intervals around everything that the checks read from a block."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np

from linucb_check.arithmetic.certificate import TO_FLOAT
from linucb_check.arithmetic.comparison import Num
from linucb_check.arithmetic.floats import SAFETY
from linucb_check.arithmetic.interval import Interval
from linucb_check.enclose.identities import Near
from linucb_check.model.block import Block, Freshness, Made
from linucb_check.trace.batch import Flags, Indices
from linucb_check.trace.kind import Kind

# `log_ratio` is log(det V/λ^d), and `squared_error` is ‖θ̂ − θ*‖² in the V norm. `gain` is the w·u of the update that
# made the state; it is asked for only where a block is not plain.
StateValue = Literal["log_ratio", "squared_error", "gain", "V", "b", "W", "theta"]
# `mean` is (K, rounds), and `squared_norm` the largest offered.
RoundValue = Literal["mean", "squared_norm"]
LOGGED_ARRAYS: tuple[StateValue, ...] = ("V", "b", "W", "theta")
Restore = Callable[[str, Interval], Interval]  # from other coordinates, by the name of the value


class TrueValues(Protocol):
    """A block's true values, in one number type. The last axis of each result follows `states` or `rounds`."""

    exact: bool

    def lift(self, value: Any) -> Num: ...

    def adopt(self, reals: Any) -> Num:
        """An object array of exact reals."""

    def of_states(self, name: StateValue, states: Indices) -> Num: ...

    def of_rounds(self, name: RoundValue, rounds: Any) -> Num: ...

    def scores(self, freshness: Freshness, rounds: Any) -> tuple[Num, Num]:
        """⟨θ̂, a⟩ and √(aᵀWa), each (K, rounds)."""


def state_names(block: Block) -> list[StateValue]:
    """What the checks will ask `of_states`."""
    error: list[StateValue] = [] if block.theta_star is None else ["squared_error"]
    gain: list[StateValue] = [] if block.is_plain else ["gain"]
    return ["log_ratio", *error, *gain, *(name for name in LOGGED_ARRAYS if name in block.batch.logged)]


def matrix_states(block: Block) -> dict[StateValue, Indices]:
    """Return the states in which V and W are wanted, since a table of all would not fit in memory."""
    names: tuple[StateValue, ...] = ("V", "W")
    return {name: block.states_logging(name) for name in names if name in block.batch.logged}


def freshnesses(block: Block) -> list[Freshness]:
    return ["fresh", "held"] if block.batched else ["fresh"]


def states_used(block: Block, rounds: Indices) -> Indices:
    used = np.zeros(len(block.rows), bool)
    for freshness in freshnesses(block):
        used[block.states_before(freshness, rounds)] = True
    made = block.made_by(rounds)
    used[made.states] = used[made.earlier] = used[block.held_after[rounds]] = used[block.states_after(rounds)] = True
    return np.flatnonzero(used)


def _or_unknown(found: Interval, certified: Flags) -> Interval:
    return found if certified.all() else found.where(certified, Interval.unknown(()))


class Enclosures:
    """A `TrueValues` of intervals. Finer arithmetic narrows the entries that coarser arithmetic left wide."""

    exact = False
    _restore: Restore | None = None

    def __init__(self, states: int, rounds: int, kept: Mapping[StateValue, Indices] | None = None) -> None:
        """`kept` lists the only states in which some values are wanted. In any other they are unknown."""
        self._states, self._rounds, self._tables, self._kept = states, rounds, dict[str, Interval](), kept or {}

    def through(self, restore: Restore) -> "Enclosures":
        """These same tables, for a rung that works in other coordinates."""
        view = copy.copy(self)
        view._restore = restore
        return view

    def _narrow(self, name: str, size: int, index: Indices, found: Interval) -> None:
        found = found if self._restore is None else self._restore(name, found)
        if name not in self._tables:
            if len(index) == size:
                self._tables[name] = found
                return
            self._tables[name] = Interval.unknown((*found.lo.shape[:-1], size))
        old = self._tables[name][..., index]
        self._tables[name][..., index] = Interval(np.maximum(old.lo, found.lo), np.minimum(old.hi, found.hi))

    def narrow_states(self, name: StateValue, states: Indices, found: Interval) -> None:
        if (kept := self._kept.get(name)) is None:
            self._narrow(name, self._states, states, found)
        elif (is_kept := np.isin(states, kept)).any():
            found = found if is_kept.all() else found[..., is_kept]
            self._narrow(name, len(kept), np.searchsorted(kept, states[is_kept]), found)

    def narrow_rounds(self, name: RoundValue, rounds: Indices, found: Interval) -> None:
        self._narrow(name, self._rounds, rounds, found)

    def narrow_scores(self, freshness: Freshness, rounds: Indices, estimate: Interval, width: Interval) -> None:
        self._narrow(f"{freshness} estimate", self._rounds, rounds, estimate)
        self._narrow(f"{freshness} width", self._rounds, rounds, width)

    # From a rung, whose results hold only where they are certified

    def take_states(
        self, block: Block, states: Indices, found: Mapping[StateValue, Interval], certified: Flags
    ) -> None:
        # V = λI, and the ratio is 1 by definition
        untouched = (block.updates_held[states] == 0) & Kind.declared(block.settings).keeps_lam
        for name, interval in found.items():
            known = interval.where(~untouched, 0) if name == "log_ratio" else interval
            self.narrow_states(name, states, _or_unknown(known, certified))

    def take_gains(self, made: Made, gains: Near[Any], certified_rounds: Flags) -> None:
        gain = gains.arithmetic.approximate(gains.value)
        # (U) A weight may be so small that it underflows, and u is below 2⁴⁹².
        found = Interval.around(gain, gain * (SAFETY * gains.error + TO_FLOAT) + 2.0**-500)
        found = _or_unknown(found, certified_rounds[made.owners])
        self.narrow_states("gain", made.states[made.is_update], found[made.is_update])

    def take_scores(self, freshness: Freshness, rounds: Indices, scores: Sequence[Interval], certified: Flags) -> None:
        self.narrow_scores(freshness, rounds, *(_or_unknown(part, certified) for part in scores))

    def narrow_offers(self, block: Block) -> None:
        """By what needs no elimination."""
        self.narrow_rounds("squared_norm", np.arange(block.size), block.offers.largest_squared_norm())
        if block.theta_star is not None:
            self.narrow_rounds("mean", np.arange(block.size), block.offers.means)

    def lift(self, value: Any) -> Interval:
        return Interval.lift(value)

    def adopt(self, reals: Any) -> Interval:
        from linucb_check.arithmetic.vector import Field, Vector

        return Vector(reals, Field()).bounds()

    def of_states(self, name: StateValue, states: Indices) -> Interval:
        if (kept := self._kept.get(name)) is None:
            return self._tables[name].take(states)
        return _or_unknown(self._tables[name].take(np.searchsorted(kept, states) % len(kept)), np.isin(states, kept))

    def of_rounds(self, name: RoundValue, rounds: Any) -> Interval:
        return self._tables[name][..., rounds]

    def scores(self, freshness: Freshness, rounds: Any) -> tuple[Interval, Interval]:
        return self._tables[f"{freshness} estimate"][..., rounds], self._tables[f"{freshness} width"][..., rounds]
