"""A table that holds several runs, told apart by a column."""

from collections.abc import Collection, Iterator

import numpy as np

from linucb_check.errors import InputError
from linucb_check.formats.tables.keys import coded, held, keys_of, taken
from linucb_check.formats.tables.roles import listed
from linucb_check.formats.tables.table import Cells, Rows, Table, block_rows
from linucb_check.formats.tables.views import View
from linucb_check.trace import limits
from linucb_check.trace.batch import Indices
from linucb_check.trace.source import NO_ROUNDS


class Groups:
    """Keeps each column that a group has asked for, so that the file is not read again for every group."""

    def __init__(self, table: Table, column: int) -> None:
        self.table, self.name, rows = table, listed([table.names[column]]), held(table, [column])
        if rows.lines is None:
            raise InputError(NO_ROUNDS)
        values, codes = coded(keys_of(table, rows, column))
        if len(values) > limits.GROUPS:
            raise InputError(f"column {self.name} is past the limit of {limits.GROUPS:,} groups.")
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        self.rows: dict[str, Indices] = dict(zip(values.to_pylist(), members, strict=True))
        self.spellings: dict[str, list[str]] = {}
        for value in self.rows:
            self.spellings.setdefault(value.casefold(), []).append(value)
        self.lines, self.has_mark = rows.lines, False
        self._cells: dict[tuple[int, bool], Cells] = {}

    def cells(self, columns: Collection[int], numeric: Collection[int]) -> dict[int, Cells]:
        if new := [column for column in columns if (column, column in numeric) not in self._cells]:
            read = held(self.table, new, set(new) & set(numeric)).columns
            self._cells |= {(column, column in numeric): cells for column, cells in read.items()}
        return {column: self._cells[column, column in numeric] for column in columns}


class Group(View):
    def __init__(self, groups: Groups, value: str) -> None:
        super().__init__(groups.table)
        if value not in groups.rows:
            raise InputError(f"column {groups.name} never holds {listed([value])}. It has {listed([*groups.rows])}.")
        self.groups, self.rows = groups, groups.rows[value]
        self.rows_hint = len(self.rows)
        self.description += f", the rows whose {groups.name} is {listed([value])}"
        if twins := [other for other in groups.spellings[value.casefold()] if other != value]:
            self.description += f" (but not {listed(twins)})"

    def is_single_precision(self, column: int) -> bool:
        return self.table.is_single_precision(column)

    def may_hold_text(self, column: int) -> bool:
        return self.table.may_hold_text(column)

    def settle_mark(self, numeric: Collection[int]) -> None:
        if not self.groups.has_mark:
            self.table.settle_mark(numeric)
        self.mark, self.groups.has_mark = self.table.mark, True

    def blocks(self, columns: Collection[int], numeric: Collection[int] = (), small: bool = False) -> Iterator[Rows]:
        whole, step = self.groups.cells(columns, numeric), block_rows(len(columns), small)
        for low in range(0, len(self.rows), step):
            rows = self.rows[low : low + step]
            yield Rows(len(rows), {c: taken(cells, rows) for c, cells in whole.items()}, self.groups.lines[rows])
