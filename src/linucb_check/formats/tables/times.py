"""A column of times as numbers that compare exactly."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from linucb_check.errors import InputError
from linucb_check.formats.tables.cells import as_numpy, as_texts, distinct, read_number
from linucb_check.formats.tables.dates import in_utc, readings
from linucb_check.formats.tables.table import Cells, DecimalMark
from linucb_check.trace.batch import Numbers
from linucb_check.trace.chunk import refuse
from linucb_check.trace.numbers import finite, shown

Clock = Literal["numbers", "dates with a time zone", "dates without one"]

_TYPES: dict[Any, Clock] = {
    pa.int64(): "numbers",
    pa.float64(): "numbers",
    pa.timestamp("ns", "UTC"): "dates with a time zone",
    pa.timestamp("ns"): "dates without one",
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
_OUR_AGE = 10**9, 4 * 10**9  # the years 2001 to 2096, in seconds since 1970
_ISO = "such as 2026-03-01T12:00:00Z"


@dataclass(frozen=True)
class Times:
    values: Numbers  # a date is nanoseconds since 1970, and is in UTC unless it says otherwise
    clocks: set[Clock]  # the kinds that occur

    @property
    def second(self) -> int:
        return 1 if "numbers" in self.clocks else _UNITS["nanoseconds"]

    def epoch_units(self) -> list[str]:
        """The units in which some of these numbers are times of our age. There are none, unless all are."""
        if self.clocks != {"numbers"}:
            return []
        low, high = _OUR_AGE
        counts = {name: ((low * n <= self.values) & (self.values < high * n)).sum() for name, n in _UNITS.items()}
        return [name for name in counts if counts[name]] if sum(counts.values()) == len(self.values) else []


def read_times(cells: Cells, name: str, mark: DecimalMark) -> Times:
    if not isinstance(cells, list) and pa.types.is_timestamp(cells.type):
        times, types = cells, [pa.timestamp("ns", cells.type.tz and "UTC")]
    elif not isinstance(cells, list) and pa.types.is_floating(cells.type):
        times, types = cells, [pa.float64()]
    else:
        times, types = as_texts(cells), list(_TYPES)
    for kind in types if len(times) and not times.null_count else ():
        with suppress(pa.ArrowInvalid):
            times[:1].cast(kind)  # a cast that fails is slow
            values = as_numpy(times.cast(kind).view(kind if kind == pa.float64() else pa.int64()))
            if np.isfinite(values).all():
                return Times(values, {_TYPES[kind]})
    # Cell by cell: to read other spellings, or to name the one that is wrong.
    found, codes = distinct(as_texts(cells), name, lambda text: _time(text, mark))
    day_first, month_first = (np.array([time[way] for time in found], object)[codes] for way in (0, 1))
    whole = [values for values in (day_first, month_first) if None not in values.tolist()]
    if len(whole) != 1:  # a day past the 12th would have settled it for the whole column
        refuse(
            (day_first != month_first) & (day_first == day_first),
            f"column {name} does not show whether the day or the month comes first. Write ISO times, {_ISO}.",
        )
    refuse(~finite(whole[0]), f"column {name} holds no time. Fill it in, or remove the row if nothing happened.")
    return Times(whole[0], {clock for _, _, clock in found})


def refuse_mixed(place: str, *columns: Times) -> None:
    """Times that are not of one kind cannot be put in order."""
    clocks = {clock for times in columns for clock in times.clocks}
    if len(clocks) > 1 and "numbers" in clocks:
        raise InputError(f"{place} has both numbers and dates. Write all times in one way.")
    if len(units := dict.fromkeys(unit for times in columns for unit in times.epoch_units())) > 1:
        raise InputError(f"{place} has times in {' and in '.join(units)} since 1970. Write all times in one unit.")


def _time(text: str | None, mark: DecimalMark) -> tuple[Any, Any, Clock]:
    """Its value if the day comes first, its value if the month does, and its kind."""
    if text is None or ":" not in text:
        with suppress(InputError):
            value = np.nan if (number := read_number(text, mark)) is None else number
            return value, value, "numbers"
    day_first, month_first = readings(str(text))
    if not (moment := day_first or month_first) or str(moment.year) not in str(text):  # 26/03/01 has three readings
        raise InputError(
            f"{shown(text)} is neither a number nor a date with its year in full and its zone as an offset, {_ISO}"
        )
    clock: Clock = "dates with a time zone" if moment.tzinfo else "dates without one"
    return _nanoseconds(day_first), _nanoseconds(month_first), clock


def _nanoseconds(moment: datetime | None) -> int | None:
    return None if moment is None else 1000 * ((in_utc(moment) - _EPOCH) // timedelta(microseconds=1))
