"""One round of an audited block, in numbers fine enough to write out."""

from typing import Any

import numpy as np

from linucb_check.arithmetic.elimination import gauss_jordan
from linucb_check.arithmetic.scalars import Scalars
from linucb_check.checks import Check
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.registry import Need
from linucb_check.enclose.stepping import entries
from linucb_check.engine.deciding import BlockAudit

_EXACT_DIMENSION = 12  # past this, fractions of floats are slow and never short, so balls give the same digits
_EXACT_SUMS = 32  # rounds. Longer sums come from the audit's intervals


class OneRound:
    """Use it at the precision of `source.field`. `before` and `after` are states of the lane that was played."""

    def __init__(self, audit: BlockAudit, index: int) -> None:
        block = audit.block
        self.audit, self.index, self.t = audit, index, block.start + index + 1
        is_cheap = (block.d <= _EXACT_DIMENSION or block.is_short) and (self.t <= _EXACT_SUMS or not block.is_long)
        self.source = audit.fine.on("exact" if is_cheap else "precise")
        self.q = audit.quantities(self.source, np.array([index]))
        self.before, self.after = int(block.states_before("fresh", index)[block.lane[index]]), int(block.after[index])
        self.made = block.made_by(np.array([index]))
        # For sums over rounds 1..t: the quantities, and this round's column in them.
        self.sums: tuple[Quantities, int] = (self.q, 0) if self.t <= _EXACT_SUMS else (audit.q, index)

    def has(self, *needs: Need) -> bool:
        rounds = self.audit.meeting(needs)
        return rounds is not None and bool(rounds[self.index])

    def judged(self) -> list[Check]:
        outcomes, checks = self.audit.outcomes, self.audit.checks.reported
        return [check for id, check in checks.items() if id in outcomes and outcomes[id].judged[self.index]]

    def holds(self, check: Check) -> bool:
        return bool(self.audit.outcomes[check.id].holds[self.index])

    def pivots(self, state: int, count: int) -> Any:
        """V is positive definite, so no row is swapped, and its first pivots are those of its corner."""
        return gauss_jordan(entries(self.source.state(state).V)[:count, :count], Scalars()).pivots
