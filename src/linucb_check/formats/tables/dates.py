"""Dates that name the rounds. An export often has the newest first, and would be audited backwards."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from linucb_check.errors import InputError
from linucb_check.formats.tables.cells import as_list
from linucb_check.formats.tables.roles import Roles, folded
from linucb_check.formats.tables.table import Table

_DATE = re.compile(r"(\d{1,4})[-/.](\d{1,2})[-/.](\d{1,4})(?!\d)")
_NAMES = ("date", "day", "time", "timestamp", "datetime", "created_at")


def _readings(text: str) -> list[Any]:
    """The moment with the day first, and with the month first. None where that is no date."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return [moment.replace(tzinfo=moment.tzinfo or UTC)] * 2
    found: list[Any] = [None, None]
    if match := _DATE.match(text):
        a, b, c = map(int, match.groups())
        for place, parts in enumerate([(a, b, c)] * 2 if len(match[1]) > 2 else [(c, b, a), (c, a, b)]):
            with suppress(ValueError):
                found[place] = datetime(*parts, tzinfo=UTC)
    return found


class Dates:
    """Follows a column from block to block, under both readings of a date such as 01/02/2024."""

    def __init__(self) -> None:
        self._last: list[Any] = [None, None]
        self._rising = [True, True]

    def first_fall(self, names: Iterable[Any]) -> int | None:
        """The place of the name with which no reading is left in which the dates rise."""
        for place, name in enumerate(names):
            readings = _readings(str(name))
            if readings == [None, None]:
                return None
            for way, (last, moment) in enumerate(zip(self._last, readings, strict=True)):
                self._rising[way] &= moment is not None and (last is None or last <= moment)
            if not any(self._rising):
                return place
            self._last = readings
        return None


def refuse_newest_first(table: Table, roles: Roles) -> None:
    """For a table with no column of rounds, whose unread column of times runs backwards in the first rows."""
    for column, name in enumerate(roles.names):
        if column not in roles.taken and folded(name) in _NAMES and roles.names.count(name) == 1:
            cells = [str(cell).strip() for cell in as_list(table.sample([column]).columns[column])]
            if Dates().first_fall(cells) is not None and Dates().first_fall(reversed(cells)) is None:
                raise InputError(
                    f"the dates in column {name} fall, so the rounds would be audited backwards. Sort the rows with "
                    f"the oldest first or, if they are in the order played, pass --ignore {name}."
                )
