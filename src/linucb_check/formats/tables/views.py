"""Tables made of other tables: several files' rows in turn, and folders' names or nested fields as columns."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from itertools import chain
from typing import Any

import pyarrow as pa

from linucb_check.errors import InputError
from linucb_check.formats.file import together
from linucb_check.formats.parts import describe_parts
from linucb_check.formats.tables.extensions import plain_cells
from linucb_check.formats.tables.roles import folded, listed
from linucb_check.formats.tables.table import Cells, Rows, Table, is_short_float
from linucb_check.trace import limits
from linucb_check.trace.chunk import places
from linucb_check.trace.run import named


class View(Table):
    """Is as the table behind it, in all that a subclass does not change."""

    def __init__(self, table: Table) -> None:
        self.table = table
        for name in (
            "names",
            "description",
            "rows_hint",
            "file",
            "header",
            "is_delimited",
            "is_keyed",
            "nan_marks_gaps",
        ):
            setattr(self, name, getattr(table, name))
        self.follow(table)

    def follow(self, table: Table) -> None:
        """Take over what reading has shown of that table."""
        for name in ("mark", "whole_rounds", "comments", "open_line", "open_cells"):
            setattr(self, name, getattr(table, name))

    def followed(self, table: Table, blocks: Iterator[Rows]) -> Iterator[Rows]:
        for block in blocks:
            self.follow(table)
            yield block
        self.follow(table)


class Partition(View):
    """A file with the columns that only the names of its folders hold, as in shop=north/part-0.parquet."""

    def __init__(self, table: Table, values: Mapping[str, str | None]) -> None:
        super().__init__(table)
        added = [name for name in values if folded(name) not in map(folded, table.names)]
        self.names = [*table.names, *added]
        self._values = {column: values[name] for column, name in enumerate(added, len(table.names))}

    def _own(self, columns: Collection[int]) -> list[int]:
        return [column for column in columns if column not in self._values]

    def is_single_precision(self, column: int) -> bool:
        return column not in self._values and self.table.is_single_precision(column)

    def may_hold_text(self, column: int) -> bool:
        return column not in self._values and self.table.may_hold_text(column)

    def settle_mark(self, numeric: Collection[int]) -> None:
        self.table.settle_mark(self._own(numeric))
        self.follow(self.table)

    def blocks(self, columns: Collection[int], numeric: Collection[int] = (), small: bool = False) -> Iterator[Rows]:
        values = {column: pa.scalar(self._values[column], pa.string()) for column in self._values.keys() & columns}
        for block in self.followed(self.table, self.table.blocks(self._own(columns) or [0], self._own(numeric), small)):
            yield replace(block, columns={**block.columns, **{c: pa.repeat(x, block.size) for c, x in values.items()}})


class Stacked(View):
    """Columns are matched by name, in whatever order each file has them."""

    def __init__(self, parts: Mapping[str, Table]) -> None:
        super().__init__(next(iter(parts.values())))
        self.parts = parts
        self.file = together([(name, part.file) for name, part in parts.items()])
        self.rows_hint = sum(part.rows_hint or 0 for part in parts.values()) or None
        self.description += f" ({describe_parts(list(parts))})"
        if self.header and any(part.header and part.header.get("format_version") == 2 for part in parts.values()):
            self.header = self.header | {"format_version": 2}
        own = {name: _numbered(part.names) for name, part in parts.items()}
        names = {key: parts[name].names[column] for name in reversed(own) for key, column in own[name].items()}
        keys = list(dict.fromkeys(chain.from_iterable(own.values())))
        self.names = [names[key] for key in keys]
        self._positions = {name: {c: own[name][key] for c, key in enumerate(keys) if key in own[name]} for name in own}

    def _holders(self, column: int) -> list[tuple[Table, int]]:
        return [(self.parts[name], own[column]) for name, own in self._positions.items() if column in own]

    def is_single_precision(self, column: int) -> bool:
        return any(part.is_single_precision(own) for part, own in self._holders(column))

    def may_hold_text(self, column: int) -> bool:
        return sum(part.may_hold_text(own) for part, own in self._holders(column)) == len(self.parts)

    def settle_mark(self, numeric: Collection[int]) -> None:
        for name, part in self.parts.items():
            with named(name):
                part.settle_mark([own for column, own in self._positions[name].items() if column in numeric])
        self.mark = self.table.mark

    def blocks(self, columns: Collection[int], numeric: Collection[int] = (), small: bool = False) -> Iterator[Rows]:
        for name, part in self.parts.items():
            own, start = {c: self._positions[name][c] for c in columns if c in self._positions[name]}, 0
            # JSON, and a table of ours, has no column for a field that none of its rounds has.
            if (absent := set(columns) - own.keys()) and not (part.is_keyed or part.header):
                lacking = listed([self.names[column] for column in sorted(absent)])
                raise InputError(f"{name} lacks the column {lacking}, which another file of the run has. Add it.")
            with named(name):
                blocks = part.blocks([*own.values()] or [0], {own[c] for c in numeric if c in own}, small)
                for block in self.followed(part, blocks):
                    cells = {c: block.columns[own[c]] if c in own else [None] * block.size for c in columns}
                    yield Rows(block.size, cells, places(block.lines, start, block.size, name), not start)
                    start += block.size


def _numbered(names: list[str]) -> dict[tuple[str, int], int]:
    """Each column, by its name and how often that has occurred."""
    seen, found = Counter[str](), {}
    for column, name in enumerate(map(folded, names)):
        seen[name] += 1
        found[name, seen[name]] = column
    return found


class Flattened(View):
    """A column of objects or structs is replaced by its fields, as `request.features`, where `wanted` names one."""

    def __init__(self, table: Table, wanted: Collection[str]) -> None:
        super().__init__(table)
        self._wanted = set(map(folded, wanted))
        fields = {column: self._fields(column) for column in range(len(table.names))}
        self._paths = [(column, path) for column, paths in fields.items() for path in paths]
        self.names = [".".join((table.names[column], *path)) for column, path in self._paths]
        if len(self.names) > limits.COLUMNS:
            raise InputError(f"with its nested fields, the table is past the limit of {limits.COLUMNS:,} columns.")
        self._single = {
            column
            for column, (_, path) in enumerate(self._paths)
            if path
            and not table.is_keyed
            and is_short_float(getattr(self.sample([column]).columns[column], "type", pa.null()))
        }

    def _below(self, name: str) -> set[str]:
        return {term for term in self._wanted if term.startswith(f"{folded(name)}.")}

    def _fields(self, column: int) -> list[tuple[str, ...]]:
        """It reads on until every field that is named has occurred."""
        name, found = self.table.names[column], dict[tuple[str, ...], None]()
        if absent := self._below(name) - set(map(folded, self.table.names)):
            for block in self.table.blocks([column], small=True):
                found |= dict.fromkeys(self._leaves(block.columns[column], name))
                absent -= {folded(".".join((name, *path))) for path in found}
                if (found and all(set(term) & set("*?[") for term in absent)) or len(found) > limits.COLUMNS:
                    break
        return list(found) or [()]

    def _leaves(self, cells: Cells, name: str) -> Iterator[tuple[str, ...]]:
        for key in _keys(cells):
            if self._below(inner := f"{name}.{key}") and folded(inner) not in self._wanted:
                yield from ((key, *path) for path in self._leaves(_field(cells, key), inner))
            else:
                yield (key,)

    def is_single_precision(self, column: int) -> bool:
        own, path = self._paths[column]
        return column in self._single if path else self.table.is_single_precision(own)

    def may_hold_text(self, column: int) -> bool:
        own, path = self._paths[column]
        return not path and self.table.may_hold_text(own)

    def _plain(self, columns: Collection[int]) -> set[int]:
        return {self._paths[column][0] for column in columns if not self._paths[column][1]}

    def settle_mark(self, numeric: Collection[int]) -> None:
        self.table.settle_mark(self._plain(numeric))
        self.follow(self.table)

    def blocks(self, columns: Collection[int], numeric: Collection[int] = (), small: bool = False) -> Iterator[Rows]:
        blocks = self.table.blocks({self._paths[column][0] for column in columns}, self._plain(numeric), small)
        for block in self.followed(self.table, blocks):
            cells = {}
            for column in columns:
                own, path = self._paths[column]
                cells[column] = reduce(_field, path, block.columns[own])
            yield replace(block, columns=cells)


def _keys(cells: Cells) -> list[str]:
    if not isinstance(cells, list):
        return [field.name for field in cells.type] if pa.types.is_struct(cells.type) else []
    keys: dict[Any, None] = dict.fromkeys(chain.from_iterable(cell for cell in cells if isinstance(cell, dict)))
    return [key for key in keys if isinstance(key, str)]


def _field(cells: Cells, key: str) -> Cells:
    if isinstance(cells, list):
        return [cell.get(key) if isinstance(cell, dict) else None for cell in cells]
    if key not in _keys(cells):
        return [None] * len(cells)
    position = _keys(cells).index(key)
    return plain_cells(cells.flatten()[position], cells.type[position])
