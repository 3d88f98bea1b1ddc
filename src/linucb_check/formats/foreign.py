"""Files that are met beside bandit logs but are no trace, each refused with its cause."""

import re
import tarfile
from collections.abc import Sequence
from contextlib import closing, suppress

from linucb_check.errors import InputError
from linucb_check.formats.compression import COMPRESSIONS
from linucb_check.formats.file import File
from linucb_check.system.terminal import join_command

_ARCHIVES = (".tar", ".tgz", ".tbz2", ".txz", ".7z", ".rar")
_BINARY = re.compile(r"[\0-\x08]")
# A namespace, as in `|user 2:0.5`; features with values after a bar; or a label action:cost:probability before one.
_BARS = re.compile(r"(^| )\|[A-Za-z_][\w-]* +[^ |]|\| *([A-Za-z_]\w*:[-\d.]|\d+:\S+ \d+:)|^\d+:\S+:[\d.]+ \|[^|]*$")


def refuse_archive(file: File, suffix: str, opening: str) -> None:
    if suffix in _ARCHIVES or ("\0" in opening and opening[0] != "\0" and tarfile.is_tarfile(file.path)):
        raise InputError("this is a tar or other archive, not a trace. Unpack it, and name the files in it.")


def refuse_database(file: File, name: str) -> None:
    import sqlite3

    table = "TABLE"
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{file.path.as_uri()}?immutable=1", uri=True)) as database:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        tables = [own for (own,) in database.execute(query)]
        table = tables[0] if len(tables) == 1 and tables[0].isidentifier() else table
    export = join_command(["sqlite3", "-header", "-csv", name, f"SELECT * FROM {table} ORDER BY rowid"])
    raise InputError(
        f"this is an SQLite database. Pipe a table of it in, with the same flags: {export} | linucb-check audit -"
    )


def refuse_binary(lines: Sequence[str]) -> None:
    if any(map(_BINARY.search, lines)):
        raise InputError(
            "this is not a text table, JSON, NPZ, Parquet or Feather. Export it as one of those: a pickle is never "
            f"loaded. If it is compressed text, end its name in one of {', '.join(COMPRESSIONS)}."
        )


def refuse_bar_formats(lines: Sequence[str]) -> None:
    filled = [line[:1000] for line in lines if line.strip()]
    if 2 * sum(_BARS.search(line) is not None for line in filled) > len(filled):
        raise InputError(
            "its lines list features after a |, as Vowpal Wabbit's format and Yahoo's click logs do, and those are "
            "not read. Write each round as a line of JSONL, with the features as lists of numbers."
        )
