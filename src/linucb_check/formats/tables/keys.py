"""Whole columns in memory, and those among them that tell rows apart: ids, groups, rounds and times."""

import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linucb_check.formats.tables.cells import as_list, as_numpy, as_texts, decoded, holds_lists
from linucb_check.formats.tables.plan import at_rows, numbered_blocks
from linucb_check.formats.tables.roles import listed
from linucb_check.formats.tables.table import Cells, Rows, Table
from linucb_check.formats.tables.times import Times, read_times, refuse_mixed
from linucb_check.trace.batch import Indices, Numbers
from linucb_check.trace.chunk import RoundError, files_of, place, places
from linucb_check.trace.run import named

FINAL_ZERO = r"^(-?\d+)\.0$"  # pandas writes a whole number so, once its column has had a gap


def held(table: Table, columns: Collection[int], numeric: Collection[int] = ()) -> Rows:
    """All rows of these columns."""
    blocks = list(numbered_blocks(table, columns, numeric))
    lines = [places(block.lines, start, block.size) for start, block in blocks]
    cells = {column: _concatenated([block.columns[column] for _, block in blocks]) for column in columns}
    return Rows(sum(map(len, lines)), cells, np.concatenate(lines) if lines else None)


def _concatenated(pieces: list[Cells]) -> Cells:
    pieces = [piece if isinstance(piece, list) else decoded(piece) for piece in pieces]
    if any(isinstance(piece, list) for piece in pieces) or len({piece.type for piece in pieces}) != 1:
        return list(chain.from_iterable(map(as_list, pieces)))
    return pa.concat_arrays(pieces)


def taken(cells: Cells, rows: Indices) -> Cells:
    if isinstance(cells, list):
        return [cells[row] for row in rows.tolist()]
    return cells.take(as_arrow(rows))


def as_arrow(numbers: Indices) -> Cells:
    """`pa.array` would import pandas, if it is installed."""
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers.astype(np.int64))])


def coded(keys: Cells) -> tuple[Cells, Indices]:
    """The distinct keys, as they first occur, and which of them each row has."""
    encoded = keys.dictionary_encode()
    return encoded.dictionary, as_numpy(encoded.indices).astype(np.intp)


class Keys:
    """The columns of a table that are read before its rounds are, by their roles. Errors name the `file`."""

    def __init__(self, table: Table, columns: Mapping[str, int | None], file: str | None = None) -> None:
        self.table, self.file = table, file
        self.columns = {role: column for role, column in columns.items() if column is not None}
        with named(file):
            numeric = [self.columns["reward"]] if "reward" in self.columns else []
            table.settle_mark([*numeric, *(self.columns[role] for role in self.columns.keys() & {"time"})])
            first = next(table.blocks(numeric, small=True), None) if numeric else None
            is_plain = first is not None and not holds_lists(first.columns[numeric[0]])
            self.rows = held(table, set(self.columns.values()), numeric if is_plain else ())

    @contextmanager
    def blaming(self) -> Iterator[None]:
        with named(self.file), at_rows(self.table, self.rows, 0):
            yield

    def name(self, role: str) -> str:
        return listed([self.table.names[self.columns[role]].strip()])

    def cells(self, role: str) -> Cells:
        return self.rows.columns[self.columns[role]]

    def cell(self, role: str, row: int) -> str:
        return listed(as_list(self.cells(role)[row : row + 1]))

    def place(self, row: int) -> str:
        return place(self.rows.lines, row)

    def texts(self, role: str, as_written: bool = False) -> Cells:
        """A text for each row. Unless it is `as_written`, that is the same for 7, "7" and 7.0."""
        texts = as_texts(self.cells(role))
        empty = pc.invert(pc.binary_length(texts).cast(pa.bool_()))
        if len(gaps := pc.indices_nonzero(pc.or_kleene(empty, texts.is_null()))):
            with self.blaming():
                raise RoundError(gaps[0].as_py(), f"column {self.name(role)} is empty. Every row needs it.")
        if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():  # é is one character or two
            texts = pa.array([unicodedata.normalize("NFC", text) for text in texts.to_pylist()], texts.type)
        return texts if as_written else pc.replace_substring_regex(texts, FINAL_ZERO, r"\1")

    @cached_property
    def has_twin_groups(self) -> bool:
        """Whether both 1 and 1.0 occur. They may be two versions, and so are two groups."""
        if "group" not in self.columns:
            return False
        values = self.texts("group", as_written=True).unique()
        return len(pc.replace_substring_regex(values, FINAL_ZERO, r"\1").unique()) < len(values)

    def within_groups(self, role: str, groups_as_written: bool) -> Cells:
        """The texts of a role, each made unlike those of other groups."""
        if "group" not in self.columns:
            return self.texts(role)
        groups = self.texts("group", groups_as_written)
        return pc.binary_join_element_wise(groups, self.texts(role), pa.scalar("\0", pa.large_string()))

    @cached_property
    def rounds(self) -> Indices:
        """A number for each row, which the rows of one round share."""
        if "round" not in self.columns:
            return np.arange(self.rows.size)
        return coded(self.within_groups("round", self.has_twin_groups))[1]

    @cached_property
    def files(self) -> Numbers:
        """The name of each row's file, if the table has several."""
        assert self.rows.lines is not None
        return files_of(self.rows.lines)

    @cached_property
    def times(self) -> Times:
        with self.blaming():
            times = read_times(self.cells("time"), self.name("time"), self.table.mark)
        with named(self.file):
            refuse_mixed(f"column {self.name('time')}", times)
        return times
