"""Dates in text, and whether a column of them falls, as in an export that has the newest first."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from linucb_check.errors import InputError
from linucb_check.formats.tables.cells import as_list
from linucb_check.formats.tables.roles import Roles, folded
from linucb_check.formats.tables.table import Table

_NAMES = ("date", "day", "time", "timestamp", "datetime", "created_at")
_LONGEST = 100  # characters
# An offset says all. dateutil refuses a name after it, as in +0100 CET, and reads GMT+0100 as west of Greenwich.
_NAMED_OFFSET = re.compile(r"(?: ?GMT| ?UTC| )(?:([+-]\d[\d:]*)(?: \D.*)?|(?<=UTC))$")
_DOTTED = re.compile(r"^(\d\d)\.(\d\d)\.(\d{4})\b")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])\d\d?[-/.]")


def readings(text: str) -> tuple[datetime | None, datetime | None]:
    """The moment with the day first, and with the month first. None where that is no whole date."""
    text = _NAMED_OFFSET.sub(lambda zone: zone[1] or "+00:00", text) if len(text) < _LONGEST else ""
    with suppress(ValueError):  # the usual spellings, several times as fast as by dateutil
        moment = datetime.fromisoformat(_DOTTED.sub(r"\3-\2-\1", text).replace("/", "-", 2))
        return moment, moment
    lead = _YEAR_LAST.match(text)
    # dateutil fills in what is missing from a default, so the two readings have different ones.
    one = _parsed(text, not text[:4].isdigit(), datetime(2000, 1, 1))
    other = _parsed(text, False, datetime(2004, 3, 3))
    if not (one and other) or not (lead or one == other):
        return None, None
    if lead:  # it also swaps the day and the month where only that gives a date. Dots always have the day first.
        return one if one.day == int(lead[1]) else None, other if other.month == int(lead[1]) and lead[
            2
        ] != "." else None
    return one, other


def _parsed(text: str, day_first: bool, default: datetime) -> datetime | None:
    from dateutil.parser import parse

    with suppress(ValueError, ArithmeticError):
        moment = parse(text, default=default, dayfirst=day_first, tzinfos=_offset)
        if moment.utcoffset() is None or ":" in text:  # it takes 08-15-30 for an hour and its offset
            return moment
    return None


def _offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(name)  # CST is a zone of three continents
    return offset


def in_utc(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


class Dates:
    """Follows a column from block to block, under both readings of a date such as 01/02/2024."""

    def __init__(self) -> None:
        self._last: list[Any] = [None, None]
        self._rising = [True, True]

    def first_fall(self, names: Iterable[Any]) -> int | None:
        """The place of the name with which no reading is left in which the dates rise."""
        for place, name in enumerate(names):
            moments = [moment and in_utc(moment) for moment in readings(str(name))]
            if moments == [None, None]:
                return None
            for way, (last, moment) in enumerate(zip(self._last, moments, strict=True)):
                self._rising[way] &= moment is not None and (last is None or last <= moment)
            if not any(self._rising):
                return place
            self._last = moments
        return None


def refuse_newest_first(table: Table, roles: Roles) -> None:
    """For a table with no column of rounds, whose unread column of times runs backwards in the first rows."""
    for column, name in enumerate(roles.names):
        if column not in roles.taken and folded(name) in _NAMES and roles.names.count(name) == 1:
            cells = [str(cell).strip() for cell in as_list(table.sample([column]).columns[column])]
            if Dates().first_fall(cells) is not None and Dates().first_fall(reversed(cells)) is None:
                raise InputError(
                    f"the dates in column {name} fall, so the rounds would be audited backwards. Sort the rows by "
                    f"them with --time {name} or, if they are in the order played, pass --ignore {name}."
                )
