"""Which arithmetics an audit may use, and the climb through them that encloses a block and proves its identities."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from linucb_check.arithmetic.floats import FloatArray, Floats
from linucb_check.arithmetic.pairs import PAIR_DIGITS, Pairs
from linucb_check.checks import CHECKS, Claim
from linucb_check.replay.block import Block
from linucb_check.replay.certificate import Certificate
from linucb_check.replay.enclosures import Enclosures, state_names, states_used, views
from linucb_check.replay.identities import ACCEPTED_ERROR, Eliminated
from linucb_check.trace.batch import Flags, Indices

if TYPE_CHECKING:
    from linucb_check.replay.one_by_one import OneByOne

RUNGS = ("float", "precise", "exact")
IDENTITIES = [claim for check in CHECKS.values() for claim in check.claims if claim.identity]
_BUFFER = 256  # with its default buffer numpy copies broadcast operands, which doubles the cost of a product
_SLICE = 64  # rounds taken at a time by the arithmetics that hold Python objects


@dataclass(frozen=True)
class Ladder:
    batched: tuple[Any, ...] = ()  # arithmetics for whole blocks; each takes the rounds that the last left open
    digits: int | None = None  # then mpmath at these digits, and no further
    exact: bool = False  # or balls of ample precision and exact arithmetic
    always_exact: bool = False  # prove every identity as an equality; `batched` only encloses


def ladder_for(arithmetic: str, digits: int | None) -> Ladder:
    return {
        "auto": Ladder((Floats(), Pairs()), exact=True),
        "float": Ladder((Floats(),)),
        "precise": Ladder((Pairs(),), PAIR_DIGITS) if digits is None else Ladder((), digits),
        "exact": Ladder((Floats(), Pairs()), exact=True, always_exact=True),
        "exact alone": Ladder(exact=True, always_exact=True),
    }[arithmetic]


@cache
def _keep_freed_memory() -> None:
    """Freeing one large array stops glibc from handing each block's memory back, and faulting it in again."""
    np.empty(31 << 20, np.uint8)


@dataclass
class Replay:
    """A block, enclosed. `errors` bounds each identity's relative error in each round: 0 if exact, ∞ if unknown."""

    block: Block
    ladder: Ladder
    errors: dict[Claim, FloatArray] = field(init=False)
    refuted: dict[Claim, Flags] = field(init=False)
    rung: Indices = field(init=False)  # the finest arithmetic that each round needed, as an index into RUNGS

    def __post_init__(self) -> None:
        _keep_freed_memory()
        block, ladder = self.block, self.ladder
        self.enclosures, self.rung = Enclosures(block), np.zeros(block.size, np.intp)
        self.errors = {claim: np.full(block.size, np.inf) for claim in IDENTITIES}
        self.refuted = {claim: np.zeros(block.size, bool) for claim in IDENTITIES}
        every = open_rounds = np.arange(block.size)
        with np.errstate(all="ignore"):
            np.setbufsize(_BUFFER)
            if ladder.batched:
                self.enclosures.narrow("squared_norm", every, block.offers.largest_squared_norm(), by_state=False)
                if block.theta_star is not None:
                    self.enclosures.narrow("mean", every, block.offers.means(), by_state=False)
            for arithmetic in ladder.batched:
                open_rounds = self._in_batch(arithmetic, open_rounds)
            if self.balls_allowed:
                for first in range(0, len(open_rounds), _SLICE):
                    self._in_balls(open_rounds[first : first + _SLICE])
            if ladder.exact:
                self._in_residues(every if ladder.always_exact else open_rounds)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "balls"}  # Arb does not pickle

    @property
    def balls_allowed(self) -> bool:
        return self.ladder.exact or self.ladder.digits is not None

    def balls_at(self, bits: int) -> "OneByOne":
        from linucb_check.arithmetic.vector import BallField
        from linucb_check.replay.one_by_one import OneByOne

        return OneByOne(self.block, BallField(bits))

    @cached_property
    def balls(self) -> "OneByOne":
        from linucb_check.arithmetic.balls import certifying_bits
        from linucb_check.replay.one_by_one import ample_bits

        digits = self.ladder.digits
        return self.balls_at(ample_bits(self.block) if digits is None else certifying_bits(digits))

    @cached_property
    def rationals(self) -> "OneByOne":
        from linucb_check.arithmetic.vector import Field
        from linucb_check.replay.one_by_one import OneByOne

        return OneByOne(self.block, Field())

    def reached(self, rung: str, rounds: Indices) -> None:
        self.rung[rounds] = np.maximum(self.rung[rounds], RUNGS.index(rung))

    def _record(self, eliminated: Eliminated, rounds: Indices, valid: Flags | bool = True) -> Flags:
        """Keep the bounds on the identities' errors, and say where they are all small enough."""
        accepted = np.full(len(rounds), valid)
        for claim in IDENTITIES:
            error = np.where(valid, claim.evaluate(eliminated), np.inf)
            self.errors[claim][rounds] = np.fmin(self.errors[claim][rounds], error)
            accepted &= error <= ACCEPTED_ERROR
        return accepted

    def _in_batch(self, arithmetic: Any, rounds: Indices) -> Indices:
        if not len(rounds):
            return rounds
        certificate = Certificate(arithmetic, self.block, rounds)
        certificate.narrow(self.enclosures)
        self.reached(arithmetic.name, rounds)
        return rounds[~self._record(certificate.eliminated(), rounds, certificate.certified_rounds)]

    def _in_balls(self, rounds: Indices) -> None:
        block, enclosures, source = self.block, self.enclosures, self.balls
        states = states_used(block, rounds)
        for name in state_names(block):
            enclosures.narrow(name, states, source.of_states(name, states).bounds(), by_state=True)
        for name in ["squared_norm"] + ["mean"] * (block.theta_star is not None):
            enclosures.narrow(name, rounds, source.of_rounds(name, rounds).bounds(), by_state=False)
        for view in views(block):
            estimate, width = (x.bounds() for x in source.scores(view, rounds))
            enclosures.narrow_scores(view, rounds, estimate, width.maximum(0))
        self.reached("precise", rounds)
        if self.ladder.digits is not None:
            from linucb_check.replay.any_digits import eliminate_in_mpmath

            self._record(eliminate_in_mpmath(source, rounds, self.ladder.digits), rounds)

    def _in_residues(self, rounds: Indices) -> None:
        if not len(rounds):
            return
        from linucb_check.replay.modular import Images

        images = Images(self.block, rounds)
        unequal = {claim: np.zeros(len(rounds), bool) for claim in IDENTITIES}
        for eliminated, usable in images:
            for claim in IDENTITIES:
                unequal[claim] |= ((claim.evaluate(eliminated) != 0) & usable).any(axis=0)
        # No prime serves a round whose pivot is truly zero.
        unequal[CHECKS["pivots"].claims[0]] |= ~images.determined
        for claim in IDENTITIES:
            self.errors[claim][rounds] = np.where(images.determined & ~unequal[claim], 0, np.inf)
            self.refuted[claim][rounds] = unequal[claim]
        self.reached("exact", rounds)
