"""The ways in which a text file may be compressed, by the suffix that names each."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

_READ = 2**13  # bytes


class Compression(NamedTuple):
    name: str
    open: Callable[[IO[bytes], str], Any]  # takes "rb" or "wb"


class _Streams:
    """Reads each stream of a file in turn. `bz2.open` and `lzma.open` take a damaged later one for the file's end."""

    def __init__(self, file: IO[bytes], decompressor: Callable[[], Any], padding: bytes) -> None:
        self.file, self.decompressor, self.padding = file, decompressor, padding
        self.stream = decompressor()

    def read1(self, size: int) -> bytes:
        while True:
            data = b""
            if self.stream.eof:
                later = chain([self.stream.unused_data], iter(partial(self.file.read, _READ), b""))
                if not (data := next(filter(None, (piece.lstrip(self.padding) for piece in later)), b"")):
                    return b""
                self.stream = self.decompressor()
            elif self.stream.needs_input and not (data := self.file.read(_READ)):
                raise EOFError
            if unpacked := self.stream.decompress(data, size):
                return unpacked


def _bzip2(file: IO[bytes], mode: str) -> Any:
    return _Streams(file, bz2.BZ2Decompressor, b"") if mode == "rb" else bz2.open(file, mode)


def _xz(file: IO[bytes], mode: str) -> Any:
    return _Streams(file, lzma.LZMADecompressor, b"\0") if mode == "rb" else lzma.open(file, mode)


def _zstd(file: IO[bytes], mode: str) -> Any:
    import pyarrow as pa

    return (pa.CompressedInputStream if mode == "rb" else pa.CompressedOutputStream)(file, "zstd")


COMPRESSIONS = {
    ".gz": Compression("gzip", lambda file, mode: gzip.GzipFile("", mode, 6, file, mtime=0)),
    ".bz2": Compression("bzip2", _bzip2),
    ".xz": Compression("xz", _xz),
    ".zst": Compression("zstd", _zstd),
}
DAMAGE = (OSError, zlib.error, lzma.LZMAError)  # such an OSError has no errno


def compression_suffix(name: str) -> str:
    """Empty if the name ends in none."""
    return suffix if (suffix := Path(name).suffix.lower()) in COMPRESSIONS else ""
