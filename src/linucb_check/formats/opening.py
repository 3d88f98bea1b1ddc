"""The public trace: choosing its reader by a file's content, and the writer by its suffix."""

import gzip
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, cast

from linucb_check.errors import InputError
from linucb_check.formats.file import File
from linucb_check.formats.npz import Archive, read_state
from linucb_check.formats.text import starts_like_json, text_blocks
from linucb_check.system.files import atomic_write, refuse_existing
from linucb_check.trace import limits
from linucb_check.trace.numbers import parse_json
from linucb_check.trace.run import Run, named
from linucb_check.trace.settings import SETTING_NAMES, refuse_unknown
from linucb_check.trace.source import Source

TABLE_OPTIONS = ("features", "one_hot", "chosen", "reward", "round", "arm", "ignore", "decimal")
_JSONL_SUFFIXES = (".jsonl", ".ndjson", ".json")


class Trace(Run):
    """A LinUCB run. The keywords are the round fields, with the rounds on their first axis, and the settings.

    Everything is validated at once, and bad input raises `InputError`. Arrays are not copied, so leave them
    unchanged while the trace is in use. docs/traces.md lists the names.

    >>> trace = Trace(actions=[[1, 0], [0, 1]], chosen=[0, 1], reward=[0.5, "1/3"], lam=1, alpha=1)
    >>> trace.features, trace.settings.radius_rule
    (2, 'fixed')
    """

    def write(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Save the trace, exactly and atomically, in the format that the suffix names."""
        write = writer_for(path, overwrite)
        with atomic_write(path, overwrite) as scratch, scratch.open("wb") as file:
            if os.fspath(path).lower().endswith(".gz"):
                with gzip.GzipFile("", "wb", 6, file, mtime=0) as stream:
                    write(self, cast(IO[bytes], stream))
            else:
                write(self, file)


def read_trace(source: Any, *, settings: Any = None, whole_rounds: bool = False, **options: Any) -> Trace:
    """Open a JSONL, NPZ, CSV, TSV or Parquet file, "-" for standard input, or a pandas, polars or Arrow table.

    The keywords are settings, and for a table `features`, `one_hot`, `chosen`, `reward`, `round`, `arm`, `ignore`
    and `decimal`. They win over `settings` (a mapping, or the path of a JSON object), which wins over the file's
    own. `initial` is an NPZ file with the first V and b. `whole_rounds` leaves out a last line that a crash has cut
    off. A file's rounds are read, and their faults raised as `InputError`, when they are used.
    """
    given, table = split_reading_options(settings, options)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    with named(name):
        if isinstance(source, Trace):
            _refuse_table_options(table)
            return source.with_settings(**given) if given else source
        if name is None:
            from linucb_check.formats.tables.reader import read_frame

            reader: Source = read_frame(source, table)
        else:
            reader = _open(_file(name), name, table, whole_rounds)
    trace = Trace.from_source(reader, reader.settings | given, name)
    if name is not None:
        keywords = {**options, "whole_rounds": whole_rounds or None}
        keywords = {key: value for key, value in keywords.items() if value is not None}
        from_file = isinstance(settings, str | os.PathLike)
        trace.read_options = ({"settings": os.fspath(settings)} if from_file else given | table) | keywords
    return trace


def split_reading_options(settings: Any, options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the table options that these arguments of `read_trace` give."""
    refuse_unknown(options, (*SETTING_NAMES, *TABLE_OPTIONS, "initial"))
    layers = (_settings(settings), _initial_state(options.get("initial")), {**options, "initial": None})
    given = {name: value for layer in layers for name, value in layer.items() if value is not None}
    table = {name: given.pop(name) for name in TABLE_OPTIONS if name in given}
    return given, table


def _initial_state(path: Any) -> Mapping[str, Any]:
    if path is None:
        return {}
    if not isinstance(path, str | os.PathLike):
        raise InputError("initial is the path of an NPZ file. Give arrays as initial_V and initial_b.")
    with named(os.fspath(path)):
        return read_state(_file(os.fspath(path)))


def _settings(settings: Any) -> Mapping[str, Any]:
    if settings is None or isinstance(settings, Mapping):
        refuse_unknown(settings or (), SETTING_NAMES + TABLE_OPTIONS)
        return settings or {}
    with named(os.fspath(settings)):
        text = ""
        for block in text_blocks(_file(os.fspath(settings)), 2**20):
            text += block.decode()
            if len(text) > limits.LINE_CHARACTERS:
                raise InputError(f"the settings are past the limit of {limits.LINE_CHARACTERS:,} characters.")
        try:
            values = parse_json(text)
        except InputError as error:
            raise InputError(f'{error}. The settings must be one JSON object, such as {{"lam": 1}}.') from None
        if isinstance(values, dict):
            values = values.get("settings", values)
        if not isinstance(values, dict):
            raise InputError('the settings must be one JSON object, such as {"lam": 1}.')
        return _settings(values)


def _file(name: str) -> File:
    if name == "-":
        return File(sys.stdin.buffer)
    if Path(name).is_file():
        return File(Path(name))
    if Path(name).is_dir():
        raise InputError("this is a folder. Name one trace, or audit them all with linucb_check.audit_many.")
    with open(name, "rb") as pipe:
        return File(pipe)


def _refuse_table_options(table: Mapping[str, Any]) -> None:
    if table:
        raise InputError(f"--{min(table).replace('_', '-')} is for the columns of a table. Leave it out here.")


def _suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def _open(file: File, name: str, table: dict[str, Any], whole_rounds: bool) -> Source:
    with file.path.open("rb") as stream:
        magic = stream.read(4)
    if not magic:
        raise InputError("the file is empty, so there are no rounds.")
    if magic == b"PK\x03\x04" or _suffix(name) == ".npz":
        _refuse_table_options(table)
        return Archive(file)
    if magic == b"PAR1" or _suffix(name) == ".parquet":
        from linucb_check.formats.tables.reader import read_parquet

        return read_parquet(file, table)
    if _suffix(name) in _JSONL_SUFFIXES or starts_like_json(file):
        from linucb_check.formats.jsonl import JsonLines

        _refuse_table_options(table)
        return JsonLines(file, whole_rounds)
    from linucb_check.formats.tables.reader import read_delimited

    return read_delimited(file, table, whole_rounds)


def writer_for(path: str | os.PathLike[str], overwrite: bool) -> Callable[[Run, IO[bytes]], None]:
    """Raises unless a trace can be written there. Call it before long work whose result is that trace."""
    name = os.fspath(path)
    suffix, zipped = _suffix(name), name.lower().endswith(".gz")
    if suffix in _JSONL_SUFFIXES:
        from linucb_check.formats.jsonl import write_jsonl as write
    elif suffix == ".npz" and not zipped:
        from linucb_check.formats.npz import write_npz as write
    elif suffix == ".parquet" and not zipped:
        from linucb_check.formats.tables.writer import write_parquet as write
    elif suffix == ".csv":
        from linucb_check.formats.tables.writer import write_csv as write
    elif suffix == ".tsv":
        from linucb_check.formats.tables.writer import write_tsv as write
    else:
        raise InputError(
            f"{name}: the name must end in .jsonl, .npz, .parquet, .csv or .tsv; .gz may follow the text formats."
        )
    refuse_existing(path, overwrite)
    return write
