"""Which pass of the bordered elimination to spend on which rounds. No bound depends on these choices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from linucb_check.arithmetic.floats import FloatArray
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
    is_sharp: bool = False  # it aims at float64's tolerance, and not only at the identities. Else it may screen

    def length(self, d: int) -> float:
        """Return the most states that a stretch may have."""
        return max(1, min(max(d - 16, _LENGTHS[0]), _LENGTHS[1]) / self.shorter)


_CHEAPEST_FIRST = [(0, 1), (1, 1), (2, 1), (0, 5), (1, 5), (2, 5), (1, math.inf), (2, math.inf)]
_TO_CERTIFY = {sharp: [Effort(*how, is_sharp=sharp) for how in _CHEAPEST_FIRST] for sharp in (False, True)}
_TO_NARROW = [effort for effort in _TO_CERTIFY[True] if (effort.splits, effort.shorter) not in ((0, 5), (1, math.inf))]
_MOST_SPLITS = 2
_FEW_ROUNDS = 8  # that are narrowed by split products at once, since a pass over them is mostly set-up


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
        self._is_first_state_worse = np.zeros(block.size, bool)
        self._tried: dict[Effort, Flags] = {}
        self.to_certify = _TO_CERTIFY[is_demanding]

    @property
    def to_narrow(self) -> Sequence[Effort]:
        """Those for rounds that are certified, but too wide for a check."""
        return _TO_NARROW if self.come_first or self._tried else ()

    def may_certify(self, effort: Effort, rounds: Indices) -> Flags:
        """Return which of the open rounds that effort may settle, if it costs less than Gauss–Jordan would."""
        needed = self._splits[rounds]
        is_further = effort.shorter == math.inf or (effort.shorter > 1 and effort.splits < _MOST_SPLITS)
        wanted = needed <= effort.splits if is_further else needed == effort.splits
        if self.come_first and not self._tried:
            return wanted
        count = np.count_nonzero(wanted)
        stretches = count / min(effort.length(self._d), self._rounds_between_restarts)
        saved = (count * self._d + rounds[-1] * (count > 0)) * self._d**2 * (_IN_PAIRS if effort.splits else 1)
        return wanted & (saved > _PASS + _STRETCH * stretches)

    def may_narrow(self, effort: Effort, rounds: Indices) -> Flags:
        """Return which of the rounds that effort may narrow."""
        wanted = (self._splits[rounds] <= effort.splits) & ~self._tried.get(effort, np.zeros(self._size, bool))[rounds]
        if not effort.splits and len(rounds) < _FEW_ROUNDS:
            wanted[:] = False
        if (effort.splits, effort.shorter > 1) in ((2, False), (1, True)):  # each mends one of two causes
            wanted &= self._is_first_state_worse[rounds] == (effort.splits == 2)
        return wanted

    def note(
        self, effort: Effort, rounds: Indices, is_screened: bool, of_first: FloatArray, of_rows: FloatArray
    ) -> None:
        """Take in a pass over those rounds, with the errors that come from their first states and from their rows."""
        spent = effort if effort.splits or is_screened else replace(effort, is_sharp=True)
        self._tried.setdefault(spent, np.zeros(self._size, bool))[rounds] = True
        self.need_splits(rounds[~(of_first <= ACCEPTED_ERROR / 8)], effort.splits + 1)
        self._is_first_state_worse[rounds] = of_first > 30 * of_rows

    def need_splits(self, rounds: Indices, splits: int) -> None:
        self._splits[rounds] = np.maximum(self._splits[rounds], splits)

    def give_up(self) -> None:
        self._splits[:] = _MOST_SPLITS + 1
