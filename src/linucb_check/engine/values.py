"""The report's values: enclosures of the regret and its bounds after the last round."""

import math
import sys
from collections.abc import Callable, Iterator

import numpy as np

from linucb_check.arithmetic.comparison import Flags, Num
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.registry import EVERY_OFFER, RADIUS, STAR, Need
from linucb_check.enclose.ladder import climb
from linucb_check.engine.deciding import BlockAudit
from linucb_check.engine.history import RereadHistory
from linucb_check.trace.batch import Indices

Ends = tuple[float, float]

VALUE_WIDTH = 1e-6  # of max{1, |value|}
_VALUES: dict[str, tuple[Callable[[Quantities], Num], tuple[Need, ...]]] = {
    "log_det_ratio": (lambda q: q.log_ratio, ()),
    "regret": (lambda q: q.total_regret, (STAR, EVERY_OFFER)),
    "regret_bound": (lambda q: q.regret_bound, (RADIUS, EVERY_OFFER)),
    "final_bound": (lambda q: q.final_bound, (RADIUS, EVERY_OFFER)),
    "regret_certificate": (lambda q: q.regret_certificate, (RADIUS, EVERY_OFFER)),
    "slack": (lambda q: q.total_slack, (RADIUS, EVERY_OFFER)),
}


def running_values(audit: BlockAudit) -> dict[str, Ends]:
    """After this block. Reading them in every block is what carries their sums along."""
    if audit.meeting([RADIUS]) is not None:
        _ = audit.q.top_radius
    names = (name for name, (_, needs) in _VALUES.items() if audit.meeting(needs) is not None)
    last = {name: _VALUES[name][0](audit.q)[-1].bounds() for name in names}
    return {name: (max(0.0, float(value.lo)), float(value.hi)) for name, value in last.items()}


def _attempts(audit: BlockAudit, new_history: Callable[[], RereadHistory]) -> Iterator[Quantities]:
    fine, last = audit.fine, np.array([audit.block.size - 1])
    if audit.ladder.has_balls:
        yield audit.with_borrowed_sums(last)
        for factor in (1, 4, 16, 64) if audit.ladder.exact else (1,):
            yield Quantities(audit.facts, fine.in_bits(factor * fine.balls.field.bits), new_history(), last)


def final_values(
    audit: BlockAudit, found: dict[str, Ends], new_history: Callable[[], RereadHistory]
) -> dict[str, Ends]:
    """`found` in the last block, less what the trace cannot give or a float cannot hold.

    A wide value is worked out again, at rising precision for as long as that helps.
    """
    names = [name for name in found if audit.facts.offered_so_far[-1] or EVERY_OFFER not in _VALUES[name][1]]
    (low, high), failures = np.array([found[name] for name in names]).T, np.zeros(len(names))

    def are_done() -> Flags:
        return (failures == 3) | (high - low <= VALUE_WIDTH * np.maximum(1, low)) | (low >= sys.float_info.max / 2)

    def narrow(q: Quantities, wide: Indices) -> Flags:
        for i in wide.tolist():
            width, finer = high[i] - low[i], _VALUES[names[i]][0](q).bounds()
            low[i], high[i] = max(low[i], finer.lo.item()), min(high[i], finer.hi.item())
            failures[i] += width / 2 < high[i] - low[i] < math.inf
        return are_done()[wide]

    climb(_attempts(audit, new_history), np.flatnonzero(~are_done()), narrow)
    return {name: (lo, hi) for name, lo, hi in zip(names, low.tolist(), high.tolist(), strict=True) if hi < math.inf}
