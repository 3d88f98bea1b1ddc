"""Some rows of a table as a table of their own: those of one group, or all of them in another order."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from linucb_check.errors import InputError
from linucb_check.formats.tables.arms import loosely
from linucb_check.formats.tables.cells import Label, distinct, items_of, read_label
from linucb_check.formats.tables.keys import FINAL_ZERO, Keys, as_arrow, coded, held, taken
from linucb_check.formats.tables.order import Order
from linucb_check.formats.tables.roles import listed
from linucb_check.formats.tables.table import Cells, Rows, block_rows
from linucb_check.formats.tables.views import View
from linucb_check.trace import limits
from linucb_check.trace.batch import Indices


def spelling(value: str) -> str:
    """It is the same for two values that may be meant as one group."""
    return re.sub(FINAL_ZERO, r"\1", str(loosely(value)))


class Groups:
    """The rows of each run in a table. Without a column of groups there is one, under None.

    It keeps each column that a run has asked for, so that the file is not read again for every group.
    """

    def __init__(self, keys: Keys) -> None:
        self.keys, self.table, self.has_mark = keys, keys.table, False
        self.rows: dict[str | None, Indices] = {None: np.arange(keys.rows.size)}
        self._spellings: dict[str, list[str]] = {}
        self._cells: dict[tuple[int, bool], Cells] = {}
        self._arms: dict[int, Counter[Label]] = {}
        if "group" not in keys.columns:
            return
        values, self._codes = coded(keys.texts("group", keys.has_twin_groups))
        if len(values) > limits.GROUPS:
            raise InputError(f"column {keys.name('group')} is past the limit of {limits.GROUPS:,} groups.")
        members = np.split(np.argsort(self._codes, kind="stable"), np.cumsum(np.bincount(self._codes))[:-1])
        self.rows = dict(zip(values.to_pylist(), members, strict=True))
        for value in values.to_pylist():
            self._spellings.setdefault(spelling(value), []).append(value)

    def rows_of(self, value: str | None) -> Indices:
        if value in self.rows:
            return self.rows[value]
        name, values = self.keys.name("group"), listed([*self.rows])
        if value is not None:
            raise InputError(f"column {name} never holds {listed([value])}. It has {values}.")
        raise InputError(
            f"each value of {name} is a run ({values}). Pick one with --group-value, or audit them all with "
            "`audit --group` (linucb_check.audit_many in Python)."
        )

    def twins_of(self, value: str) -> list[str]:
        """The other groups that may be meant as this one."""
        return [other for other in self._spellings[spelling(value)] if other != value]

    def cells(self, columns: Collection[int], numeric: Collection[int]) -> dict[int, Cells]:
        if new := [column for column in columns if (column, column in numeric) not in self._cells]:
            read = held(self.table, new, set(new) & set(numeric)).columns
            self._cells |= {(column, column in numeric): cells for column, cells in read.items()}
        return {column: self._cells[column, column in numeric] for column in columns}

    def playing(self, column: int, tuples: bool) -> Mapping[Label, int]:
        """For each arm in the column, how many groups play it."""
        if len(self.rows) > 1 and column not in self._arms:
            with items_of(self.cells([column], ())[column], tuples=tuples) as (lengths, items):
                labels, codes = distinct(items, "", read_label)
            groups = self._codes if lengths is None else np.repeat(self._codes, lengths)
            pairs = set(zip(groups.tolist(), map(labels.__getitem__, codes.tolist()), strict=True))
            self._arms[column] = Counter(label for _, label in pairs if label is not None)
        return self._arms.get(column, {})


class Selection(View):
    def __init__(self, groups: Groups, order: Order, value: str | None) -> None:
        super().__init__(groups.table)
        self.groups, self.order, self.rows_hint = groups, order, len(order.rows)
        # Two rounds of one name, from two files, may have come next to each other. So they are numbered anew.
        self.numbered = groups.keys.columns.get("round") if order.is_changed else None
        if self.numbered is not None:
            self.open_cells = ()
        if value is not None:
            self.description += f", the rows whose {groups.keys.name('group')} is {listed([value])}"
            if twins := groups.twins_of(value):
                self.description += f" (but not {listed(twins)})"
        if order.is_changed:
            self.description += f", sorted by {groups.keys.name('time')}"

    def is_single_precision(self, column: int) -> bool:
        return self.table.is_single_precision(column)

    def may_hold_text(self, column: int) -> bool:
        return self.table.may_hold_text(column)

    def groups_playing(self, column: int, tuples: bool) -> Mapping[Label, int]:
        return self.groups.playing(column, tuples)

    def settle_mark(self, numeric: Collection[int]) -> None:
        if not self.groups.has_mark:
            self.table.settle_mark(numeric)
        self.mark, self.groups.has_mark = self.table.mark, True

    def blocks(self, columns: Collection[int], numeric: Collection[int] = (), small: bool = False) -> Iterator[Rows]:
        whole = self.groups.cells([column for column in columns if column != self.numbered], numeric)
        step, lines = block_rows(len(columns), small), self.groups.keys.rows.lines
        assert lines is not None
        for low in range(0, len(self.order.rows), step):
            rows = self.order.rows[low : low + step]
            cells = {column: taken(cells, rows) for column, cells in whole.items()}
            if self.numbered is not None:
                cells[self.numbered] = as_arrow(self.order.rounds[low : low + step])
            yield Rows(len(rows), cells, lines[rows])
