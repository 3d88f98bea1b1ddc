"""The report's values: enclosures of the regret and its bounds after the last round."""

import math
import sys
from collections.abc import Callable, Iterator

import numpy as np

from linucb_check.arithmetic.comparison import Flags
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.registry import EVERY_OFFER
from linucb_check.checks.series import SERIES
from linucb_check.enclose.enclosing import say_why
from linucb_check.enclose.ladder import climb
from linucb_check.engine.deciding import VALUE_WIDTH, BlockAudit
from linucb_check.engine.history import RereadHistory
from linucb_check.trace.batch import Indices

Ends = tuple[float, float]

_VALUES = {
    name: SERIES[name] for name in ("log_det_ratio", "regret", "regret_bound", "final_bound", "regret_certificate")
}
_VALUES["slack"] = SERIES["total_slack"]


def running_values(audit: BlockAudit) -> dict[str, Ends]:
    """After this block. Reading them in every block is what carries their sums along."""
    audit.q.keep_up()
    given = (name for name, series in _VALUES.items() if audit.meeting(series.needs) is not None)
    last = {name: _VALUES[name].read(audit.q)[-1].bounds() for name in given}
    least = {"log_det_ratio": -math.inf} if audit.facts.kind.forgets else {}
    return {name: (max(least.get(name, 0.0), float(value.lo)), float(value.hi)) for name, value in last.items()}


def _attempts(audit: BlockAudit, new_history: Callable[[], RereadHistory]) -> Iterator[Quantities]:
    fine, last = audit.fine, np.array([audit.block.size - 1])
    for _, quantities in audit.narrower(with_balls=True):
        yield quantities(last)
    if audit.ladder.has_balls:
        say_why(audit.block, last, "the whole run again in Arb balls: floats leave a value too wide")
        for factor in (1, 4, 16, 64) if audit.ladder.exact else (1,):
            yield Quantities(audit.facts, fine.in_bits(factor * fine.balls.field.bits), new_history(), last)


def final_values(
    audit: BlockAudit, found: dict[str, Ends], new_history: Callable[[], RereadHistory]
) -> dict[str, Ends]:
    """`found` in the last block, less what the trace cannot give or a float cannot hold.

    A wide value is worked out again, at rising precision for as long as that helps.
    """
    names = [name for name in found if audit.facts.offered_so_far[-1] or EVERY_OFFER not in _VALUES[name].needs]
    (low, high), failures = np.array([found[name] for name in names]).T, np.zeros(len(names))

    def are_done() -> Flags:
        return (
            (failures == 3)
            | (high - low <= VALUE_WIDTH * np.maximum(1, np.maximum(low, -high)))
            | (low >= sys.float_info.max / 2)
        )

    def narrow(q: Quantities, wide: Indices) -> Flags:
        for i in wide.tolist():
            width, finer = high[i] - low[i], _VALUES[names[i]].read(q).bounds()
            low[i], high[i] = max(low[i], finer.lo.item()), min(high[i], finer.hi.item())
            failures[i] += width / 2 < high[i] - low[i] < math.inf and q.source is not audit.enclosed.enclosures
        return are_done()[wide]

    climb(_attempts(audit, new_history), np.flatnonzero(~are_done()), narrow)
    return {
        name: (lo, hi) for name, lo, hi in zip(names, low.tolist(), high.tolist(), strict=True) if hi - lo < math.inf
    }
