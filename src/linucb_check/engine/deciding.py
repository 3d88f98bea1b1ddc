"""Decide every check in every round of a block: on intervals first, and the rest in finer arithmetic."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np

from linucb_check.allowance.rule import DOUBT_MARGIN
from linucb_check.arithmetic.comparison import Comparison, Num, everywhere
from linucb_check.arithmetic.interval import Interval
from linucb_check.checks import Check, Checks, Claim
from linucb_check.checks.facts import Facts
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.registry import Need
from linucb_check.checks.series import SERIES
from linucb_check.enclose.enclosing import Enclosed, FineValues, say_why
from linucb_check.enclose.enclosures import TrueValues
from linucb_check.enclose.identities import ACCEPTED_ERROR
from linucb_check.enclose.ladder import Rung, climb
from linucb_check.engine.history import BorrowedHistory, IntervalHistory, RereadHistory
from linucb_check.errors import InputError
from linucb_check.trace.batch import Flags, Indices

VALUE_WIDTH = 1e-6  # of a reported value, as a share of max{1, |value|}
_SLICE = 256
Attempt = tuple[Rung, Callable[[Indices], Quantities]]


@dataclass
class Ruling:
    """A check in the rounds of a block. Where it is judged and neither holds nor fails, it is undecided."""

    judged: Flags
    holds: Flags
    fails: Flags
    leaning: Flags  # it fails, but only without its slack
    doubted: Flags  # it is undecided, since its error is above the tolerance but may yet be rounding
    # Each inequality that was judged, on intervals, in all rounds of the block.
    comparisons: dict[Claim, Comparison] = field(default_factory=dict)


class BlockAudit:
    """`q` holds the block's quantities as intervals, and `outcomes` what became of each check that applies."""

    def __init__(
        self,
        checks: Checks,
        facts: Facts,
        fine: FineValues,
        enclosed: Enclosed,
        history: IntervalHistory,
        reread: dict[bool, RereadHistory],
    ) -> None:
        self.checks, self.facts, self.block, self._reread = checks, facts, facts.block, reread
        self.fine, self.enclosed, self.ladder = fine, enclosed, fine.ladder
        if self.ladder.batched and (faint := facts.faint.log_ratios) is not None:
            enclosed.enclosures.narrow_states("log_ratio", np.arange(len(self.block.rows)), faint)
        if facts.has_set.any() and not any(rung.name == "float" for rung in self.ladder.batched):
            facts.geometry.sharpen(np.arange(self.block.size))
        self.q = Quantities(facts, enclosed.enclosures, history)
        self._met: dict[Need, Any] = {}
        self._every, self._none = np.ones(self.block.size, bool), np.zeros(self.block.size, bool)
        self._every.flags.writeable = self._none.flags.writeable = False  # since they are shared
        self.outcomes: dict[str, Ruling] = {}
        self.settled = Counter[str]()  # by check: the rounds whose sides agree, and which a known inequality orders
        if self.block.start == 0 and facts.kind.initial_V:
            climb(enclosed.narrowings(fine), np.flatnonzero(self._is_first_state_wide()), self._narrow_first_state)
        for check in checks.in_order:
            if (outcome := self._decide(check)) is not None:
                self.outcomes[check.id] = outcome
                if check.is_remembered:
                    history.remember(check.id, facts, outcome.holds | outcome.doubted | ~outcome.judged, outcome.fails)
            if check.id == "choice" and self.meeting(SERIES["total_slack"].needs) is not None:
                self._narrow_terms("slack", history.carried(Quantities.total_slack))
                self._narrow_terms("round_certificate", history.carried(Quantities.regret_certificate))

    def meeting(self, needs: Iterable[Need]) -> Flags | None:
        """The rounds that meet all the needs, or None if there is none."""
        rounds = self._every
        for need in needs:
            if need not in self._met:
                met = need.met(self.facts)
                count = np.count_nonzero(met) if isinstance(met, np.ndarray) else None
                self._met[need] = bool(met) if count is None else bool(count) if count in (0, met.size) else met
            met = self._met[need]
            if met is False or (met is not True and not (rounds := rounds & met).any()):
                return None
        return rounds

    def quantities(self, source: TrueValues, rounds: Indices) -> Quantities:
        """Some rounds' quantities in `fine.balls` or `fine.rationals`."""
        return Quantities(self.facts, source, self._reread[source.exact], rounds)

    def with_borrowed_sums(self, rounds: Indices) -> Quantities:
        """In balls, but for the running sums, which would mean going over every earlier round."""
        return Quantities(self.facts, self.fine.balls, BorrowedHistory(self.q, self.fine.balls.field), rounds)

    def _narrowed(self, narrow: Callable[[Indices], object], rounds: Indices) -> Quantities:
        narrow(rounds)
        return Quantities(self.facts, self.enclosed.enclosures, BorrowedHistory(self.q), rounds)

    def narrower(self, with_balls: bool) -> Iterator[Attempt]:
        """Yield the ways to narrow some rounds that need no earlier round again."""
        for narrow in self.enclosed.narrowings(self.fine):
            yield "float", partial(self._narrowed, narrow)
        if self.facts.has_set.any() and not self.ladder.has_balls:  # balls take each set by itself anyway
            yield "float", partial(self._narrowed, self.facts.geometry.sharpen)
        if self.ladder.has_balls and with_balls:
            yield "precise", self.with_borrowed_sums

    def finer(self, claim: Claim) -> Iterator[Attempt]:
        """What to try when intervals leave the claim undecided, cheapest first: a rung, and some rounds' quantities."""
        if claim.quick or claim.is_sparse:
            yield "float", partial(Quantities, self.facts, self.enclosed.enclosures, self.q.history)
        yield from self.narrower(with_balls=claim.long_sum)
        for rung in self.ladder.one_by_one(balls_can_tell=claim.long_sum or not self.block.is_short):
            yield rung, partial(self.quantities, self.fine.on(rung))

    def _is_first_state_wide(self) -> Flags:
        """Whether log D_0 would take over half of a value's width, as one flag."""
        found = self.enclosed.enclosures.of_states("log_ratio", self.block.states_before("fresh", [0])).total()
        return ~(found.hi - found.lo <= VALUE_WIDTH / 2)

    def _narrow_first_state(self, narrow: Callable[[Indices], object], first_round: Indices) -> Flags:
        narrow(first_round)
        return ~self._is_first_state_wide()

    def _narrow_terms(self, name: str, earlier: Num | None) -> None:
        """Narrow the widest of those terms, so that their sum stays narrow and no other round has to be redone."""
        terms, before = getattr(self.q, name), Interval.lift(0 if earlier is None else earlier.bounds())
        room = max(0, 0.9 * VALUE_WIDTH * max(1, before.lo + terms.lo.sum()) - (before.hi - before.lo))

        def widest(share: float) -> Indices:
            """Return the rounds to narrow, if the block would take more than that share of the room."""
            widths = np.where(self.facts.offered_so_far, terms.hi - terms.lo, 0)
            if widths.sum() <= share * room:
                return np.zeros(0, np.intp)
            order = np.argsort(widths)
            return np.sort(order[~(np.cumsum(widths[order]) <= share * room / 2)])

        def settle(share: float, attempt: Attempt, rounds: Indices) -> Flags:
            finer = getattr(attempt[1](rounds), name).bounds()
            terms[rounds] = Interval(np.fmax(terms.lo[rounds], finer.lo), np.fmin(terms.hi[rounds], finer.hi))
            return ~np.isin(rounds, widest(share))

        # Floats are cheap enough to leave room for later blocks. Balls are not.
        left = climb(self.narrower(with_balls=False), widest(0.5), partial(settle, 0.5))
        if len(left) and self.ladder.has_balls and len(rounds := widest(1)):
            say_why(self.block, rounds, "precise arithmetic: floats leave a sum too wide")
            self.enclosed.reached("precise", rounds)
            settle(1, ("precise", self.with_borrowed_sums), rounds)

    def _compare(self, claim: Claim, rounds: Flags) -> Comparison:
        if not claim.is_sparse or everywhere(rounds):
            return (claim.quick or claim.evaluate)(self.q)
        some = np.flatnonzero(rounds)
        return replace(claim.evaluate(Quantities(self.facts, self.q.source, self.q.history, some)), rounds=some)

    def _by_round(self, check: Check, found: Comparison, rounds: int) -> tuple[Flags, Flags]:
        if found.is_settled is not None:
            self.settled[check.id] += int(np.count_nonzero(found.is_settled))
        return found.by_round(rounds)

    def _decide(self, check: Check) -> Ruling | None:
        applying = {
            claim: met for claim in check.claims if (met := self.meeting(check.needs + claim.needs)) is not None
        }
        if not applying:
            return None
        judged = reduce(np.logical_or, applying.values())
        outcome = Ruling(judged, judged, self._none, self._none, self._none)
        for claim, rounds in applying.items():
            if claim.identity:
                holds = self.enclosed.errors[claim.evaluate] <= ACCEPTED_ERROR
                if everywhere(holds):
                    continue
                fails = self.enclosed.refuted[claim.evaluate]
            else:
                found = outcome.comparisons[claim] = self._compare(claim, rounds)
                if found.is_settled is None and everywhere(found.holds):
                    continue
                holds, fails = self._by_round(check, found, self.block.size)
            if not claim.identity and not claim.is_settled and check.group != "rounding":
                above_floor = len(self.facts.above_floor)
                self._refine(check, claim, np.flatnonzero(rounds & ~holds & ~fails & ~outcome.fails), holds, fails)
                if len(self.facts.above_floor) > above_floor:  # the report shows the tolerance that was applied
                    outcome.comparisons[claim] = self._compare(claim, rounds)
            if claim.has_margin and self.facts.above_floor:
                outcome.doubted = outcome.doubted | self._spare(check, claim, np.flatnonzero(rounds & fails), fails)
            if check.group == "input":
                first = self.block.start + int(holds.argmin()) + 1
                raise InputError(f"{check.statement} in round {first}: {claim.text}.")
            if claim.without_slack:
                outcome.leaning = fails & outcome.holds
            outcome.holds, outcome.fails = outcome.holds & (holds | ~rounds), outcome.fails | (fails & rounds)
            outcome.doubted = outcome.doubted & ~outcome.fails
        return outcome

    def _spare(self, check: Check, claim: Claim, failing: Indices, fails: Flags) -> Flags:
        """Decide the failing rounds again with the wide margin, and return those that hold with it."""
        holds, wide = np.zeros_like(fails), partial(claim.evaluate, margin=DOUBT_MARGIN)
        self._refine(check, replace(claim, evaluate=wide, quick=wide), failing, holds, fails)
        return holds

    def _refine(self, check: Check, claim: Claim, open_rounds: Indices, holds: Flags, fails: Flags) -> None:
        def settle(attempt: Attempt, open_rounds: Indices) -> Flags:
            rung, quantities = attempt
            if rung != "float":
                say_why(self.block, open_rounds, f"{rung} arithmetic: floats cannot decide `{check.id}`")
            for rounds in np.split(open_rounds, () if rung == "float" else range(_SLICE, len(open_rounds), _SLICE)):
                holds[rounds], fails[rounds] = self._by_round(check, claim.evaluate(quantities(rounds)), len(rounds))
            self.enclosed.reached(rung, open_rounds)
            return (holds | fails)[open_rounds]

        attempts = self.finer(claim)
        if check.comes_first and not self.ladder.exact:  # what the radius is does not depend on the arithmetic
            attempts = chain(attempts, [("exact", partial(self.quantities, self.fine.rationals))])
        climb(attempts, open_rounds, settle)
