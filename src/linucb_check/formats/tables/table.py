"""Named columns in blocks of rows: the base of every kind of table, and data frames."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from linucb_check.errors import InputError
from linucb_check.formats.tables.extensions import plain_cells
from linucb_check.trace.chunk import Lines
from linucb_check.trace.source import NO_ROUNDS, Stored, is_single_precision

Cells = Any  # an Arrow array, or a list of Python objects that Arrow has no type for
_BLOCK_CELLS = 2**19


@dataclass(frozen=True)
class Rows:
    size: int
    columns: Mapping[int, Cells]  # by position in the table
    lines: Lines | None = None
    opens_file: bool = False  # these are the first rows of one of several files

    def part(self, low: int, high: int) -> "Rows":
        columns = {column: cells[low:high] for column, cells in self.columns.items()}
        lines = None if self.lines is None else self.lines[low:high]
        return Rows(min(high, self.size) - low, columns, lines, self.opens_file and not low)


@dataclass(frozen=True)
class DecimalMark:
    """What decides a number such as 1,234. If the mark is `sure`, the other sign groups thousands."""

    sign: str = "."
    sure: bool = False


class Table(ABC):
    names: list[str]
    description: str
    rows_hint: int | None = None
    file: Stored | None = None
    header: Any = None  # the settings and the format version, if it holds them
    is_delimited = False
    is_keyed = False  # its rows are JSON objects, whose keys mean what they do in a trace
    mark = DecimalMark()
    nan_marks_gaps = False
    whole_rounds = False
    comments: Collection[int] = ()  # the lines that were left out though they have a row's cells
    # Set once the end of a text file is read, if its last line has no line end.
    open_line: int | None = None
    open_cells: Sequence[str] = ()  # those of that line that are surely whole

    @abstractmethod
    def blocks(self, columns: Collection[int], numeric: Collection[int] = (), small: bool = False) -> Iterator[Rows]:
        """The given columns, in blocks that are not empty. `numeric` names those expected to hold plain numbers."""

    def sample(self, columns: Collection[int]) -> Rows:
        """The first few rows."""
        for block in self.blocks(set(columns), small=True):
            return block
        raise InputError(NO_ROUNDS)

    def is_single_precision(self, column: int) -> bool:
        return False

    def may_hold_text(self, column: int) -> bool:
        return True

    def groups_playing(self, column: int, tuples: bool) -> Mapping[Any, int]:
        """If these rows are one of several groups: for each arm in the whole table's column, how many play it."""
        return {}

    def settle_mark(self, numeric: Collection[int]) -> None:  # noqa: B027 (only text has a decimal mark)
        """Learn the decimal mark from these columns."""


def block_rows(cells_in_a_row: int, small: bool) -> int:
    """A power of two, as batches are, so that few rows need copying."""
    return 1 << min(9 if small else 16, max(1, _BLOCK_CELLS // max(1, cells_in_a_row)).bit_length() - 1)


def is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_text(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_short_float(kind: Any) -> bool:
    while is_list(kind):
        kind = kind.value_type
    return pa.types.is_float32(kind) or pa.types.is_float16(kind)


class Frame(Table):
    description = "a data frame"

    def __init__(self, frame: Any) -> None:
        self.is_pandas = self.nan_marks_gaps = hasattr(frame, "iloc") and hasattr(frame, "columns")
        if self.is_pandas:
            levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
            self.frame = frame.reset_index(levels) if levels else frame
            if self.frame.index.nlevels == 1 and self.frame.index.dtype.kind == "O":  # it may name a row of totals
                self.frame = self.frame.assign(**{"(index)": self.frame.index})
            self.names = [str(name) for name in self.frame.columns]
        elif hasattr(frame, "__arrow_c_stream__"):
            self.frame = pa.table(frame)
            self.names = self.frame.column_names
        else:
            raise InputError(
                f"a {type(frame).__name__} is not a trace. Give a path, a pandas, polars or Arrow table, "
                "or linucb_check.Trace(**fields) built from arrays; for a Recorder, its trace(). "
                "linucb_check.audit_many takes several traces."
            )
        self.rows_hint = len(self.frame)

    def is_single_precision(self, column: int) -> bool:
        cells = self._cells(column, 0, 512)
        return is_single_precision(cells) if isinstance(cells, list) else is_short_float(cells.type)

    def may_hold_text(self, column: int) -> bool:
        return isinstance(cells := self._cells(column, 0, 1), list) or is_text(cells.type)

    def blocks(self, columns: Collection[int], numeric: Collection[int] = (), small: bool = False) -> Iterator[Rows]:
        rows, total = block_rows(len(columns), small), len(self.frame)
        for start in range(0, total, rows):
            yield Rows(min(rows, total - start), {column: self._cells(column, start, rows) for column in columns})

    def _cells(self, column: int, start: int, rows: int) -> Cells:
        if not self.is_pandas:
            return plain_cells(whole(self.frame.column(column).slice(start, rows)), self.frame.field(column))
        series = self.frame.iloc[start : start + rows, column]
        if series.dtype == object:
            return [None if absent else cell for cell, absent in zip(series.tolist(), series.isna(), strict=True)]
        if isinstance(series.dtype, np.dtype) and series.dtype.kind == "f" and series.dtype.itemsize <= 8:
            return pa.array(series.to_numpy())  # NaN stays NaN
        try:
            return plain_cells(whole(pa.array(series)))
        except (pa.ArrowException, TypeError):
            return series.tolist()


def whole(cells: Cells) -> Cells:
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
