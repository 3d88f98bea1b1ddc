"""The report's values: enclosures of the regret and its bounds after the last round."""

import math
import sys
from collections.abc import Callable, Iterator

import numpy as np

from linucb_check.checks.quantities import Quantities
from linucb_check.checks.registry import EVERY_OFFER, RADIUS, STAR, Need
from linucb_check.engine.deciding import BlockAudit
from linucb_check.engine.history import RereadHistory

Bounds = tuple[float, float]

VALUE_WIDTH = 1e-6  # of max{1, |value|}
_VALUES: dict[str, tuple[str, tuple[Need, ...]]] = {
    "log_det_ratio": ("log_ratio", ()),
    "regret": ("total_regret", (STAR, EVERY_OFFER)),
    "regret_bound": ("regret_bound", (RADIUS, EVERY_OFFER)),
    "final_bound": ("final_bound", (RADIUS, EVERY_OFFER)),
    "regret_certificate": ("regret_certificate", (RADIUS, EVERY_OFFER)),
    "slack": ("total_slack", (RADIUS, EVERY_OFFER)),
}


def running_values(audit: BlockAudit) -> dict[str, Bounds]:
    """After this block. Reading them in every block is what carries their sums along."""
    if audit.meeting([RADIUS]) is not None:
        _ = audit.q.top_radius
    names = (name for name, (_, needs) in _VALUES.items() if audit.meeting(needs) is not None)
    last = {name: getattr(audit.q, _VALUES[name][0])[-1] for name in names}
    return {name: (max(0.0, float(value.lo)), float(value.hi)) for name, value in last.items()}


def _attempts(audit: BlockAudit, new_history: Callable[[], RereadHistory]) -> Iterator[Quantities]:
    replay, last = audit.replay, np.array([audit.block.size - 1])
    if replay.balls_allowed:
        yield audit.with_borrowed_sums(last)
        for factor in (1, 4, 16, 64) if replay.ladder.exact else (1,):
            yield Quantities(audit.scene, replay.balls_at(factor * replay.balls.field.bits), new_history(), last)


def _narrowed(bounds: Bounds, quantity: str, attempts: Iterator[Quantities]) -> Bounds:
    """Work a wide value out again, at rising precision for as long as that helps."""
    (low, high), failures = bounds, 0
    while failures < 3 and high - low > VALUE_WIDTH * max(1, low) and low < sys.float_info.max / 2:
        if (q := next(attempts, None)) is None:
            break
        width, finer = high - low, getattr(q, quantity).bounds()
        low, high = max(low, finer.lo.item()), min(high, finer.hi.item())
        failures += width / 2 < high - low < math.inf
    return low, high


def final_values(
    audit: BlockAudit, found: dict[str, Bounds], new_history: Callable[[], RereadHistory]
) -> dict[str, Bounds]:
    """`found` in the last block, less what the trace cannot give or a float cannot hold."""
    whole = audit.scene.offered_so_far[-1]
    names = (name for name in found if whole or EVERY_OFFER not in _VALUES[name][1])
    values = {name: _narrowed(found[name], _VALUES[name][0], _attempts(audit, new_history)) for name in names}
    return {name: bounds for name, bounds in values.items() if bounds[1] < math.inf}
