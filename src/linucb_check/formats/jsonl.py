"""JSON Lines: the settings on the first line, then one object for each round."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from itertools import accumulate, chain, islice, pairwise, repeat
from typing import IO, Any

import msgspec
import numpy as np

from linucb_check.errors import InputError
from linucb_check.formats.file import File
from linucb_check.formats.late import REWARD_FOR, LateRewards
from linucb_check.formats.names import FEATURE_NAME, refuse_misnamed
from linucb_check.formats.text import CutOffError, LongLineError, count_lines, text_blocks
from linucb_check.trace import limits
from linucb_check.trace.action_sets import action_set_to_json
from linucb_check.trace.batch import ActionSet, Indices
from linucb_check.trace.chunk import (
    FLAG_FIELDS,
    OFFER_FIELDS,
    PER_ACTION_FIELDS,
    ROUND_FIELDS,
    Chunk,
    Column,
    Lines,
    numbered,
    place,
)
from linucb_check.trace.columns import make_chunk
from linucb_check.trace.layout import Layout, leading_shape
from linucb_check.trace.numbers import DECIMAL, as_numbers, finite, parse_json, shown, to_json
from linucb_check.trace.run import Run
from linucb_check.trace.settings import need_second_version, parse_settings, settings_to_json
from linucb_check.trace.source import NO_ROUNDS, Source

_BLOCK = 2**18  # characters: what they decode to stays in the cache
_LISTED_KEYS = 20
_NOT_LINES = "this is not one JSON object on one line, as the lines of JSONL must be. Write one round a line."


class JsonLines(Source):
    description, unit = "JSON Lines", "line"

    def __init__(self, file: File, whole_rounds: bool) -> None:
        super().__init__(file)
        self.text, self.whole_rounds = file, whole_rounds
        self.unknown: set[str] = set()
        self.header: dict[str, Any] | None = None
        self.header_line = 0
        self.cut_line: int | None = None
        for line, record in chain.from_iterable(zip(*block, strict=True) for block in self._records(2**12)):
            if "settings" in record and not self.header_line:
                if fields := record.keys() & set(ROUND_FIELDS):
                    raise InputError(
                        f"{self.unit} {line}: {min(fields)} is beside the settings. Give them a line of their own."
                    )
                self.read_header(record)
                self.header, self.header_line = record, int(line)
                continue
            self.first_line, self.first_record = self.placed(np.array([line]))[0], record
            self.first_round = {
                name: leading_shape(record[name]) for name in self.field_names if record.get(name) is not None
            }
            if not file.compression:
                self.rounds_hint = max(1, file.size // (len(repr(record)) + 1))
            return
        raise InputError(NO_ROUNDS)

    def placed(self, numbers: Indices) -> Lines:
        return numbers if self.unit == "line" else numbered(self.unit, numbers)

    def has_one_line(self) -> bool:
        return len(list(islice(chain.from_iterable(lines for lines, _ in self._records(2**12)), 2))) == 1

    @property
    def is_table(self) -> bool:
        """Whether the features have a key each, or `chosen` names the arms."""
        has_offer = {*self.first_round, *self.settings} & set(OFFER_FIELDS)
        if not has_offer and any(FEATURE_NAME.fullmatch(key.strip().lower()) for key in self.first_record):
            return True
        chosen = self.first_record.get("chosen")
        first = chosen[0] if isinstance(chosen, list) and chosen else chosen
        return isinstance(first, str) and not DECIMAL.fullmatch(first.strip())

    def under(self, settings: Mapping[str, Any]) -> tuple[Source, Mapping[str, Any]]:
        first = self.first_record  # its reward may be missing, or come late
        refuse_misnamed(first if "reward" in first else next(self.rounds(), (0, 0, first))[2], settings, "key")
        if not self.first_round and not self.header_line:
            raise InputError(
                f"{place([self.first_line], 0)} is neither a round nor the settings, which are "
                '{"settings": {...}}. If its keys are your own, name them with --features, --chosen and --reward.'
            )
        return self, {}

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        start = 0
        for lines, records, keys in self.rounds():
            if len(self.unknown) < _LISTED_KEYS and (new := keys - set(self.field_names) - self.unknown):
                self.unknown.update(sorted(new)[:_LISTED_KEYS])
                self.notes["keys"] = f"Unknown keys were ignored: {', '.join(map(shown, sorted(self.unknown)))}."
            names = [name for name in self.field_names if name in keys or name == "reward"]
            fields = {name: list(map(dict.get, records, repeat(name))) for name in names}
            chunk = make_chunk(fields, layout, start, lines, from_json=True)
            fields.clear()  # while they are in the cache, and before the garbage collector walks them again
            records.clear()
            yield chunk
            start += chunk.size

    def rounds(self, size: int | None = None) -> Iterator[tuple[Lines, list[dict[str, Any]], set[str]]]:
        """The line numbers, the objects and the keys of each block of rounds, with their late rewards in place."""
        late = LateRewards(self._below_header(size), self.unit) if "delay" in self.field_names and self.header else None
        for lines, records in self._below_header(size):
            keys = set().union(*records)
            if "settings" in keys:
                line = next(line for line, record in zip(lines, records, strict=True) if "settings" in record)
                raise InputError(f"{self.unit} {line}: settings belong at the start only. Give each run its own file.")
            self.doubt_fields(keys)
            if late:
                lines, records = late.merged(lines, records, keys)
            if records:
                yield self.placed(lines), records, keys

    def _below_header(self, size: int | None) -> Iterator[tuple[Indices, list[dict[str, Any]]]]:
        for lines, records in self._records(size or _BLOCK):
            yield (lines[1:], records[1:]) if records and lines[0] == self.header_line else (lines, records)

    def _records(self, size: int) -> Iterator[tuple[Indices, list[dict[str, Any]]]]:
        """The objects of each block, and their line numbers."""
        line, decoder = 1, msgspec.json.Decoder(dict[str, Any])
        try:
            for data in text_blocks(self.text, size):
                count = count_lines(data)
                # Only a block's last line can be long. Millions of lists would take seconds to decode.
                last = data.rfind(b"\n", 0, -1) + 1
                if len(data) - last > limits.LINE_LISTS and (problem := _too_many_lists(data[last:])):
                    raise InputError(f"line {line + count_lines(data[:last])}: {problem}")
                try:
                    records = decoder.decode_lines(data)
                except (msgspec.DecodeError, RecursionError):  # msgspec refuses NaN
                    records = []
                regular = 0 < count == len(records)
                yield (np.arange(line, line + count), records) if regular else self._one_by_one(data.decode(), line)
                line += count
        except LongLineError as error:
            raise InputError(f"line {line}: {error}") from None

    def _one_by_one(self, block: str, first: int) -> tuple[Indices, list[dict[str, Any]]]:
        lines, records = [], []
        for line, text in enumerate([] if block.isspace() else block.split("\n"), first):
            if block and not text.strip(" \t\x1a\ufeff"):
                continue
            try:
                record = parse_json(text)
            except InputError as error:
                if text.lstrip().startswith("[") or text.strip() == "{":
                    raise InputError(f"line {line}: {_NOT_LINES}") from None
                if block.endswith("\n") or not _may_be_cut(text, error.__cause__):
                    raise InputError(f"line {line}: {error}. Each line must be one whole JSON object.") from None
                if not self.whole_rounds:
                    raise CutOffError(line) from None
                self.cut_line, self.notes["cut"] = line, f"Line {line} is cut off, and was left out."
                break
            if not isinstance(record, dict):
                raise InputError(f"line {line}: {_NOT_LINES}")
            lines.append(line)
            records.append(record)
        return np.array(lines, np.intp), records


def _may_be_cut(text: str, error: BaseException | None) -> bool:
    if not isinstance(error, json.JSONDecodeError) or text.lstrip()[:1] not in "{\0":
        return False
    return not text.endswith("}") or error.pos == len(text) or error.msg.startswith("Unterminated")


def _too_many_lists(line: bytes) -> str | None:
    if line.count(b"[") + line.count(b"{") <= limits.LINE_LISTS:
        return None
    return (
        f"the line is past the limit of {limits.LINE_LISTS:,} lists. A round may offer {limits.ACTIONS:,} actions, "
        f"and a field may be nested {limits.NESTING} deep."
    )


def encode_header(settings: Mapping[str, Any]) -> bytes:
    """The first line of a file, for settings of any supported type."""
    values = settings_to_json(parsed := parse_settings(settings))
    if "action_set" in values:
        values["action_set"] = _field_to_json("action_set", values["action_set"])
    return _line({"settings": values, "format_version": 2 if need_second_version(parsed) else 1}, False)


def encode_round(fields: Mapping[str, Any]) -> bytes:
    """One round's line, exactly, for values of any supported type. Fields that are None are left out."""
    record = {name: _field_to_json(name, value) for name, value in fields.items() if value is not None}
    line = _line(record, True)
    return _line(record, False) if b"null" in line else line


def _field_to_json(name: str, value: Any) -> Any:
    if isinstance(value, ActionSet):
        return action_set_to_json(value)
    if name == "action_set":
        value = parse_json(value) if isinstance(value, str) else value
        return {kind: to_json(as_numbers(data)) for kind, data in value.items()}
    if isinstance(value, list | tuple) and name == "reward":
        return [None if reward is None else _field_to_json(name, reward) for reward in value]
    numbers = as_numbers(value)
    if name in FLAG_FIELDS and np.isin(numbers, (0, 1)).all():
        return numbers.astype(bool).tolist()
    if name in ("chosen", "delay", REWARD_FOR) and all(
        0 <= x < 2**63 and x == int(x) for x in numbers.ravel().tolist()
    ):
        return numbers.astype(np.int64).tolist()
    return to_json(numbers)


def _line(record: Mapping[str, Any], all_finite: bool, is_limited: bool = True) -> bytes:
    # msgspec is ten times as fast, but writes NaN as null.
    line = msgspec.json.encode(record) if all_finite else json.dumps(record, separators=(",", ":")).encode()
    if is_limited and len(line) >= limits.LINE_CHARACTERS:
        raise InputError(f"JSONL cannot hold this trace: {LongLineError()}")
    return line + b"\n"


def round_values(name: str, column: Column) -> list[Any]:
    """The field's JSON value in each round, or None."""
    items = [action_set_to_json(item) for item in column.values] if name == "action_set" else to_json(column.values)
    if name == "reward":
        items = [reward if reward == reward else None for reward in items]
    spans = pairwise(accumulate(column.lengths.tolist(), initial=0))
    if name in PER_ACTION_FIELDS:
        return [items[low:high] or None for low, high in spans]
    return [items[low] if high == low + 1 else items[low:high] or None for low, high in spans]


def write_jsonl(trace: Run, file: IO[bytes]) -> None:
    for block in _blocks(trace, is_limited=True):
        file.write(block)


def jsonl_digest(trace: Run) -> str:
    """The SHA-256 of what `write_jsonl` writes, or would if a line could be of any length."""
    content = hashlib.sha256()
    for block in _blocks(trace, is_limited=False):
        content.update(block)
    return content.hexdigest()


def _blocks(trace: Run, is_limited: bool) -> Iterator[bytes]:
    yield _line(trace.header(), False, is_limited)
    for chunk in trace.chunks():
        all_finite = all(finite(column.values).all() for column in chunk.columns.values())
        fields = [round_values(name, column) for name, column in chunk.columns.items()]
        records = (
            {name: value for name, value in zip(chunk.columns, values, strict=True) if value is not None}
            for values in zip(*fields, strict=True)
        )
        yield b"".join(_line(record, all_finite, is_limited) for record in records)
