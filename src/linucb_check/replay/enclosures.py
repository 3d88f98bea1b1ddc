"""Float intervals around everything that the checks read from a block."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from linucb_check.arithmetic.comparison import Num
from linucb_check.arithmetic.interval import Interval
from linucb_check.replay.block import Block, View
from linucb_check.trace.batch import Indices

LOGGED_ARRAYS = ("V", "b", "W", "theta")


class Source(Protocol):
    """A block's true values, in one number type. The last axis of each result follows `states` or `rounds`."""

    exact: bool

    def lift(self, value: Any) -> Num: ...

    def adopt(self, reals: Any) -> Num:
        """An object array of exact reals."""

    def of_states(self, name: str, states: Indices) -> Num:
        """`log_ratio` is log(det V/λ^d), `squared_error` is ‖θ̂ − θ*‖² in the V norm; or one of LOGGED_ARRAYS."""

    def of_rounds(self, name: str, rounds: Any) -> Num:
        """`mean` (K, rounds) or `squared_norm`, the largest offered."""

    def scores(self, view: View, rounds: Any) -> tuple[Num, Num]:
        """⟨θ̂, a⟩ and √(aᵀWa), each (K, rounds)."""


def state_names(block: Block) -> list[str]:
    """What the checks will ask `of_states`."""
    error = [] if block.theta_star is None else ["squared_error"]
    return ["log_ratio", *error, *(name for name in LOGGED_ARRAYS if name in block.batch.logged)]


def views(block: Block) -> list[View]:
    return ["fresh", "held"] if block.batched else ["fresh"]


def states_used(block: Block, rounds: Indices) -> Indices:
    used = np.zeros(len(block.rows), bool)
    for view in views(block):
        used[block.states_before(view, rounds)] = True
    used[block.after[rounds]] = used[block.held_after[rounds]] = True
    return np.flatnonzero(used)


@dataclass
class Enclosures:
    """A `Source` of intervals. Finer arithmetic narrows the entries that coarser arithmetic left wide."""

    block: Block
    exact: bool = False
    _tables: dict[str, Interval] = field(default_factory=dict)

    def narrow(self, name: str, index: Indices, found: Interval, *, by_state: bool) -> None:
        size = len(self.block.rows) if by_state else self.block.size
        if name not in self._tables:
            if len(index) == size:
                self._tables[name] = found
                return
            self._tables[name] = Interval.unknown((*found.lo.shape[:-1], size))
        old = self._tables[name][..., index]
        self._tables[name][..., index] = Interval(np.maximum(old.lo, found.lo), np.minimum(old.hi, found.hi))

    def narrow_scores(self, view: View, rounds: Indices, estimate: Interval, width: Interval) -> None:
        self.narrow(f"{view} estimate", rounds, estimate, by_state=False)
        self.narrow(f"{view} width", rounds, width, by_state=False)

    def lift(self, value: Any) -> Interval:
        return Interval.lift(value)

    def adopt(self, reals: Any) -> Interval:
        from linucb_check.arithmetic.vector import Field, Vector

        return Vector(reals, Field()).bounds()

    def of_states(self, name: str, states: Indices) -> Interval:
        return self._tables[name].take(states)

    def of_rounds(self, name: str, rounds: Any) -> Interval:
        return self._tables[name][..., rounds]

    def scores(self, view: View, rounds: Any) -> tuple[Interval, Interval]:
        return self.of_rounds(f"{view} estimate", rounds), self.of_rounds(f"{view} width", rounds)
