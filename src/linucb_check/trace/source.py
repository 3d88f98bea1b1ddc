"""Where a trace's rounds come from: the base of every reader, and the readers of what is already in memory."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from linucb_check.errors import InputError
from linucb_check.trace.chunk import DEFAULTS, LOGGED_FIELDS, ROUND_FIELDS, SECOND_VERSION_FIELDS, Chunk, joined
from linucb_check.trace.columns import make_chunk
from linucb_check.trace.layout import Layout, leading_shape
from linucb_check.trace.numbers import shown, unwrapped
from linucb_check.trace.settings import INITIAL_STATE

FORMAT_VERSIONS = (1, 2)
NO_ROUNDS = "there are no rounds. A trace needs at least one."
# If one of these is in single precision, so was the audited code.
COMPUTED_FIELDS = ("actions", "context", "action", *LOGGED_FIELDS)


class Stored(Protocol):
    """The file, or the files, behind a source."""

    sha256: str | None

    @property
    def paths(self) -> list[Path]: ...

    def require_unchanged(self) -> None: ...


class Source(ABC):
    def __init__(self, file: Stored | None = None) -> None:
        self.file = file
        self.settings: dict[str, Any] = {}  # those that the source itself holds
        self.field_names: tuple[str, ...] = ROUND_FIELDS  # those of its format version
        self.first_round: dict[str, tuple[int, ...]] = {}  # the shape of each field
        self.first_line: Any = None  # an entry of `Lines`
        self.label: str | None = None  # for errors, if the name of one file would mislead
        self.counts_arms = False  # it needs the setting `arms` even in the shared model
        self.single_precision = False
        self.keep_chunks = False  # however many: they are slow to make, and smaller than the source
        self.rounds_hint: int | None = None
        self.unshown: str | None = None  # why these rounds show too little of the run for it to pass
        self.notes: dict[str, str] = {}  # by topic, so that a second pass repeats nothing
        # Where the input has a second reading: what a failure says of it, and the first round that it could change.
        self.doubts: dict[str, int] = {}
        self.declares_version = False

    @abstractmethod
    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        """All rounds in order, in chunks that are not empty. Each call starts afresh."""

    def under(self, settings: Mapping[str, Any]) -> tuple["Source", Mapping[str, Any]]:
        """This source as it is read under these parsed settings, and the settings that it adds to them."""
        return self, {}

    def read_header(self, header: Any) -> None:
        """Take in {"settings": {...}, "format_version": 1}."""
        if not isinstance(header, dict) or not isinstance(header.get("settings"), dict):
            raise InputError('the settings must be a JSON object, as in {"settings": {"lam": 1, "alpha": 1}}.')
        self.read_version(header.get("format_version"))
        self.settings = header["settings"]

    def read_version(self, version: Any) -> None:
        if version is not None and version not in (*FORMAT_VERSIONS, *map(str, FORMAT_VERSIONS)):
            raise InputError(
                f"format_version is {shown(version)}, and this release reads up to {FORMAT_VERSIONS[-1]}. "
                "Upgrade linucb-check."
            )
        self.declares_version = version is not None
        if version in (1, "1"):
            self.field_names = tuple(name for name in ROUND_FIELDS if name not in SECOND_VERSION_FIELDS)

    def doubt_fields(self, names: Container[str], noun: str = "key") -> None:
        """Some fields are everyday words. Only a file that declares its version surely means them as we do."""
        for name in SECOND_VERSION_FIELDS:
            if name in names and not self.declares_version:
                remedy = f"pass --ignore {name}" if noun == "key" else "rename it"
                self.doubts[
                    f"The {noun} `{name}` was applied as the learner's `{name}`. If it means something else, {remedy}."
                ] = 1

    def step(self, layout: Layout) -> int:
        """The rounds in a batch, if all are like the first. Chunks of that size need no copying."""
        first = self.first_round
        own = (first.get("actions") or (0,))[0]
        rounds = int(layout.capacity(own, "action" in first))
        return min(rounds, layout.matrix_capacity) if "V" in first or "W" in first else rounds


def common_length(lengths: Mapping[str, int]) -> int:
    if not lengths:
        raise InputError("reward is missing. Give one for each round.")
    first = "reward" if "reward" in lengths else next(iter(lengths))
    for name, length in lengths.items():
        if length != lengths[first]:
            raise InputError(f"{name} has {length} rounds, but {first} has {lengths[first]}. Give one entry a round.")
    if not lengths[first]:
        raise InputError(NO_ROUNDS)
    return lengths[first]


def is_single_precision(value: Any) -> bool:
    """Whether an array or a number is float32 or coarser. A list is judged by its first entry."""
    for _ in range(4):
        if (dtype := getattr(value, "dtype", None)) is not None and dtype != np.dtype(object):
            return _is_coarse(dtype)
        value = unwrapped(value)
        if isinstance(value, np.ndarray) and (value.dtype != object or not value.ndim):
            return _is_coarse(value.dtype)
        if isinstance(value, list | tuple | np.ndarray):
            value = next((item for item in value if item is not None), None)
    return False


def implied_dtype(settings: Mapping[str, Any]) -> dict[str, str]:
    """The setting that arrays among these imply, which parsing them would lose."""
    is_single = any(is_single_precision(settings.get(name)) for name in ("actions", *INITIAL_STATE))
    return {"dtype": "float32"} if is_single and settings.get("dtype") is None else {}


@lru_cache(maxsize=64)
def _is_coarse(dtype: Any) -> bool:
    return re.search("float(8|16|32)", str(dtype), re.IGNORECASE) is not None


def _any_single_precision(rounds: Any) -> bool:
    if not isinstance(rounds, list):
        return is_single_precision(rounds)
    kinds = {getattr(value, "dtype", None): value for value in reversed(rounds) if value is not None}
    return any(map(is_single_precision, kinds.values()))


class Arrays(Source):
    """Fields given in Python, each an array or a list with the rounds on its first axis."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        super().__init__()
        self.fields: dict[str, Any] = {}
        constants = {}
        for name, value in fields.items():
            values = list(value) if isinstance(value, list | Iterator) else unwrapped(value)
            if leading_shape(values):
                self.fields[name] = values
            elif name in (*DEFAULTS, "radius", "beta"):
                constants[name] = values
            else:
                raise InputError(f"{name} is {shown(value)}, but must have an entry for each round.")
        self.rounds = self.rounds_hint = common_length({name: len(values) for name, values in self.fields.items()})
        self.fields |= {name: np.broadcast_to(value, self.rounds) for name, value in constants.items()}
        self.keep_chunks = any(isinstance(self.fields.get(name), list) for name in ("actions", "context", "action"))
        first = {name: values[0] for name, values in self.fields.items()}
        self.first_round = {name: leading_shape(value) for name, value in first.items() if value is not None}
        self.single_precision = any(_any_single_precision(fields[name]) for name in fields.keys() & COMPUTED_FIELDS)

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        step = self.step(layout)
        for start in range(0, self.rounds, step):
            yield make_chunk(
                {name: values[start : start + step] for name, values in self.fields.items()}, layout, start
            )


class Kept(Source):
    """Rounds that another source has read."""

    def __init__(self, chunks: list[Chunk], origin: Source) -> None:
        super().__init__()
        self.chunk = joined(chunks)
        self.first_round, self.first_line, self.notes = origin.first_round, origin.first_line, dict(origin.notes)
        self.single_precision, self.label, self.counts_arms = origin.single_precision, origin.label, origin.counts_arms
        self.rounds_hint, self.doubts, self.unshown = self.chunk.size, dict(origin.doubts), origin.unshown

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        for name, column in self.chunk.columns.items():
            if column.values.shape[1:] != layout.item_shape(name):
                raise InputError(f"the logged {name} does not have the size that these settings need.")
            if name == "action_set":
                for action_set in set(column.values):
                    layout.check_set(action_set)
        yield self.chunk
