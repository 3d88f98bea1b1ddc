"""The public trace: choosing its reader by a file's content, and the writer by its suffix."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import IO, TYPE_CHECKING, Any, cast

from linucb_check.errors import InputError
from linucb_check.formats.compression import COMPRESSIONS, compression_suffix
from linucb_check.formats.file import File, file_named
from linucb_check.formats.folders import Listing, are_numbered, is_dataset, suffix_of
from linucb_check.formats.foreign import refuse_archive, refuse_database
from linucb_check.formats.npz import Archive
from linucb_check.formats.options import is_path, paths_of, read_settings, split_reading_options
from linucb_check.formats.parts import Parts, require_one_run
from linucb_check.formats.text import opening_text
from linucb_check.system.files import atomic_write, refuse_existing
from linucb_check.trace.run import Run, named
from linucb_check.trace.settings import INITIAL_STATE, flag, overridden
from linucb_check.trace.source import Source, implied_dtype

if TYPE_CHECKING:
    from linucb_check.formats.tables.log import Log
    from linucb_check.formats.tables.table import Table

_JSONL_SUFFIXES = (".jsonl", ".ndjson", ".json")
_JSON_START = re.compile(r"\s*(\[\s*)?\{")
_BINARY_SUFFIXES = (".npz", ".parquet", ".feather", ".arrow", ".arrows")
# Standard input has no suffix, and Arrow's three formats share theirs.
_MARKS = {b"PK\x03\x04": ".npz", b"PAR1": ".parquet", b"ARROW1": ".arrow", b"FEA1": ".feather", b"\xff" * 4: ".arrows"}
_ALPHABETICAL = (
    "The files were read in the order in which they are named, which is alphabetical. If that is not their order in "
    "time, name them in that, or pass --time."
)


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
            compression = COMPRESSIONS.get(compression_suffix(os.fspath(path)))
            with compression.open(file, "wb") if compression else file as stream:
                write(self, stream)

    def digest(self) -> str:
        """The SHA-256 of the file's bytes as they were read or, with no file, of the JSONL that `write` makes."""
        from linucb_check.formats.jsonl import jsonl_digest

        return self.file_digest() or jsonl_digest(self)


def read_trace(
    source: Any, *, settings: Any = None, whole_rounds: bool = False, one_run: Any = False, **options: Any
) -> Trace:
    """Open a JSONL, JSON, NPZ, CSV, Parquet or Feather file, "-" for standard input, or a data frame.

    The keywords are settings, and those that name a table's columns, such as `features`, `chosen` and `reward`. They
    win over `settings` (a mapping, or the path of a JSON object), which wins over the file's own. `initial` is an NPZ
    file with the first V and b. `time` orders the rows, and `rewards` and `id` join a second table. With `one_run`,
    `source` may be a folder or a list of files. `whole_rounds` leaves out a last line that a crash has cut off. A
    file's rounds are read, and their faults raised as `InputError`, when they are used.
    """
    if isinstance(source, Trace):
        given, table = split_reading_options(settings, options)
        _refuse_table_options(table)
        return source.with_settings(**given) if given else source
    opened = _Input(source, settings, whole_rounds, one_run, options)
    return opened.trace(opened.table.get("group_value"))


def read_groups(
    source: Any, *, settings: Any = None, whole_rounds: bool = False, one_run: Any = False, **options: Any
) -> dict[str, Callable[[], Trace]]:
    """For each value of the column `group`, a function that opens its run.

    They share one reading of the table. So that none hashes the file again, each has the digest of its rounds.
    """
    opened = _Input(source, settings, whole_rounds, one_run, options)
    groups = opened.log.groups.rows if opened.log and opened.log.groups else {}
    return {value: partial(opened.trace, value, hashed=False) for value in groups if value is not None}


class _Input:
    """The arguments of `read_trace`, and the files that they name, opened."""

    def __init__(self, source: Any, settings: Any, whole_rounds: bool, one_run: Any, options: dict[str, Any]) -> None:
        layer = read_settings(settings)
        self.given, self.table = split_reading_options(layer, options)
        # A list continues `source`, which lets one name and these keywords stand for several files.
        names = paths_of(source) + (paths_of(one_run) if isinstance(one_run, list) else [])
        self.name = names[0] if names else None
        self.label = f"{self.name} and {len(names) - 1:,} more" if len(names) > 1 else self.name
        if not one_run and (len(names) > 1 or (names and os.path.isdir(names[0]) and not is_dataset(names[0]))):
            raise InputError(
                f"{self.label}: this is {'more than one file' if names[1:] else 'a folder'}. Name one trace, pass "
                "--one-run (one_run=True) if they are parts of one, or audit each with linucb_check.audit_many."
            )
        keywords = {**options, "whole_rounds": whole_rounds or None, "one_run": names[1:] or bool(one_run) or None}
        keywords = {key: value for key, value in keywords.items() if value is not None}
        keywords = overridden({"settings": os.fspath(settings)} if is_path(settings) else layer, keywords)
        is_stored = names and paths_of(self.table.get("rewards", ""))
        self.keywords = keywords | implied_dtype({**layer, **keywords}) if is_stored else None
        self.log: Log | None = None
        self.listing = Listing(names, [self.table.get("rewards"), options.get("initial"), settings])
        self.left_out = list(self.listing.left_out)
        with named(self.label):
            self._open(source, whole_rounds)

    def _open(self, source: Any, whole_rounds: bool) -> None:
        ours, theirs = _split_for_rewards(self.table)
        listing = self.listing
        parts = _opened(source, listing.paths, ours, whole_rounds, self.label)
        if len(parts) > 1:
            # The first file's first state is the run's, if it is known which file that is.
            is_first_known = "time" not in ours or are_numbered(listing.paths)
            free = [*self.given, *INITIAL_STATE] if is_first_known else self.given
            require_one_run({name: _own_settings(part) for name, part in parts.items()}, free)
        if not ours.keys() & {"time", "group", "rewards"}:  # else the log does, for the parts of each run
            listing.require_order(parts)
        if sources := {name: part for name, part in parts.items() if isinstance(part, Source)}:
            if tables := parts.keys() - sources.keys():
                raise InputError(f"{min(tables)} is a table, but {min(sources)} is not. Convert them to one format.")
            self.source = Parts(sources) if len(sources) > 1 else sources[listing.paths[0]]
            return
        from linucb_check.formats.tables.log import Log, one_table

        self.log = Log(one_table(cast("dict[str, Table]", parts), listing, ours), listing, ours)
        if (rewards := ours.get("rewards")) is not None:
            name, files = ", ".join(paths_of(rewards)) or "the table of rewards", Listing(paths_of(rewards), [source])
            self.left_out += files.left_out
            with named(name):
                tables_of_rewards = cast("dict[str, Table]", _opened(rewards, files.paths, theirs, whole_rounds, name))
                table = one_table(tables_of_rewards, files, theirs)
            self.log.add_rewards(table, theirs, name)

    def trace(self, group_value: Any, hashed: bool = True) -> Trace:
        with named(self.label):
            source = self.log.source(group_value) if self.log else self.source
        source.label = self.label
        source.file = source.file if hashed else None
        if self.left_out:
            source.notes["left out"] = f"Files that hold no rounds were left out: {', '.join(self.left_out)}."
        if self.listing.is_alphabetical and "time" not in self.table:
            source.doubts[_ALPHABETICAL] = 1
        trace = Trace.from_source(source, overridden(source.settings, self.given), self.name)
        if self.keywords is not None:
            trace.read_options = self.keywords | ({} if group_value is None else {"group_value": group_value})
        return trace


def _own_settings(part: "Source | Table") -> Mapping[str, Any]:
    return part.settings if isinstance(part, Source) else (part.header or {}).get("settings", {})


def _split_for_rewards(options: Mapping[str, Any]) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    if "rewards" not in options:
        return options, {}
    from linucb_check.formats.tables.log import split_options

    return split_options(options)


def _refuse_table_options(table: Mapping[str, Any]) -> None:
    if table:
        raise InputError(f"{flag(min(table))} is for the columns of a table. Leave it out here.")


def _opened(
    source: Any, names: list[str], options: Mapping[str, Any], whole_rounds: bool, label: str | None
) -> dict[str, "Source | Table"]:
    """Each of the files or, if there are none, the frame. A crash can have cut off only the last."""
    if not names:
        from linucb_check.formats.tables.log import with_header
        from linucb_check.formats.tables.table import Frame

        return {"": with_header(Frame(source))}
    parts = {}
    for name in names:
        with nullcontext() if name == label else named(name):
            parts[name] = _open(file_named(name), name, options, whole_rounds and name == names[-1])
    return parts


def _open(file: File, name: str, options: Mapping[str, Any], whole_rounds: bool) -> "Source | Table":
    with file.path.open("rb") as stream:
        magic = stream.read(16)
    if not magic:
        raise InputError("the file is empty, so there are no rounds.")
    if magic == b"SQLite format 3\0":
        refuse_database(file, name)
    suffix = suffix_of(name)
    binary = next((kind for mark, kind in _MARKS.items() if magic.startswith(mark)), None)
    if not binary and file.compression and suffix in _BINARY_SUFFIXES:
        raise InputError(f"only text is read through {file.compression}, since {suffix} is read in parts. Unpack it.")
    if (binary or suffix) == ".npz":
        archive = Archive(file)
        _refuse_table_options(options)
        return archive
    if binary or suffix in _BINARY_SUFFIXES:
        from linucb_check.formats.tables.columnar import READERS
        from linucb_check.formats.tables.log import with_header

        return with_header(READERS[binary or suffix](file))
    refuse_archive(file, suffix, opening := opening_text(file))
    if suffix in _JSONL_SUFFIXES or _JSON_START.match(opening):
        from linucb_check.formats.documents import open_json

        lines = open_json(file, opening, whole_rounds)
        if not options and not lines.is_table:
            return lines
        from linucb_check.formats.tables.records import Records

        return Records(lines)
    from linucb_check.formats.tables.log import delimited, with_header

    return with_header(delimited(file, options, whole_rounds))


def writer_for(path: str | os.PathLike[str], overwrite: bool) -> Callable[[Run, IO[bytes]], None]:
    """Raises unless a trace can be written there. Call it before long work whose result is that trace."""
    name = os.fspath(path)
    suffix, zipped = suffix_of(name), compression_suffix(name)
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
            f"{name}: the name must end in .jsonl, .npz, .parquet, .csv or .tsv. One of {', '.join(COMPRESSIONS)} may "
            "follow the text formats."
        )
    refuse_existing(path, overwrite)
    return write
