"""A spreadsheet's rows of totals, which are full of numbers and would pass for rounds."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from linucb_check.errors import InputError
from linucb_check.formats.tables.cells import matching_words
from linucb_check.formats.tables.roles import Roles, listed
from linucb_check.formats.tables.table import Rows, Table
from linucb_check.trace.batch import Numbers
from linucb_check.trace.chunk import Chunk, RoundError, place
from linucb_check.trace.numbers import shown

_TOTAL = r"(.*[ -]|sub)?(tota+l(s|e|es)?|(gesamt|zwischen)?summe|gesamt(ergebnis)?|итого|合计|合計)"
_SUMMARY = r"(.* )?(sum|average)|total [a-zé]+|suma|somme|avg|mean|median|mittelwert|moyenne|promedio"


class Totals:
    """Watches the columns that can hold such a row's label: those that have no role, and those read as `labels`."""

    def __init__(self, table: Table, roles: Roles, labels: Collection[int], arms: Collection[str]) -> None:
        self.names = roles.names
        words = {column: f"{_TOTAL}|{_SUMMARY}" for column in range(len(self.names)) if column not in roles.taken}
        words |= dict.fromkeys(labels, _TOTAL)  # an arm or a category may well be called Average
        self.patterns = {c: rf"(?i)^[ *]*({words[c]})[ *:.]*(\(.*\))?$" for c in words if table.may_hold_text(c)}
        self.ordinary = {(column, arm) for column in labels for arm in arms}
        seen = set()
        for column, label, _ in self._found(table.sample(self.patterns)) if self.patterns else ():
            if (column, label) in seen and not re.search("(?i)sub|zwischen|sous", label):
                self.ordinary.add((column, label))  # it recurs in the first rows
            seen.add((column, label))

    def refuse(self, block: Rows) -> None:
        for column, label, row in self._found(block):
            if (column, label) not in self.ordinary:
                raise RoundError(
                    row,
                    f"column {listed([self.names[column] or column])} says {shown(label)}, as a spreadsheet's row of "
                    "totals does. Remove that row and any like it. If it is a round, change that cell.",
                )

    def _found(self, block: Rows) -> Iterator[tuple[int, str, int]]:
        for column, pattern in self.patterns.items():
            for row, label in matching_words(block.columns[column], pattern):
                yield column, label, row


class Sums:
    """Watches for a first or last row that has no label, and holds each column's sum or mean."""

    def __init__(self) -> None:
        self._rows, self._sums, self._largest = 0, np.zeros(1), np.zeros(1)
        self._ends: list[tuple[str, Numbers]] = []

    def add(self, chunk: Chunk, vector: str) -> None:
        if chunk.lengths("reward").max() > 1:
            return
        parts = [values.reshape(chunk.size, -1) for values in (chunk.columns[vector].values, chunk.filled("reward", 0))]
        if any(part.dtype == object for part in parts):
            return
        for row in (0, chunk.size - 1)[bool(self._rows) :]:
            self._ends[1:] = [(place(chunk.lines, row, chunk.start), np.concatenate([part[row] for part in parts]))]
        with np.errstate(all="ignore"):
            self._sums = self._sums + np.concatenate([np.ones(chunk.size) @ part for part in parts])
            if chunk.start == 0:
                self._largest = np.concatenate([abs(part[1:-1][:512]).max(axis=0, initial=0) for part in parts])
        self._rows += chunk.size

    def refuse(self) -> None:
        """Small whole numbers add up by chance, so those must also stand out from the rows between."""
        for where, row in self._ends if self._rows > 4 else ():
            with np.errstate(all="ignore"):
                others, is_long = self._sums - row, (row * 8 % 1 != 0).sum() > 1
                room = 5e-4 * np.maximum(abs(row), self._largest / self._rows)
                is_sum = (abs(others - row) <= room).all() and (is_long or (abs(row) > 2 * self._largest).any())
                varies = is_long and (abs(row) < 0.99 * self._largest).sum() > 2
                is_mean = varies and (abs(others / (self._rows - 1) - row) <= room / 100).all()
            if is_sum or is_mean:
                raise InputError(
                    f"{where} holds the {'sum' if is_sum else 'mean'} of each column, as a spreadsheet's row of totals "
                    "does. Remove it. If it is a round, number the rows in a column named round."
                )
