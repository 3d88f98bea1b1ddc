"""Which pass of the bordered elimination to spend on which rounds. No bound depends on these choices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from linucb_check.enclose.identities import ACCEPTED_ERROR
from linucb_check.model.block import Block
from linucb_check.model.changes import refill
from linucb_check.model.sets import SetsOnOffer
from linucb_check.trace.batch import Flags, Indices

LEAST_FEATURES = 14  # below this, a fresh elimination in each round is as quick
_LEAST_IF_SHORT = 48  # the same, where a discount ends a stretch every few rounds
_LEAST_TO_SPLIT = 96  # from here on, only split products resolve float64's tolerance
_LENGTHS = (40, 256)  # the most states of a stretch, which are about d
# What a pass and each of its stretches cost, and an operation in pairs, in operations of Gauss–Jordan in floats.
_PASS, _STRETCH, _IN_PAIRS = 1 << 20, 1 << 15, 25


@dataclass(frozen=True)
class Effort:
    """How hard a pass tries. Splitting mends the first state of a stretch, and a shorter stretch the later ones."""

    splits: int = 0  # of the products that make the first states and their residuals. Each gains some 20 bits
    shorter: float = 1  # stretches, by this factor, since large updates make a long one cancel
    screens: bool = False

    def length(self, d: int) -> float:
        """Return the most states that a stretch may have."""
        return max(1, min(max(d - 16, _LENGTHS[0]), _LENGTHS[1]) / self.shorter)


SCREENED, PLAIN, ACCURATE, ONE_BY_ONE = Effort(screens=True), Effort(), Effort(1), Effort(2, math.inf)
_SHORT = [Effort(splits, 12) for splits in (0, 1, 2)]
TO_CERTIFY = (SCREENED, ACCURATE, Effort(2), *_SHORT, Effort(1, math.inf), ONE_BY_ONE)
_TO_NARROW = (PLAIN, ACCURATE, *_SHORT[1:], ONE_BY_ONE)


def restarts(block: Block) -> Flags:
    """Return which states cannot follow another in a stretch: anchors, and those after a discount that keeps λI."""
    found = (block.leading.factors("keeps") != 1) & (refill(block.settings) != 0)
    found[block.starts[:-1]] = True
    return found


class Efforts:
    """What has been tried on a block's rounds, and what that showed them to need."""

    def __init__(self, block: Block) -> None:
        self._d, self._size = block.d, block.size
        self._rounds_between_restarts = math.inf
        if block.leading.keeps is not None:
            self._rounds_between_restarts = block.size / max(1e-9, restarts(block).sum() - len(block.anchors))
        least = LEAST_FEATURES if self._rounds_between_restarts >= 16 else _LEAST_IF_SHORT
        # Otherwise Gauss–Jordan in floats comes first. A ball or ellipsoid needs its W in every round.
        self.come_first = block.d >= least and not (block.batch.sets and SetsOnOffer(block).curved.any())
        logs = block.batch.logged.keys() & {"scores", "theta", "W", "det", "logdet"}
        is_demanding = bool(logs) and block.settings.dtype != "float32" and block.d >= _LEAST_TO_SPLIT
        self._splits = np.full(block.size, int(is_demanding or not self.come_first))  # the fewest that each round needs
        self._tried: dict[Effort, Flags] = {}
        # A plain pass leaves room for the errors of a first state in each lane to add up in a value.
        self._plain_limit = ACCEPTED_ERROR / (2 if block.settings.initial_V is None else 2 * block.lanes)

    @property
    def to_narrow(self) -> Sequence[Effort]:
        """Those for rounds that are certified, but too wide for a check."""
        return _TO_NARROW if self.come_first or self._tried else ()

    def limit(self, effort: Effort) -> float:
        """Return the largest error of an identity with which that effort settles a round."""
        return ACCEPTED_ERROR if effort.splits else self._plain_limit

    def may_certify(self, effort: Effort, rounds: Indices) -> Flags:
        """Return which of the open rounds that effort may settle, if it costs less than Gauss–Jordan would."""
        needed = self._splits[rounds]
        is_further = effort == ONE_BY_ONE or (effort.shorter > 1 and effort.splits < 2)
        wanted = needed <= effort.splits if is_further else needed == effort.splits
        if self.come_first and not self._tried:
            return wanted
        count = np.count_nonzero(wanted)
        stretches = count / min(effort.length(self._d), self._rounds_between_restarts)
        saved = (count * self._d + rounds[-1] * (count > 0)) * self._d**2 * (_IN_PAIRS if effort.splits else 1)
        return wanted & (saved > _PASS + _STRETCH * stretches)

    def may_narrow(self, effort: Effort, rounds: Indices) -> Flags:
        return (self._splits[rounds] <= effort.splits) & ~self._tried.get(effort, np.zeros(self._size, bool))[rounds]

    def note(self, effort: Effort, rounds: Indices, is_screened: bool, is_ill_conditioned: Flags) -> None:
        """Take in a pass over those rounds, and in which of them a stretch's first state was the trouble."""
        spent = PLAIN if effort.screens and not is_screened else effort
        self._tried.setdefault(spent, np.zeros(self._size, bool))[rounds] = True
        ill = rounds[is_ill_conditioned]
        self._splits[ill] = np.maximum(self._splits[ill], effort.splits + 1)

    def give_up(self) -> None:
        self._splits[:] = ONE_BY_ONE.splits + 1
