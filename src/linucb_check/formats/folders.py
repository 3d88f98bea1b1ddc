"""The files of a folder: which of them hold rounds, and what their names say of their order and their columns."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from operator import ne
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from linucb_check.errors import InputError
from linucb_check.formats.compression import COMPRESSIONS, compression_suffix
from linucb_check.formats.file import file_named
from linucb_check.formats.options import paths_of
from linucb_check.formats.text import opening_text
from linucb_check.trace.numbers import parse_json
from linucb_check.trace.run import named

SUFFIXES = (".jsonl", ".ndjson", ".npz", ".csv", ".tsv", ".parquet", ".feather", ".arrow", ".arrows")
_FORMAT = "|".join(map(re.escape, (*SUFFIXES, ".json")))
_PACKING = "|".join(map(re.escape, COMPRESSIONS))
# A rotated log has a number or a date after its suffix, as in log.csv.1 and log.csv-20260301.gz.
_ENDING = re.compile(rf"(?i)({_FORMAT})([._-]\d[\d._T-]*)?({_PACKING})?$")
# Some tools count up from the newest file, and some from the oldest.
_COUNTER = re.compile(rf"(?i)({_FORMAT})\.\d{{1,4}}({_PACKING})?$")
_DOCUMENTS = "md|rst|html?|xml|pdf|png|jpe?g|svg|tex|py|ipynb|sh|sql|ya?ml|toml|ini|crc|md5|sha256"
_NO_LOG = re.compile(rf"(?i)^(readme|licen[cs]e)|\.({_DOCUMENTS})$")
_UUID = re.compile(r"(?i)[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}")
_YEAR_LAST = re.compile(r"(?<!\d)(\d\d?)[-_.](\d\d?)[-_.]((?:19|20)\d\d)(?!\d)")
_PERIODS = "year|month|week|day|date|dt|ds|hour|hr|minute|time|timestamp"
_SEQUENCE = re.compile(rf"(?i)(.*_)?({_PERIODS}|part|batch|step|round)")  # the keys of partitions that follow in turn


def suffix_of(name: str) -> str:
    return Path(name.lower().removesuffix(compression_suffix(name))).suffix


def is_named_like_a_part(name: str) -> bool:
    return _ENDING.search(name) is not None


def is_named_like_a_trace(name: str) -> bool:
    """A JSON file beside whole runs is more likely their settings or their results."""
    return (ending := _ENDING.search(name)) is not None and ending[1].lower() in SUFFIXES


def is_dataset(name: str) -> bool:
    """Whether it is a Parquet table in parts, as Spark and Arrow write one."""
    return Path(name).suffix.lower() == ".parquet" and os.path.isdir(name)


def is_partitioned_by(folder: str | os.PathLike[str], column: str) -> bool:
    return any(name.startswith(f"{column}=") for _, folders, _ in os.walk(folder) for name in folders)


def _stem(name: str) -> str:
    """The name without its suffixes and random parts, and with its numbers padded so that 2 sorts before 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), _UUID.sub("", _ENDING.sub(r"\2", os.path.normpath(name))))


def in_natural_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (_stem(name), name))


def _unnumbered_pair(names: list[str]) -> tuple[str, str] | None:
    """Two names in turn whose numbers alone do not order them, if there are any."""
    for one, other in pairwise(in_natural_order(names)):
        first, second = _stem(one), _stem(other)
        # In 31-01-2026 and 01-02-2026, the number that counts most does not come first.
        dates = zip(_YEAR_LAST.findall(one), _YEAR_LAST.findall(other), strict=False)
        is_unclear = any(sum(map(ne, *pair)) > 1 for pair in dates)
        if first == second or re.sub(r"\d", "", first) != re.sub(r"\d", "", second) or is_unclear:
            return one, other
    return None


def are_numbered(names: list[str]) -> bool:
    """Whether the names differ only in their numbers."""
    return _unnumbered_pair(names) is None


def files_below(folder: str, besides: Iterable[Any] = ()) -> list[str]:
    """The files and Parquet folders at any depth that are not hidden, in natural order.

    Each of `besides` may be a path or a list of paths. Those are input of another kind, and are passed over.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be listed: {error.strerror}. Check its permissions.")

    seen = {os.path.realpath(path) for source in (folder, *besides) for path in paths_of(source)}
    hidden, found = re.compile(r"\.|_[^=]*$" if is_dataset(folder) else r"\."), list[str]()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        paths = {name: os.path.join(parent, name) for name in folders + names if not hidden.match(name)}
        paths = {name: path for name, path in paths.items() if os.path.realpath(path) not in seen}
        folders[:] = [name for name in folders if name in paths and not is_dataset(paths[name])]
        seen.update(os.path.realpath(paths[name]) for name in folders)  # a link may lead back
        found += [paths[name] for name in paths.keys() - folders]
    return in_natural_order(found)


def no_traces(folder: str) -> InputError:
    return InputError(f"{folder}: the folder has no file that ends in {', '.join(SUFFIXES)}. Name the files.")


def _may_hold_rounds(path: str) -> bool:
    if is_named_like_a_trace(path):
        return True
    if not os.path.isfile(path) or (_NO_LOG.search(Path(path).name) and not is_named_like_a_part(path)):
        return False
    with named(path):
        text = opening_text(file_named(path), 2**20)
    with suppress(InputError):
        if isinstance(document := parse_json(text), dict) and document.keys() & {"settings", "lam"}:
            return False  # settings, or a report
    return re.search(r"\d", text) is not None


class Listing:
    """The parts of one table or run: the files that some files and folders hold, each once."""

    def __init__(self, names: list[str], besides: Collection[Any] = ()) -> None:
        self.left_out: list[str] = []
        is_numbered = are_numbered(names)
        self.is_alphabetical = not is_numbered and names == sorted(names)  # as a shell expands a pattern
        self._root = os.path.commonpath(list(map(os.path.abspath, names))) if names else ""
        self._folders = {name: list(self._parts_in(name, besides)) for name in names if os.path.isdir(name)}
        parts: dict[str, str] = {}
        for name in in_natural_order(names) if is_numbered else names:
            for part in self._folders.get(name, [name]):
                parts.setdefault(os.path.realpath(part), part)
        self.paths = list(parts.values())
        if empty := [name for name, own in self._folders.items() if not own]:
            raise no_traces(empty[0])

    def _parts_in(self, folder: str, besides: Collection[Any]) -> Iterator[str]:
        for path in files_below(folder, besides):
            if os.path.isdir(path):
                yield from self._parts_in(path, besides)
            elif not _may_hold_rounds(path):
                self.left_out.append(os.path.relpath(path, folder))
            elif is_named_like_a_part(path):
                yield path
            else:
                raise InputError(
                    f"{path} may hold a part of the log, but is not named like one. Move it out of the folder, or "
                    "name the files to read in place of the folder."
                )

    def columns_of(self, path: str) -> dict[str, str | None]:
        """The values of the folders named key=value on the way to a part. Those above all parts say nothing."""
        folders = Path(os.path.abspath(path)).relative_to(self._root).parts[:-1]
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:])
        return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}

    def require_order(self, paths: Collection[str]) -> None:
        """Raise unless the names settle the order of these parts, in each folder that holds some."""
        for parts in self._folders.values():
            parts = [part for part in parts if part in paths]
            pairs = [pair for pair in pairwise(parts) if self._branch(pair[0]) != self._branch(pair[1])]
            pairs += [pair for pair in pairwise(parts) if any(map(_COUNTER.search, pair))]
            if pair := _unnumbered_pair(parts) or next(iter(pairs), None):
                raise InputError(
                    f"nothing says whether {pair[0]} or {pair[1]} comes first. Name the column of times with --time, "
                    "or name the files in their order, with --one-run. Move away a file that is no part of the run."
                )

    def _branch(self, path: str) -> dict[str, str | None]:
        """The partitions of a part, such as shard=2, whose rows lie between those of others in time."""
        return {key: value for key, value in self.columns_of(path).items() if not _SEQUENCE.fullmatch(key)}
