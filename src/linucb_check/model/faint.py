"""While a run has added next to nothing to λI, its determinant's growth is lost in the rounding of a pivot.

With x = Σw‖a‖²/λ, the trace of V/λ − I, log(D/λ^d) lies between x − x²/2 and x. That keeps its digits.
"""

import numpy as np

from linucb_check.arithmetic.floats import Floats, gamma, in_range, nearest_floats
from linucb_check.arithmetic.interval import Interval
from linucb_check.model.block import Block
from linucb_check.trace.kind import Kind

_FAINT = 1e-2  # of an update's w‖a‖²/λ. An elimination resolves larger ones


class FaintGrowth:
    """`log_ratios` encloses each state's log(D/λ^d), or is None where the elimination needs no help."""

    _carried: Interval | None

    def __init__(self, block: Block, kind: Kind, previous: "FaintGrowth | None") -> None:
        before = Interval.lift(np.zeros(block.lanes)) if previous is None else previous._carried
        self.log_ratios = self._carried = None
        if before is None or kind.forgets or kind.initial_V or before.lo.min() > 1:
            return
        with np.errstate(all="ignore"):
            actions = block.rows[:, :-1]
            squares = np.vecdot(*[nearest_floats(actions)] * 2)
            rough = abs(block.weighted(squares)) / nearest_floats(np.array(block.settings.lam_or_one))
            is_in_range = in_range(actions, squares)
            if rough.any() and is_in_range.all() and not ((rough > 0) & (rough < _FAINT)).any():
                return
            terms = Interval.around(squares, squares * gamma(block.d + 3, Floats.unit))
            terms = terms.where(is_in_range, Interval(0.0, np.inf))
            terms = terms * block.leading.factors("weights") / block.settings.lam_or_one
            terms[block.starts[:-1]] = before
            low, high = (
                block.lane_sums(end.copy(), end[block.starts[:-1]], fading=False) for end in (terms.lo, terms.hi)
            )
            error = gamma(len(squares), Floats.unit)
            x = Interval(low, high) * Interval(np.float64(1 - error), np.float64(1 + error))
            self.log_ratios, self._carried = Interval((x - x * x / 2).maximum(0).lo, x.hi), x[block.next_states]
