"""A spreadsheet's rows of totals, which are full of numbers and would pass for rounds."""

import re
from collections.abc import Collection, Iterator

from linucb_check.trace.chunk import RoundError
from linucb_check.trace.numbers import shown
from linucb_check.trace.tables.cells import matching_words
from linucb_check.trace.tables.roles import Roles, listed
from linucb_check.trace.tables.table import Block, Table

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

    def refuse(self, block: Block) -> None:
        for column, label, row in self._found(block):
            if (column, label) not in self.ordinary:
                raise RoundError(
                    row,
                    f"column {listed([self.names[column] or column])} says {shown(label)}, as a spreadsheet's row of "
                    "totals does. Remove that row and any like it. If it is a round, change that cell.",
                )

    def _found(self, block: Block) -> Iterator[tuple[int, str, int]]:
        for column, pattern in self.patterns.items():
            for row, label in matching_words(block.columns[column], pattern):
                yield column, label, row
