"""Sums, maxima and earlier values, carried from block to block in flat memory."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Flags, Num
from linucb_check.checks.facts import Facts
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.running import Recalled, Running
from linucb_check.enclose.enclosures import TrueValues

_SLICE = 256
Quantity = Running | Recalled


class IntervalHistory:
    """Follows the audit itself, which reads each running quantity in every block for as long as it has a value."""

    def __init__(self) -> None:
        self._carried: dict[Quantity, tuple[int, Num]] = {}  # the value after so many rounds
        self._current: dict[Quantity, tuple[int, Num]] = {}  # the values in the block with that start
        self._outcomes: dict[tuple[str, int], Any] = {}

    def running(self, quantity: Quantity, q: Quantities) -> Num:
        start = q.block.start
        if self._current.get(quantity, (None,))[0] != start:
            rounds, before = self._carried.get(quantity, (0, None))
            assert rounds == start, "a running quantity skipped a block"
            terms = quantity.term(q)
            if isinstance(quantity, Running):
                values = quantity.continued(before, terms)
            else:
                sources = quantity.sources(q.block)
                values = terms[sources].where(sources >= 0, 0 if before is None else before)
            self._current[quantity] = start, values[: q.block.size]
            self._carried[quantity] = start + q.block.size, values[-1]
        return self._current[quantity][1][q.rounds]

    def carried(self, quantity: Any) -> Num | None:
        """Return its value after the last block in which it was read."""
        return self._carried.get(quantity, (0, None))[1]

    def known(self, quantity: Quantity, q: Quantities) -> Any:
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
        self._outcomes[check, facts.block.start] = True if accepted.all() else np.packbits([accepted, failed], axis=1)

    def accepted(self, check: str, facts: Facts) -> tuple[Flags, Flags] | None:
        packed = self._outcomes.get((check, facts.block.start))
        if packed is None or packed is True:
            return packed and (np.ones(facts.block.size, bool), np.zeros(facts.block.size, bool))
        accepted, failed = np.unpackbits(packed, axis=1, count=facts.block.size).astype(bool)
        return accepted, failed


class BorrowedHistory:
    """The sums as the intervals have them, perhaps in balls. That is enough when another quantity was the wide one."""

    def __init__(self, in_intervals: Quantities, field: Any = None) -> None:
        self._field = field
        self._in_intervals, self.accepted = in_intervals, in_intervals.history.accepted

    def running(self, quantity: Quantity, q: Quantities) -> Num:
        values = self._in_intervals.history.running(quantity, self._in_intervals)[q.rounds]
        return values if self._field is None else self._field.enclosing(values)


@dataclass
class _Cursor:
    block_facts: Iterator[Facts]
    inner: "RereadHistory"  # for the running quantities in its term, which another cursor may have taken further
    start: int = 0  # of the block that `values` belong to
    before: Num | None = None  # the value at that start
    values: Any = None  # in the first rounds of that block


class RereadHistory:
    """For balls or exact numbers. They are seldom needed, so it reads the trace again, once, as far as it is asked."""

    def __init__(self, intervals: IntervalHistory, block_facts: Callable[[], Iterator[Facts]]) -> None:
        self._intervals, self._block_facts, self.accepted = intervals, block_facts, intervals.accepted
        self._cursors: dict[Quantity, _Cursor] = {}

    def running(self, quantity: Quantity, q: Quantities) -> Num:
        if (known := self._intervals.known(quantity, q)) is not None:
            return q.lift(known)
        if quantity not in self._cursors:
            self._cursors[quantity] = _Cursor(self._block_facts(), RereadHistory(self._intervals, self._block_facts))
        cursor = self._cursors[quantity]
        if isinstance(quantity, Recalled):
            return self._recall(cursor, quantity, q)
        for facts in _blocks_before(cursor, q):
            _extend(cursor, quantity, facts, _source_like(q, facts), facts.block.size)
            cursor.before, cursor.values = cursor.values[-1], None
        _extend(cursor, quantity, q.facts, q.source, q.index.max() + 1)
        return cursor.values[q.index]

    def _recall(self, cursor: _Cursor, quantity: Recalled, q: Quantities) -> Num:
        """Only the rounds that are recalled are worked out."""
        sources = quantity.sources(q.block)[q.index]
        if (sources < 0).any():
            latest = deque((facts for facts in _blocks_before(cursor, q) if quantity.sources(facts.block)[-1] >= 0), 1)
            for facts in latest:
                last = quantity.sources(facts.block)[-1:]
                cursor.before = quantity.term(Quantities(facts, _source_like(q, facts), cursor.inner, last))[0]
        rounds, places = np.unique(sources.clip(0), return_inverse=True)
        terms = quantity.term(Quantities(q.facts, q.source, self, rounds))
        return terms[places].where(sources >= 0, 0 if cursor.before is None else cursor.before)


def _blocks_before(cursor: _Cursor, q: Quantities) -> Iterator[Facts]:
    while cursor.start < q.block.start:
        facts = next(cursor.block_facts)
        cursor.start += facts.block.size
        yield facts


def _source_like(q: Quantities, facts: Facts) -> TrueValues:
    from linucb_check.enclose.one_by_one import OneByOne

    assert isinstance(q.source, OneByOne)
    return OneByOne(facts.block, q.source.field)


def _extend(cursor: _Cursor, quantity: Running, facts: Facts, source: TrueValues, rounds: int) -> None:
    for first in range(0 if cursor.values is None else len(cursor.values), rounds, _SLICE):
        terms = quantity.term(Quantities(facts, source, cursor.inner, np.arange(first, min(first + _SLICE, rounds))))
        more = quantity.continued(cursor.values[-1] if first else cursor.before, terms)
        cursor.values = cursor.values.followed_by(more) if first else more
