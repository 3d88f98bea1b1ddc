"""Sums and maxima over rounds 1..t, carried from block to block in flat memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Flags, Num
from linucb_check.checks.facts import Facts
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.running import Running

_SLICE = 256


class IntervalHistory:
    """Follows the audit itself, which reads each running quantity in every block for as long as it has a value."""

    def __init__(self) -> None:
        self._carried: dict[Running, tuple[int, Num]] = {}  # the value after so many rounds
        self._current: dict[Running, tuple[int, Num]] = {}  # the values in the block with that start
        self._outcomes: dict[tuple[str, int], Any] = {}

    def running(self, quantity: Running, q: Quantities) -> Num:
        start = q.block.start
        if self._current.get(quantity, (None,))[0] != start:
            rounds, before = self._carried.get(quantity, (0, None))
            assert rounds == start, "a running quantity skipped a block"
            values = quantity.continued(before, quantity.term(q))
            self._current[quantity], self._carried[quantity] = (start, values), (start + q.block.size, values[-1])
        return self._current[quantity][1]

    def known(self, quantity: Running, q: Quantities) -> Any:
        """The floats that the quantity equals in those rounds, if its intervals are points."""
        start, values = self._current.get(quantity, (None, None))
        if (
            values is not None
            and start == q.block.start
            and (values.bounds().lo[q.rounds] == values.bounds().hi[q.rounds]).all()
        ):
            return values.bounds().lo[q.rounds]
        return None

    def remember(self, check: str, facts: Facts, accepted: Flags, failed: Flags) -> None:
        if not accepted.all():
            self._outcomes[check, facts.block.start] = np.packbits([accepted, failed], axis=1)

    def accepted(self, check: str, facts: Facts) -> tuple[Flags, Flags] | None:
        packed = self._outcomes.get((check, facts.block.start))
        if packed is None:
            return None
        accepted, failed = np.unpackbits(packed, axis=1, count=facts.block.size).astype(bool)
        return accepted, failed


class BorrowedHistory:
    """The sums as the intervals have them, perhaps in balls. That is enough when another quantity was the wide one."""

    def __init__(self, in_intervals: Quantities, field: Any = None) -> None:
        self._field = field
        self._in_intervals, self.accepted = in_intervals, in_intervals.history.accepted

    def running(self, quantity: Running, q: Quantities) -> Num:
        values = self._in_intervals.history.running(quantity, self._in_intervals)[q.rounds]
        return values if self._field is None else self._field.enclosing(values)


@dataclass
class _Cursor:
    block_facts: Iterator[Facts]
    start: int = 0  # of the block that `values` belong to
    before: Num | None = None  # the value at that start
    values: Any = None  # in the first rounds of that block


class RereadHistory:
    """For balls or exact numbers. They are seldom needed, so it reads the trace again, once, as far as it is asked."""

    def __init__(self, intervals: IntervalHistory, block_facts: Callable[[], Iterator[Facts]]) -> None:
        self._intervals, self._block_facts, self.accepted = intervals, block_facts, intervals.accepted
        self._cursors: dict[Running, _Cursor] = {}

    def running(self, quantity: Running, q: Quantities) -> Num:
        from linucb_check.enclose.one_by_one import OneByOne

        if (known := self._intervals.known(quantity, q)) is not None:
            return q.lift(known)
        assert isinstance(q.source, OneByOne)
        cursor = self._cursors.setdefault(quantity, _Cursor(self._block_facts()))
        while cursor.start < q.block.start:
            facts = next(cursor.block_facts)
            self._extend(cursor, quantity, facts, OneByOne(facts.block, q.source.field), facts.block.size)
            cursor.start, cursor.before, cursor.values = cursor.start + facts.block.size, cursor.values[-1], None
        self._extend(cursor, quantity, q.facts, q.source, q.index.max() + 1)
        return cursor.values[q.index]

    def _extend(self, cursor: _Cursor, quantity: Running, facts: Facts, source: Any, rounds: int) -> None:
        for first in range(0 if cursor.values is None else len(cursor.values), rounds, _SLICE):
            terms = quantity.term(Quantities(facts, source, self, np.arange(first, min(first + _SLICE, rounds))))
            more = quantity.continued(cursor.values[-1] if first else cursor.before, terms)
            cursor.values = cursor.values.followed_by(more) if first else more
