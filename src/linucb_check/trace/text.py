"""Text files, plain or gzipped, in blocks of whole lines; and the JSON in them."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from linucb_check.errors import InputError
from linucb_check.trace import limits
from linucb_check.trace.numbers import scalar

_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
CUT_OFF_REMEDY = "Pass --whole-rounds (whole_rounds=True in Python) to audit the whole rounds before it."


class LongLineError(InputError):
    def __init__(self) -> None:
        super().__init__(f"the line is past the limit of {limits.LINE_CHARACTERS:,} characters. Use NPZ or Parquet.")


class CutOffError(InputError):
    """The file ends in the middle of a line, or of its compressed stream."""

    def __init__(self, line: int) -> None:
        super().__init__(f"line {line}: the file is cut off here, as by a crash. {CUT_OFF_REMEDY}")


class _UpToTheCut(io.RawIOBase):
    """A gzip stream that gives all that precedes a cut, where `gzip` would drop the last read."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.stream = gzip.GzipFile(fileobj=file)
        self.cut = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self.stream.readinto1(buffer)
        except EOFError:
            self.cut = True
            return 0


def text_blocks(path: Path, size: int, errors: str = "replace") -> Iterator[str]:
    """Blocks of about `size` characters that end in "\\n". A last line that does not comes as a block of its own.

    Where a gzip stream is cut off, "" stands for the line that it was in.
    """
    with path.open("rb") as file:
        unzipped = _UpToTheCut(file) if is_gzipped(path) else None
        stream = io.BufferedReader(unzipped, 2**16) if unzipped else file
        try:
            with io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), errors) as text:
                while block := text.read(size):
                    block += text.readline(limits.LINE_CHARACTERS)
                    if block.endswith("\n"):
                        yield block
                        continue
                    end = block.rfind("\n") + 1
                    if end:
                        yield block[:end]
                    if len(block) - end >= limits.LINE_CHARACTERS:
                        raise LongLineError
                    if not (unzipped and unzipped.cut):
                        yield block[end:]
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"the gzip data is damaged ({error}). Copy or compress the file again.") from None
        if unzipped and unzipped.cut:
            yield ""


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))  # several times as fast as bytes.count


def starts_like_json(path: Path) -> bool:
    try:
        return next(text_blocks(path, 256), "").lstrip().startswith("{")
    except LongLineError as error:
        raise InputError(f"line 1: {error}") from None


def parse_json(text: str) -> Any:
    """JSON as Python writes it, with NaN, Infinity and integers too long for `int`."""
    try:
        has_long_integer = b"0" * 600 in text.encode(errors="replace").translate(_DIGITS_AS_ZEROS)
        return json.loads(text, parse_int=(lambda digits: int(scalar(digits))) if has_long_integer else None)
    except RecursionError:
        raise InputError(f"the JSON is nested too deep: a field's limit is {limits.NESTING} lists") from None
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " * (error.lineno > 1)
        raise InputError(f"not valid JSON ({error.msg.removesuffix(' at')} at {line}column {error.colno})") from error
