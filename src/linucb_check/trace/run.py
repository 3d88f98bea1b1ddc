"""A run: settings, and rounds that are read and validated batch by batch."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, Self

import numpy as np

from linucb_check.errors import InputError
from linucb_check.system.files import input_error
from linucb_check.trace.assembly import assemble
from linucb_check.trace.batch import ActionSet, Batch
from linucb_check.trace.chunk import LEARNING_FIELDS, ROUND_FIELDS, Chunk, located
from linucb_check.trace.kind import Kind
from linucb_check.trace.layout import Layout, leading_shape, make_layout
from linucb_check.trace.seeds import one_run_only
from linucb_check.trace.settings import (
    SETTING_NAMES,
    Settings,
    is_default,
    need_second_version,
    overridden,
    parse_settings,
    refuse_unknown,
    settings_to_json,
)
from linucb_check.trace.source import NO_ROUNDS, Arrays, Kept, Source, implied_dtype

_CACHED_CELLS = 2**20  # a trace of up to this many numbers is read once and kept


@contextmanager
def named(name: str | None) -> Iterator[None]:
    """Put the file's name in front of any error in reading it."""
    try:
        yield
    except InputError as error:
        if name is None:
            raise
        raise InputError(f"{name}: {error}") from None
    except OSError as error:
        message = f"{name}: cannot be read: {error.strerror or error}. Check the path."
        raise input_error(error, error.filename or name, message) from None
    except MemoryError:
        raise InputError(f"{name or 'the trace'}: a round or a setting is too large for this memory.") from None


class Run:
    """Settings and rounds, validated. The public `Trace` is this, with the file formats."""

    def __init__(self, **fields_and_settings: Any) -> None:
        refuse_unknown(fields_and_settings, tuple(dict.fromkeys(SETTING_NAMES + ROUND_FIELDS)))
        given = {name: value for name, value in fields_and_settings.items() if value is not None}
        given |= {name: list(value) for name, value in given.items() if isinstance(value, Iterator)}
        fields = {name: given.pop(name) for name in ROUND_FIELDS if name in given and not _is_setting(name, given)}
        with one_run_only(fields):
            self._open(Arrays(fields), given, None)

    @classmethod
    def from_source(cls, source: Source, settings: Mapping[str, Any], name: str | None = None) -> Self:
        trace = cls.__new__(cls)
        trace._open(source, settings, name)
        return trace

    def _open(self, source: Source, settings: Mapping[str, Any], name: str | None) -> None:
        self.name, self._label = name, source.label or name
        # The keywords with which `read_trace(name, ...)` gives these rounds again, if there are any.
        self.read_options: dict[str, Any] | None = None
        self._cache: list[tuple[Chunk, Batch]] | None = None
        self._rounds: int | None = None  # known after one pass
        with named(self._label):
            self._asked = parse_settings(settings) | implied_dtype(settings)
            source, found = source.under(self._asked)
            self._source, self._given = source, {**found, **self._asked}
            if source.single_precision:
                self._given.setdefault("dtype", "float32")
            with located(0, None if source.first_line is None else [source.first_line]):
                self.layout: Layout = make_layout(self._given, source.first_round)
        if isinstance(source, Arrays):
            for _ in self._pass():
                pass

    @property
    def settings(self) -> Settings:
        return self.layout.settings

    @property
    def features(self) -> int:
        """The dimension as logged, without the intercept."""
        return self.layout.features

    @property
    def arm_labels(self) -> list[str] | None:
        return self._given.get("arm_labels")

    @property
    def paths(self) -> list[Path]:
        """Every file that the rounds are read from."""
        return [] if self._source.file is None else self._source.file.paths

    @property
    def rounds_hint(self) -> int | None:
        """The number of rounds. For a text file or a long table it is an estimate until they have been read once."""
        return self._rounds or self._source.rounds_hint

    @property
    def unshown(self) -> str | None:
        """Why these rounds show too little of the run for it to pass, if they do."""
        return self._source.unshown

    @property
    def notes(self) -> list[str]:
        """How the input was read. Complete after one pass."""
        unused = "arms" in self._given and self.settings.arms is None and not self._source.counts_arms
        return [*self._source.notes.values(), *["The model is shared, so the setting arms is not used."] * unused]

    @property
    def doubts(self) -> dict[str, int]:
        """Each guess that reading made, with the first round that it could change. Complete after one pass."""
        return self._source.doubts

    def given_settings(self) -> dict[str, Any]:
        """The settings as a file holds them: exact, ready for JSON, with the standing offer and without defaults."""
        found = {"arms": self.settings.arms, "action_set": self.layout.action_set}
        given = {name: value for name, value in self._given.items() if not is_default(name, value)}
        return settings_to_json(given | {name: value for name, value in found.items() if value is not None})

    def header(self) -> dict[str, Any]:
        """What a file holds beside the rounds. Its version is the first that has all that is in use."""
        is_second = need_second_version(self._given) or any(chunk.needs_second_version for chunk in self.chunks())
        return {"settings": self.given_settings(), "format_version": 2 if is_second else 1}

    def kind(self) -> Kind:
        """That of the whole run. This reads it."""
        return reduce(Kind.including, self.batches(), Kind.declared(self.settings))

    def batches(self) -> Iterator[Batch]:
        """The validated rounds, cut at places that depend on the data alone. Each call starts afresh."""
        return (batch for _, batch in self._pass())

    def chunks(self) -> Iterator[Chunk]:
        """The same rounds, with their fields as they were logged."""
        return (_widened(chunk) for chunk, _ in self._pass())

    def head(self, rounds: int) -> Self:
        """The first rounds, in memory."""
        if rounds < 1:
            raise InputError(f"head({rounds}): {NO_ROUNDS}")
        kept = Kept(list(_first(self.chunks(), rounds)), self._source)
        head = type(self).from_source(kept, self._given, self.name)
        head.read_options = self.read_options
        return head

    def with_settings(self, **changes: Any) -> Self:
        """The same rounds under other settings. None takes a setting away."""
        changed = type(self).from_source(self._source, overridden(self._asked, changes), self.name)
        # No keyword can take away a setting that the file holds.
        if self.read_options is not None and all(value is not None for value in changes.values()):
            changed.read_options = overridden(self.read_options, changes) | implied_dtype(self._asked | changes)
        return changed

    def file_digest(self) -> str | None:
        """The SHA-256 of the file's bytes as they were read, if there is a file."""
        if (file := self._source.file) is None:
            return None
        with named(self._label):
            if file.sha256 is None:
                file.require_unchanged()
        return file.sha256

    def _pass(self) -> Iterator[tuple[Chunk, Batch]]:
        file = self._source.file
        if file is not None and file.sha256 and (self._cache is None or all(map(Path.exists, file.paths))):
            with named(self._label):
                file.require_unchanged()
        if self._cache is not None:
            yield from self._cache
            return
        known_finite = self._rounds is not None and file is None
        layout, cache, fits, cells, rounds = self.layout, [], True, 0, 0
        with named(self._label):
            for chunk in layout.recut(self._source.chunks(layout)):
                batch = assemble(chunk, self.layout, known_finite)
                if (chunk.has("scores") & ~batch.offered).any():
                    self._source.notes["scores"] = "Scores are ignored in rounds whose offer was not logged."
                cells += chunk.cells + (batch.actions.size if batch.actions.flags.owndata else 0)
                rounds += chunk.size
                expected = cells * max(rounds, self.rounds_hint or 0) // rounds
                fits &= expected <= _CACHED_CELLS or self._source.keep_chunks
                cache.append((chunk, batch))
                if not fits:
                    cache.clear()
                yield chunk, batch
            if file is not None and not file.sha256:
                file.require_unchanged()
            if not rounds:
                raise InputError(NO_ROUNDS)
        self._cache, self._rounds = cache or None, rounds

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": None}

    def __repr__(self) -> str:
        name = f"{self.name}: " if self.name else ""
        rounds = f"{self._rounds} rounds, " if self._rounds else ""
        return f"<Trace {name}{rounds}{self.features} features, {self.settings.model} model>"


def _is_setting(name: str, given: Mapping[str, Any]) -> bool:
    if name in ("actions", *LEARNING_FIELDS):
        return len(leading_shape(given[name])) == (2 if name == "actions" else 0)
    return name == "action_set" and isinstance(given[name], Mapping | ActionSet | str)


def _first(chunks: Iterable[Chunk], rounds: int) -> Iterator[Chunk]:
    for chunk in chunks:
        if chunk.start + chunk.size >= rounds:
            yield chunk.part(0, rounds - chunk.start)
            return
        yield chunk


def _widened(chunk: Chunk) -> Chunk:
    """Return it with float32 offers as float64, which is what every writer takes."""
    if (offers := chunk.columns.get("actions")) is None or offers.values.dtype != np.float32:
        return chunk
    return replace(chunk, columns={**chunk.columns, "actions": replace(offers, values=offers.values.astype(float))})
