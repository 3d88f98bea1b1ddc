"""Text files, plain or gzipped, in blocks of whole lines."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from linucb_check.errors import InputError
from linucb_check.formats.file import File
from linucb_check.trace import limits

_PIECE = 2**17  # text is decoded and searched in pieces that stay in the cache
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
        self.stream, self.cut = gzip.GzipFile(fileobj=file), False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self.stream.readinto1(buffer)
        except EOFError:
            self.cut = True
            return 0


def text_blocks(source: File, size: int, errors: str = "replace") -> Iterator[bytes]:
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
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"the gzip data is damaged ({error}). Copy or compress the file again.") from None
        if unzipped and unzipped.cut:
            yield b""


def is_gzipped(source: File) -> bool:
    with source.open() as file:
        return file.read(2) == b"\x1f\x8b"


def count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)  # several times as fast as bytes.count
    return sum(int(np.count_nonzero(codes[low : low + _PIECE] == 10)) for low in range(0, len(data), _PIECE))


def starts_like_json(source: File) -> bool:
    try:
        return next(text_blocks(source, 256), b"").lstrip().startswith(b"{")
    except LongLineError as error:
        raise InputError(f"line 1: {error}") from None
