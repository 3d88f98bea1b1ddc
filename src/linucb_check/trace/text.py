"""Text files, plain or gzipped, in blocks of whole lines; and the JSON in them."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from zlib_ng import gzip_ng, zlib_ng

from linucb_check.errors import InputError
from linucb_check.trace import limits
from linucb_check.trace.numbers import scalar

if TYPE_CHECKING:
    from linucb_check.trace.source import File

_PIECE = 2**17  # text is decoded and searched in pieces that stay in the cache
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
    """A gzip stream that gives all that precedes a cut."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.file, self.given, self.cut = file, 0, False
        self.stream: gzip.GzipFile = gzip_ng.GzipFile(fileobj=file)  # type: ignore[no-untyped-call]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self.given += (size := self.stream.readinto1(buffer))
        except EOFError:
            if self.cut:
                return 0
            # zlib-ng is twice as fast as gzip, but drops its whole last read.
            self.file.seek(0)
            self.stream, self.cut = gzip.GzipFile(fileobj=self.file), True
            self.stream.seek(self.given)
            return self.readinto(buffer)
        return size


def text_blocks(source: "File", size: int, errors: str = "replace") -> Iterator[bytes]:
    """UTF-8 blocks of about `size` characters that end in "\\n". A last line that does not is a block of its own.

    Where a gzip stream is cut off, b"" stands for the line that it was in.
    """
    with source.open() as file:
        unzipped = _UpToTheCut(file) if is_gzipped(source) else None
        stream = io.BufferedReader(unzipped, 2**16) if unzipped else file
        try:
            with io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), errors) as text:
                while True:
                    pieces = [text.read(min(size, _PIECE)).encode() for _ in range(0, size, _PIECE)]
                    rest = text.readline(limits.LINE_CHARACTERS)
                    if not (block := b"".join([*pieces, rest.encode()])):
                        break
                    if end := block.rfind(b"\n") + 1:
                        yield block[:end]
                    if end == len(block):
                        continue
                    if len(rest) == limits.LINE_CHARACTERS:
                        raise LongLineError
                    if not (unzipped and unzipped.cut):
                        yield block[end:]
        except (gzip.BadGzipFile, zlib.error, zlib_ng.error) as error:  # type: ignore[misc]
            raise InputError(f"the gzip data is damaged ({error}). Copy or compress the file again.") from None
        if unzipped and unzipped.cut:
            yield b""


def is_gzipped(source: "File") -> bool:
    with source.open() as file:
        return file.read(2) == b"\x1f\x8b"


def count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)  # several times as fast as bytes.count
    return sum(int(np.count_nonzero(codes[low : low + _PIECE] == 10)) for low in range(0, len(data), _PIECE))


def starts_like_json(source: "File") -> bool:
    try:
        return next(text_blocks(source, 256), b"").lstrip().startswith(b"{")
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
