"""A file's content as readers see it: unzipped, as bytes or as text."""

import codecs
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Annotated, TypeVar

import charset_normalizer
import msgspec

from .._model.errors import InputError

CHUNK_BYTES = 256 * 1024
#: Limits on what a gzip file may unpack to. Real traces unpack 10 to 40 times.
MOST_BYTES, MOST_RATIO, RATIO_FROM_BYTES = 64 * 2**30, 500, 256 * 2**20
#: A format that must be held whole, as protobuf must, is refused past protobuf's own limit.
MOST_WHOLE_BYTES = 2 * 2**30
#: What PowerShell and spreadsheets write. A table has too few words for more code pages to be told apart.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251"]
SAMPLE_BYTES = 1024

Decoded = TypeVar("Decoded")
#: Microseconds that still fit 64 bits as nanoseconds.
Timestamp = Annotated[int, msgspec.Meta(ge=0, le=4 * 10**15)]
Progress = Callable[[str, int, int], None]


class Source:
    def __init__(self, path: Path, progress: Progress | None = None) -> None:
        self.path = path
        self.progress = progress
        #: Set once the end has been reached, if a gzip stream stopped early or was damaged.
        self.cut_short = False

    @cached_property
    def magic(self) -> bytes:
        """The first bytes, by which a binary format is told."""
        return _start(Source(self.path)._unzipped())

    @cached_property
    def head(self) -> bytes:
        """The start of `chunks`, by which a text format is told."""
        return _start(Source(self.path).chunks())

    def chunks(self) -> Iterator[bytes]:
        """JSON as UTF-8. Stray bytes in it are left for the decoder to repair and count."""
        chunks = self._unzipped()
        first = next(chunks, b"")
        encoding = encoding_of(first[:SAMPLE_BYTES])
        if encoding.startswith(("utf_16", "utf_32")):
            yield from map(str.encode, codecs.iterdecode(chain([first], chunks), encoding, "replace"))
        else:
            yield first.removeprefix(codecs.BOM_UTF8)
            yield from chunks

    @cached_property
    def content(self) -> bytes:
        content = bytearray()
        for chunk in self._unzipped():
            content += chunk
            if len(content) > MOST_WHOLE_BYTES:
                raise self.broken("is over 2 GiB, the limit for this format. Record fewer steps.")
        if self.cut_short:
            raise self.broken("is a gzip file that is cut short or damaged. Copy it again.")
        return bytes(content)

    @cached_property
    def encoding(self) -> str:
        return encoding_of(self.content)

    def text(self) -> str:
        """All of it, with one kind of line ending."""
        text = self.content.decode(self.encoding, "replace").removeprefix("\ufeff")
        return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\x00")

    def json(self, shape: type[Decoded], what: str) -> Decoded:
        try:
            return msgspec.json.decode(self.text(), type=shape, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise self.broken(f"is {what} that is cut short or damaged ({error}). Export it again.") from None

    def broken(self, why: str) -> InputError:
        return InputError(f"{self.path} {why}")

    def _stored(self) -> Iterator[bytes]:
        try:
            size, done = self.path.stat().st_size, 0
            with self.path.open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    done += len(chunk)
                    if self.progress:
                        self.progress(f"Reading {self.path.name}", done, size)
                    yield chunk
            if self.progress:
                self.progress("Tying events to layers", 0, 0)
        except OSError as error:
            raise self.broken(f"cannot be read: {error.strerror}. Check the path and its permissions.") from None

    def _unzipped(self) -> Iterator[bytes]:
        stored = self._stored()
        packed = next(stored, b"")
        if not packed.startswith(b"\x1f\x8b"):
            yield packed
            yield from stored
            return
        stream, taken, given = zlib.decompressobj(wbits=31), len(packed), 0
        while True:
            try:
                chunk = stream.decompress(packed, CHUNK_BYTES)
            except zlib.error:
                break
            given += len(chunk)
            if given > MOST_BYTES or given > max(RATIO_FROM_BYTES, MOST_RATIO * taken):
                raise self.broken(f"unpacks to over 64 GiB or {MOST_RATIO} times its size. Unzip it if it is a trace.")
            if chunk:
                yield chunk
            packed = stream.unused_data if stream.eof else stream.unconsumed_tail
            if not packed and (stream.eof or not chunk):
                packed = next(stored, b"")
                taken += len(packed)
                if not packed:
                    break
            if stream.eof:
                if not packed.startswith(b"\x1f"):
                    break
                stream = zlib.decompressobj(wbits=31)
        self.cut_short = not stream.eof


def encoding_of(content: bytes) -> str:
    match = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS).best()
    return match.encoding if match else "utf_8"


def _start(chunks: Iterator[bytes]) -> bytes:
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= CHUNK_BYTES:
            break
    return start
