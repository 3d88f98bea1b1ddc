"""Files of Arrow columns: Parquet, Feather and Arrow streams."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from linucb_check.errors import InputError
from linucb_check.formats.file import File
from linucb_check.formats.tables.extensions import plain_cells, storage_type
from linucb_check.formats.tables.table import Rows, Table, block_rows, is_list, is_short_float, is_text
from linucb_check.system.files import input_error
from linucb_check.trace import limits


class Columnar(Table):
    file: File
    schema: Any

    @abstractmethod
    def _batches(self, columns: Collection[int], small: bool) -> Iterator[Any]:
        """Record batches that have at least these columns."""

    def is_single_precision(self, column: int) -> bool:
        return is_short_float(storage_type(self.schema.field(column).type))

    def may_hold_text(self, column: int) -> bool:
        return is_text(self.schema.field(column).type) and self.names.count(self.names[column]) == 1

    @contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, InputError):
            raise
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            cause = " ".join(str(error).split())[:200].rstrip(".")
            message = f"not a whole {self.description} file ({cause}). Export it again."
            raise (input_error(error, None, message) if isinstance(error, OSError) else InputError(message)) from None

    def blocks(self, columns: Collection[int], numeric: Collection[int] = (), small: bool = False) -> Iterator[Rows]:
        with self._refusing_damage():
            for batch in self._batches(columns, small):
                batch.validate(full=True)
                if batch.num_rows:
                    cells = {c: plain_cells(batch.column(self.names[c]), self.schema.field(c)) for c in columns}
                    yield Rows(batch.num_rows, cells)


class Parquet(Columnar):
    description = "Parquet"

    def __init__(self, file: File) -> None:
        self.file = file
        self._sizes: dict[str, int] = {}
        with self._refusing_damage(), self._opened() as parquet:
            self.schema, self.rows_hint = parquet.schema_arrow, parquet.metadata.num_rows
            self.names = self.schema.names

    def _opened(self) -> Any:
        import pyarrow.parquet

        return pyarrow.parquet.ParquetFile(self.file.path, buffer_size=2**16, pre_buffer=False)

    def _batches(self, columns: Collection[int], small: bool) -> Iterator[Any]:
        with self._opened() as parquet:
            rows = block_rows(sum(self._row_cells(parquet, column) for column in columns), small)
            yield from parquet.iter_batches(rows, columns=[self.names[column] for column in columns], use_threads=False)

    def _row_cells(self, parquet: Any, column: int) -> int:
        """The numbers in a cell, on average in the fullest row group. It reads none of them."""
        name, kind = self.names[column], storage_type(self.schema.field(column).type)
        if is_list(kind) and name not in self._sizes:
            leaves = [leaf for leaf, path in enumerate(parquet.reader.column_paths) if path[0] == name]
            size = 1
            for number in range(parquet.num_row_groups):
                # On damaged metadata `group.column` aborts the process, where a read of no rows raises.
                next(parquet.reader.iter_batches(0, [number], leaves, use_threads=False), None)
                group = parquet.metadata.row_group(number)
                size = max(size, sum(group.column(leaf).num_values for leaf in leaves) // max(1, group.num_rows))
            is_matrix = is_list(kind.value_type) or len(getattr(self.schema.field(column).type, "shape", ())) > 1
            if size > (most := limits.ROUND_CELLS if is_matrix else limits.ACTIONS):
                raise InputError(f"column {name} has {size:,} numbers in a row, which is past the limit of {most:,}.")
            self._sizes[name] = size
        return self._sizes.get(name, 1)


class Feather(Columnar):
    description = "Feather"

    def __init__(self, file: File) -> None:
        self.file = file
        with self._refusing_damage(), pa.OSFile(str(file.path)) as stream:
            reader = pa.ipc.open_file(stream)
            self.schema, self.names = reader.schema, reader.schema.names
            if batches := reader.num_record_batches:
                self.rows_hint = reader.get_batch(0).num_rows * (batches - 1) + reader.get_batch(batches - 1).num_rows

    def _batches(self, columns: Collection[int], small: bool) -> Iterator[Any]:
        with pa.OSFile(str(self.file.path)) as stream:
            options = pa.ipc.IpcReadOptions(included_fields=list(columns), use_threads=False)
            reader = pa.ipc.open_file(stream, options=options)
            yield from _sliced(map(reader.get_batch, range(reader.num_record_batches)), small)


class FirstFeather(Columnar):
    """Version 1 of the format, which Arrow reads only as whole columns."""

    description = "Feather"

    def __init__(self, file: File) -> None:
        self.file = file
        with self._refusing_damage():
            table = self._read(None)
            self.schema, self.names, self.rows_hint = table.schema, table.schema.names, len(table)

    def _read(self, columns: list[int] | None) -> Any:
        import pyarrow.feather

        return pyarrow.feather.read_table(str(self.file.path), columns, memory_map=True, use_threads=False)

    def _batches(self, columns: Collection[int], small: bool) -> Iterator[Any]:
        return _sliced(self._read(sorted(columns)).to_batches(), small)


class ArrowStream(Columnar):
    description = "Arrow stream"

    def __init__(self, file: File) -> None:
        self.file = file
        with self._refusing_damage(), file.open() as stream:
            self.schema = pa.ipc.open_stream(stream).schema
            self.names = self.schema.names

    def _batches(self, columns: Collection[int], small: bool) -> Iterator[Any]:
        options = pa.ipc.IpcReadOptions(included_fields=list(columns), use_threads=False)
        with self.file.open() as stream:
            while stream.peek(1):  # Arrow would stop at the end of the first of several streams
                yield from _sliced(pa.ipc.open_stream(stream, options=options), small)


READERS: dict[str, Callable[[File], Table]] = {
    ".parquet": Parquet,
    ".arrow": Feather,
    ".feather": FirstFeather,
    ".arrows": ArrowStream,
}


def _sliced(batches: Iterable[Any], small: bool) -> Iterator[Any]:
    for batch in batches:
        rows = block_rows(batch.get_total_buffer_size() // max(1, 8 * batch.num_rows), small)
        yield from (batch.slice(low, rows) for low in range(0, batch.num_rows, rows))
