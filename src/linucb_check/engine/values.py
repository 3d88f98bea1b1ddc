"""The report's values: enclosures of the regret and its bounds after the last round."""

import math
import sys
from collections.abc import Callable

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
}


def running_values(audit: BlockAudit) -> dict[str, Bounds]:
    """After this block. Reading them in every block is what carries their sums along."""
    if audit.meeting([RADIUS]) is not None:
        _ = audit.q.top_radius
    names = (name for name, (_, needs) in _VALUES.items() if audit.meeting(needs) is not None)
    last = {name: getattr(audit.q, _VALUES[name][0])[-1] for name in names}
    return {name: (max(0.0, float(value.lo)), float(value.hi)) for name, value in last.items()}


def _narrowed(audit: BlockAudit, quantity: str, bounds: Bounds, new_history: Callable[[], RereadHistory]) -> Bounds:
    """Work a wide value out again in balls, at rising precision for as long as that helps."""
    (low, high), replay = bounds, audit.replay
    for factor in (1, 4, 16, 64) if replay.ladder.exact else (1,) * replay.balls_allowed:
        width = high - low
        if width <= VALUE_WIDTH * max(1, low) or low >= sys.float_info.max / 2:
            break
        source = replay.balls_at(factor * replay.balls.field.bits)
        finer = getattr(Quantities(audit.scene, source, new_history(), np.array([audit.block.size - 1])), quantity)
        low, high = max(low, finer.bounds().lo.item()), min(high, finer.bounds().hi.item())
        if factor > 1 and width / 2 < high - low < math.inf:
            break
    return low, high


def final_values(
    audit: BlockAudit, found: dict[str, Bounds], new_history: Callable[[], RereadHistory]
) -> dict[str, Bounds]:
    """`found` in the last block, less what the trace cannot give or a float cannot hold."""
    whole = audit.scene.offered_so_far[-1]
    names = (name for name in found if whole or EVERY_OFFER not in _VALUES[name][1])
    values = {name: _narrowed(audit, _VALUES[name][0], found[name], new_history) for name in names}
    return {name: bounds for name, bounds in values.items() if bounds[1] < math.inf}
