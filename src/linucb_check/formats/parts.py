"""Several traces, one after the other, as one run."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from linucb_check.errors import InputError
from linucb_check.formats.file import together
from linucb_check.trace.chunk import Chunk, places
from linucb_check.trace.layout import Layout
from linucb_check.trace.run import named
from linucb_check.trace.settings import Settings, flag, parse_settings, settings_to_json
from linucb_check.trace.source import Source


class Parts(Source):
    def __init__(self, parts: Mapping[str, Source]) -> None:
        super().__init__(together([(name, part.file) for name, part in parts.items()]))
        self.parts, first = parts, next(iter(parts.values()))
        self.settings, self.first_round, self.first_line = first.settings, first.first_round, first.first_line
        self.single_precision = any(part.single_precision for part in parts.values())
        self.rounds_hint = sum(part.rounds_hint or 0 for part in parts.values()) or None
        self.notes["parts"] = f"Read as one run: {describe_parts(list(parts))}."

    def under(self, settings: Mapping[str, Any]) -> tuple[Source, Mapping[str, Any]]:
        for name, part in self.parts.items():
            with named(name):
                part.under(settings)  # it may refuse them
        return self, {}

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        start = 0
        for name, part in self.parts.items():
            with named(name):
                for chunk in part.chunks(layout):
                    yield replace(chunk, start=start, lines=places(chunk.lines, chunk.start, chunk.size, name))
                    start += chunk.size
            self.notes |= {note: f"{os.path.basename(name)}: {note}" for note in part.notes.values()}
            self.doubts |= part.doubts


def describe_parts(names: list[str]) -> str:
    """Without the folders above them, since a report may be passed on."""
    root = os.path.commonpath(list(map(os.path.abspath, names)))
    return f"{len(names):,} files, from {os.path.relpath(names[0], root)} to {os.path.relpath(names[-1], root)}"


def require_one_run(headers: Mapping[str, Mapping[str, Any]], free: Collection[str]) -> None:
    """The settings of each file must be those of the first, but for those that are `free`."""
    (first, *later), exact = headers, {}
    for name, settings in headers.items():
        with named(name):
            exact[name] = settings_to_json(parse_settings(settings))
    for name in filter(exact.get, later):
        for key in sorted((exact[first].keys() | exact[name].keys()) - set(free)):
            usual = getattr(Settings, key, None)
            if exact[first].get(key, usual) != exact[name].get(key, usual):
                raise InputError(
                    f"{first} and {name} differ in the setting {key}, but one run has one. Audit them apart, or "
                    f"settle it with {flag(key)}."
                )
