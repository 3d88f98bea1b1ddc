"""A comparison is made at the floor, and again with what rounding explains only if the floor seems too little."""

from collections.abc import Callable

import numpy as np

from linucb_check.allowance.rule import MARGIN
from linucb_check.arithmetic.comparison import Comparison, Flags, middle
from linucb_check.checks.quantities import Quantities


def at_floor_or_above(
    q: Quantities, name: str, asked: Flags | bool, compare: Callable[[float], Comparison], margin: float
) -> Comparison:
    """Return `compare(0)`, which is at the floor; or `compare(margin)` once a round of the block has needed more.

    `asked` flags the entries whose failure rounding may explain. Either way it holds just where it would at `margin`.
    """
    if name not in q.facts.above_floor:
        found = compare(0)
        if not _seems_to_fail(found, asked):
            return found
        q.facts.above_floor.add(name)
    return compare(margin)


def margin_applied(q: Quantities, name: str) -> float:
    """Return the margin that this comparison has had in the block so far, which is 0 at the floor."""
    return MARGIN if name in q.facts.above_floor else 0


def _seems_to_fail(found: Comparison, asked: Flags | bool) -> bool:
    if not (unproved := ~found.holds & asked).any():
        return False
    # An error that may be 0 is only loosely enclosed, and narrowing that costs less than the replay.
    is_large = (middle(found.left) > middle(found.right)) & (found.left.bounds().lo != 0)
    return bool(np.any(unproved & (found.fails | is_large)))
