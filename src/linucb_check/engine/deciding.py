"""Decide every check in every round of a block: on intervals first, and the rest in finer arithmetic."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Comparison
from linucb_check.checks import CHECKS, CONDITIONS, Check, Claim
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.registry import Need
from linucb_check.engine.history import BorrowedHistory, IntervalHistory, RereadHistory
from linucb_check.engine.ladder import Replay
from linucb_check.replay.identities import ACCEPTED_ERROR
from linucb_check.replay.scene import Scene
from linucb_check.trace.batch import Flags, Indices

_SLICE = 256
# The slack and the true L depend on these two verdicts, so they come first.
_DECISIVE = ("choice", "feature_norm")
_ORDER = [CHECKS[id] for id in _DECISIVE] + [c for c in (CONDITIONS | CHECKS).values() if c.id not in _DECISIVE]


@dataclass
class Outcome:
    """A check in the rounds of a block. Where it is judged and neither holds nor fails, it is undecided."""

    judged: Flags
    holds: Flags
    fails: Flags
    leaning: Flags  # it fails, but only without its slack
    # Each inequality that was judged, on intervals, in all rounds of the block.
    comparisons: dict[Claim, Comparison] = field(default_factory=dict)


class BlockAudit:
    """`q` holds the block's quantities as intervals, and `outcomes` what became of each check that applies."""

    def __init__(
        self, scene: Scene, replay: Replay, history: IntervalHistory, reread: dict[bool, RereadHistory]
    ) -> None:
        self.scene, self.replay, self.block, self._reread = scene, replay, scene.block, reread
        self.q = Quantities(scene, replay.enclosures, history)
        self._met: dict[Need, Any] = {}
        self.outcomes: dict[str, Outcome] = {}
        for check in _ORDER:
            if (outcome := self._decide(check)) is not None:
                self.outcomes[check.id] = outcome
                if check.id in _DECISIVE:
                    history.remember(check.id, scene, outcome.holds | ~outcome.judged, outcome.fails)

    def meeting(self, needs: Iterable[Need]) -> Flags | None:
        """The rounds that meet all the needs, or None if there is none."""
        rounds = np.ones(self.block.size, bool)
        for need in needs:
            if need not in self._met:
                met = need.met(self.scene)
                self._met[need] = True if np.all(met) else met if np.any(met) else False
            if self._met[need] is False:
                return None
            if self._met[need] is not True:
                rounds &= self._met[need]
        return rounds if rounds.any() else None

    def quantities(self, source: Any, rounds: Indices) -> Quantities:
        """Some rounds' quantities in `replay.balls` or `replay.rationals`."""
        return Quantities(self.scene, source, self._reread[source.exact], rounds)

    def with_borrowed_sums(self, rounds: Indices) -> Quantities:
        """In balls, but for the running sums, which would mean going over every earlier round."""
        return Quantities(self.scene, self.replay.balls, BorrowedHistory(self.q, self.replay.balls.field), rounds)

    def finer(self, claim: Claim) -> Iterator[tuple[str, Callable[[Indices], Quantities]]]:
        """What to try when intervals leave the claim undecided, cheapest first: a rung, and some rounds' quantities."""
        replay = self.replay
        if claim.quick:
            yield "float", partial(Quantities, self.scene, replay.enclosures, self.q.history)
        if replay.balls_allowed and claim.long_sum:
            yield "precise", self.with_borrowed_sums
        if replay.balls_allowed and not (replay.ladder.exact and not claim.long_sum and replay.rationals.is_short):
            yield "precise", partial(self.quantities, replay.balls)
        if replay.ladder.exact:
            yield "exact", partial(self.quantities, replay.rationals)

    def _decide(self, check: Check) -> Outcome | None:
        asked = {claim: self.meeting(check.needs + claim.needs) for claim in check.claims}
        applying = {claim: rounds for claim, rounds in asked.items() if rounds is not None}
        if not applying:
            return None
        judged = reduce(np.logical_or, applying.values())
        outcome = Outcome(judged, judged.copy(), *np.zeros((2, self.block.size), bool))
        for claim, rounds in applying.items():
            if claim.identity:
                holds, fails = self.replay.errors[claim] <= ACCEPTED_ERROR, self.replay.refuted[claim]
            else:
                outcome.comparisons[claim] = (claim.quick or claim.evaluate)(self.q)
                holds, fails = outcome.comparisons[claim].by_round(self.block.size)
            if holds.all():
                continue
            if not claim.identity and check.group != "rounding":
                self._refine(claim, np.flatnonzero(rounds & ~holds & ~fails & ~outcome.fails), holds, fails)
            if claim.without_slack:
                outcome.leaning = fails & outcome.holds
            outcome.holds &= holds | ~rounds
            outcome.fails |= fails & rounds
        return outcome

    def _refine(self, claim: Claim, open_rounds: Indices, holds: Flags, fails: Flags) -> None:
        for rung, quantities in self.finer(claim) if len(open_rounds) else ():
            step = len(open_rounds) if rung == "float" else _SLICE
            for first in range(0, len(open_rounds), step):
                rounds = open_rounds[first : first + step]
                holds[rounds], fails[rounds] = claim.evaluate(quantities(rounds)).by_round(len(rounds))
            self.replay.reached(rung, open_rounds)
            open_rounds = open_rounds[~(holds | fails)[open_rounds]]
            if not len(open_rounds):
                return
