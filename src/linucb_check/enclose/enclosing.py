"""The climb that puts intervals around a block's true values, and proves the identities of its eliminations."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.enclose.efforts import Effort, Efforts
from linucb_check.enclose.enclosures import Enclosures, freshnesses, matrix_states, state_names, states_used
from linucb_check.enclose.identities import ACCEPTED_ERROR, Eliminated
from linucb_check.enclose.in_batch import InBatch
from linucb_check.enclose.in_stretches import InStretches
from linucb_check.enclose.ladder import RUNGS, BatchedRung, Ladder, Rung, climb
from linucb_check.enclose.rebasing import Rebased, rescaled
from linucb_check.model.block import Block
from linucb_check.model.changes import refill
from linucb_check.trace.batch import Flags, Indices

if TYPE_CHECKING:
    from linucb_check.enclose.one_by_one import OneByOne

Identity = Callable[[Eliminated], FloatArray]
_LOG = logging.getLogger(__name__)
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
        self._efforts = Efforts(block) if ladder.bordered else None
        every, steps = np.arange(block.size), [partial(self._in_batch, rung, fine) for rung in ladder.batched]
        if self._efforts is not None:
            place = 0 if self._efforts.come_first else 1
            steps[place:place] = [
                partial(self._in_stretches, self._efforts, effort, fine) for effort in self._efforts.to_certify
            ]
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

    def narrowings(self, fine: FineValues) -> Iterator[Callable[[Indices], object]]:
        """Yield the ways to narrow some rounds further in floats, the cheapest first."""
        if (efforts := self._efforts) is not None:
            for effort in efforts.to_narrow:
                yield partial(self._in_stretches, efforts, effort, fine, narrowing=True)

    def _in_stretches(
        self, efforts: Efforts, effort: Effort, fine: FineValues, open_rounds: Indices, narrowing: bool = False
    ) -> Flags:
        """Spend the effort on those of the rounds that it may help, and return which of them it certifies."""
        wanted = (efforts.may_narrow if narrowing else efforts.may_certify)(effort, open_rounds)
        if not len(rounds := open_rounds[wanted]):
            return wanted
        block = fine.rescaled.block
        if effort.length(block.d) == 1:
            say_why(block, rounds, "a factorisation each: their updates are large beside V, or a check is close")
        elif len(rounds) == block.size and block.leading.keeps is not None and refill(block.settings):
            say_why(block, rounds, "a factorisation after each discount, since it keeps λI")
        most_error = np.inf if effort.splits else ACCEPTED_ERROR / 2  # `det_ratio` has the errors of two states
        stretches = InStretches(block, rounds, effort, not self.is_eliminated[-1], most_error)
        if stretches.is_abandoned:
            efforts.need_splits(rounds, effort.splits + 1)
            return np.zeros_like(wanted)
        stretches.narrow(fine.rescaled.writing_to(self.enclosures))
        efforts.note(effort, rounds, stretches.is_screened, *stretches.errors_by_source)
        if stretches.is_contradicted:  # no later pass can be trusted either
            efforts.give_up()
        self.is_eliminated[-1] |= stretches.has_eliminated
        valid = stretches.certified_rounds & ((rounds < block.size - 1) | self.is_eliminated[-1])
        wanted[wanted] = self._record(stretches.eliminated(), block, rounds, valid) <= ACCEPTED_ERROR
        return wanted

    def _in_batch(self, rung: BatchedRung, fine: FineValues, rounds: Indices) -> Flags:
        rebased = fine.rescaled
        if rung != fine.ladder.batched[0]:
            say_why(rebased.block, rounds, "Gauss–Jordan in float pairs: V is too ill-conditioned for floats")
        batch = InBatch(rung.arithmetic, rung.propose, rebased.block, rounds)
        batch.narrow(rebased.writing_to(self.enclosures))
        self.reached(rung.name, rounds)
        self.is_eliminated[rounds] = True
        return self._record(batch.eliminated(), rebased.block, rounds, batch.certified_rounds) <= ACCEPTED_ERROR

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
