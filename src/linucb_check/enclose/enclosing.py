"""The climb that puts intervals around a block's true values, and proves the identities of its eliminations."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.enclose.enclosures import Enclosures, freshnesses, matrix_states, state_names, states_used
from linucb_check.enclose.identities import ACCEPTED_ERROR, Eliminated
from linucb_check.enclose.in_batch import InBatch
from linucb_check.enclose.in_stretches import NARROWING, ONE_BY_ONE, PLAIN, Effort, InStretches, efforts_for, suits
from linucb_check.enclose.ladder import RUNGS, BatchedRung, Ladder, Rung, climb
from linucb_check.enclose.rebasing import Rebased, repays_whitening, rescaled, whitened
from linucb_check.model.block import Block
from linucb_check.model.changes import refill
from linucb_check.trace.batch import Flags, Indices

if TYPE_CHECKING:
    from linucb_check.enclose.one_by_one import OneByOne

Identity = Callable[[Eliminated], FloatArray]
_LOG = logging.getLogger(__name__)
_FEW_OPERATIONS = 1 << 20  # for which Gauss–Jordan costs less than the set-up of one more bordered pass
_BUFFER = 256  # with its default buffer numpy copies broadcast operands, which doubles the cost of a product
_SLICE = 64  # rounds taken at a time by the arithmetics that hold Python objects


@cache
def _keep_freed_memory() -> None:
    """Freeing one large array stops glibc from faulting each block's memory in anew, which adds a third to the time."""
    np.empty(31 << 20, np.uint8)


def say_why(block: Block, rounds: Indices, need: str) -> None:
    """Log what some rounds need that is slow, and why. The command shows it beside its progress bar."""
    first = f"{block.start + rounds[0] + 1:,}"
    subject = f"Round {first} needs" if len(rounds) == 1 else f"{len(rounds):,} rounds from round {first} need"
    _LOG.info("%s %s", subject, need)


class FineValues:
    """A block's true values in balls and in exact numbers. Most audits need neither, and so never import FLINT."""

    def __init__(self, block: Block, ladder: Ladder) -> None:
        self.block, self.ladder = block, ladder

    @cached_property
    def rescaled(self) -> Rebased:
        """The block as the batched arithmetics take it."""
        with np.errstate(all="ignore"):
            return rescaled(self.block)

    def on(self, rung: Rung) -> "OneByOne":
        return self.rationals if rung == "exact" else self.balls

    def in_bits(self, bits: int | None) -> "OneByOne":
        """With None, exact."""
        from linucb_check.arithmetic.vector import BallField, Field
        from linucb_check.enclose.one_by_one import OneByOne

        return OneByOne(self.block, Field() if bits is None else BallField(bits))

    @cached_property
    def balls(self) -> "OneByOne":
        from linucb_check.enclose.one_by_one import bits_for

        return self.in_bits(bits_for(self.block, self.ladder.digits))

    @cached_property
    def rationals(self) -> "OneByOne":
        return self.in_bits(None)


class Enclosed:
    """`errors` bounds each identity's relative error in each round: 0 if exact, ∞ if unknown. It holds only arrays."""

    def __init__(self, fine: FineValues, identities: Sequence[Identity]) -> None:
        _keep_freed_memory()
        block, ladder = fine.block, fine.ladder
        self.enclosures = Enclosures(len(block.rows), block.size, matrix_states(block))
        self.is_eliminated = np.zeros(block.size, bool)  # whether each round has had a full Gauss–Jordan
        self.rung = np.zeros(block.size, np.intp)  # the finest that each round needed, as an index into RUNGS
        self.errors = {identity: np.full(block.size, np.inf) for identity in identities}
        self.refuted = {identity: np.zeros(block.size, bool) for identity in identities}
        self.measured: list[Any] = []
        self._efforts = efforts_for(block) if ladder.bordered and suits(block) else []
        self._climbs = len(ladder.batched) > 1
        self._tried: dict[Effort, Flags] = {}  # the rounds that each has been spent on
        self._splits = np.zeros(block.size, np.intp)  # the fewest that each round's states have shown to need
        every = np.arange(block.size)
        steps = [partial(self._in_batch, rung, fine.rescaled) for rung in ladder.batched]
        if ladder.bordered:  # whitening helps where Gauss–Jordan in floats fails, and costs less if stretches suit
            steps.insert(0 if self._efforts else 1, partial(self._whitened, fine))
        steps[:0] = [partial(self._in_stretches, effort, fine.rescaled) for effort in self._efforts]
        steps += [partial(self._in_balls, fine)] * ladder.has_balls
        with np.errstate(all="ignore"):
            np.setbufsize(_BUFFER)
            if ladder.always_exact and not ladder.batched:
                self._in_residues(fine, every, solve=True)
                return
            if ladder.batched:
                fine.rescaled.writing_to(self.enclosures).narrow_offers(fine.rescaled.block)
            left = climb(steps, every, lambda step, rounds: step(rounds))
            if ladder.exact and (ladder.always_exact or len(left)):
                self._in_residues(fine, every if ladder.always_exact else left)

    def reached(self, rung: Rung, rounds: Indices) -> None:
        self.rung[rounds] = np.maximum(self.rung[rounds], RUNGS.index(rung))

    def _record(self, eliminated: Eliminated, block: Block, rounds: Indices, valid: Flags | bool = True) -> FloatArray:
        """Keep the bounds on the identities' errors, and return the largest of each round."""
        largest, made = np.where(valid, np.zeros(len(rounds)), np.inf), block.made_by(rounds)
        for identity, errors in self.errors.items():
            error = np.where(valid, made.by_round(np.maximum, identity(eliminated)), np.inf)
            errors[rounds] = np.fmin(errors[rounds], error)
            largest = np.maximum(largest, error)
        return largest

    def narrowings(self, fine: FineValues) -> Iterator[Callable[[Indices], None]]:
        """Yield the ways to narrow some rounds further in floats, the cheapest first."""
        for effort in NARROWING if self._efforts else ():
            yield partial(self._narrow, effort, fine)

    def _narrow(self, effort: Effort, fine: FineValues, rounds: Indices) -> None:
        rounds = rounds[~self._has_tried(effort)[rounds] & (self._splits[rounds] <= effort.splits)]
        if len(rounds):
            self._pass(effort, fine.rescaled, rounds)

    def _has_tried(self, effort: Effort) -> Flags:
        return self._tried.setdefault(effort, np.zeros(len(self.rung), bool))

    def _in_stretches(self, effort: Effort, rebased: Rebased, rounds: Indices) -> Flags:
        """Spend the effort on those of the rounds that it may settle."""
        block, is_first = rebased.block, not self._tried
        # Splitting mends only the first state of a stretch, and a shorter stretch only the later ones.
        needed = np.maximum(self._splits[rounds], self._efforts[0].splits if self._efforts else 0)
        is_long = effort.shorter == 1 and not is_first
        wanted = needed == effort.splits if is_long or effort.splits > 1 else needed <= effort.splits
        wanted |= (effort == ONE_BY_ONE) & (needed <= effort.splits)
        if not is_first and (len(rounds) * block.d + rounds[-1]) * block.d**2 <= _FEW_OPERATIONS:
            wanted[:] = False
        if wanted.any():
            # A plain pass leaves room for the errors of all lanes to add up in a value.
            limit = ACCEPTED_ERROR / (
                1 if effort.splits else 2 if block.settings.initial_V is None else 2 * block.lanes
            )
            errors, stretches = self._pass(effort, rebased, rounds[wanted])
            ill_conditioned = rounds[wanted][stretches.ill_conditioned_rounds(limit / 4)]
            self._splits[ill_conditioned] = np.maximum(self._splits[ill_conditioned], effort.splits + 1)
            wanted[wanted] = errors <= limit
        return wanted

    def _pass(self, effort: Effort, rebased: Rebased, rounds: Indices) -> tuple[FloatArray, InStretches]:
        if not self._tried and rebased.block.leading.keeps is not None and refill(rebased.block.settings):
            say_why(rebased.block, rounds, "a factorisation after each discount, since it keeps λI")
        if effort.shorter == ONE_BY_ONE.shorter:
            say_why(
                rebased.block, rounds, "a factorisation each: their updates are large beside V, or a check is close"
            )
        stretches = InStretches(rebased.block, rounds, effort, holds_last=not self.is_eliminated[-1])
        stretches.narrow(rebased.writing_to(self.enclosures))
        self.is_eliminated[-1] |= stretches.has_eliminated
        if stretches.is_contradicted:  # no later pass can be trusted either
            self._efforts, self._splits[:] = [], ONE_BY_ONE.splits + 1
        self._has_tried(effort)[rounds] = True
        self._has_tried(PLAIN)[rounds] |= not stretches.is_screened
        is_held = (rounds < len(self.rung) - 1) | self.is_eliminated[-1]
        valid = stretches.certified_rounds & is_held
        return self._record(stretches.eliminated(), rebased.block, rounds, valid), stretches

    def _in_batch(self, rung: BatchedRung, rebased: Rebased, rounds: Indices) -> Flags:
        if self._climbs and (self._efforts or rung.name != "float"):
            say_why(rebased.block, rounds, f"Gauss–Jordan in {rung.name} arithmetic: V is ill-conditioned")
        batch = InBatch(rung.arithmetic, rung.propose, rebased.block, rounds)
        batch.narrow(rebased.writing_to(self.enclosures))
        self.reached(rung.name, rounds)
        self.is_eliminated[rounds] = True
        return self._record(batch.eliminated(), rebased.block, rounds, batch.certified_rounds) <= ACCEPTED_ERROR

    def _whitened(self, fine: FineValues, rounds: Indices) -> Flags:
        """The float rungs again, in a better basis."""
        if not repays_whitening(fine.block, rounds) or (other := whitened(fine.rescaled)) is None:
            return np.zeros(len(rounds), bool)
        steps = [lambda work: self._pass(PLAIN, other, work)[0] <= ACCEPTED_ERROR] if self._efforts else []
        steps.append(partial(self._in_batch, fine.ladder.batched[0], other))
        return ~np.isin(rounds, climb(steps, rounds, lambda step, work: step(work)))

    def _in_balls(self, fine: FineValues, open_rounds: Indices) -> Flags:
        """Balls only enclose. The identities are left to mpmath, or to exact arithmetic."""
        block, enclosures, source, digits = fine.block, self.enclosures, fine.balls, fine.ladder.digits
        if digits is None and block.is_long and not fine.ladder.always_exact:
            digits = source.field.bits // 8  # exact arithmetic would cost more in each round than in the last
        if fine.ladder.batched:
            say_why(block, open_rounds, "Arb balls: floats cannot hold their numbers, or V is all but singular")
        accepted = np.zeros(block.size, bool)
        for rounds in np.split(open_rounds, range(_SLICE, len(open_rounds), _SLICE)):
            states = states_used(block, rounds)
            for name in state_names(block):
                if len(wanted := np.intersect1d(states, matrix_states(block).get(name, states))):
                    enclosures.narrow_states(name, wanted, source.of_states(name, wanted).bounds())
            enclosures.narrow_rounds("squared_norm", rounds, source.of_rounds("squared_norm", rounds).bounds())
            if block.theta_star is not None:
                enclosures.narrow_rounds("mean", rounds, source.of_rounds("mean", rounds).bounds())
            for freshness in freshnesses(block):
                estimate, width = (x.bounds() for x in source.scores(freshness, rounds))
                enclosures.narrow_scores(freshness, rounds, estimate, width.maximum(0))
            if digits is not None:
                from linucb_check.enclose.any_digits import eliminate_in_mpmath

                errors = self._record(eliminate_in_mpmath(source, rounds, digits), block, rounds)
                accepted[rounds], self.is_eliminated[rounds] = errors <= ACCEPTED_ERROR, True
        self.reached("precise", open_rounds)
        return accepted[open_rounds]

    def _in_residues(self, fine: FineValues, rounds: Indices, solve: bool = False) -> None:
        """With `solve`, its solutions enclose the whole block, and balls only what they leave wide."""
        from linucb_check.enclose.from_solutions import FromSolutions
        from linucb_check.enclose.modular import ExactElimination

        block, made, measure = fine.block, fine.block.made_by(rounds), fine.ladder.measure
        elimination = ExactElimination(fine.rationals, made, self.errors)
        if solve:
            enclosing = FromSolutions(block, self.enclosures)
            for solutions in elimination.run_and_solve(states_used(block, rounds)):
                enclosing.take(solutions)
                self.measured += [] if measure is None else [measure(fine, solutions)]
            if len(wide := rounds[~enclosing.finish()]):
                self._in_balls(fine, wide)
        else:
            elimination.run()
        for identity, errors in self.errors.items():
            errors[rounds] = made.by_round(np.maximum, np.where(elimination.proved[identity], 0, np.inf))
            self.refuted[identity][rounds] = made.by_round(np.logical_or, elimination.refuted[identity])
        self.reached("exact", rounds)
        self.is_eliminated[rounds] = True
