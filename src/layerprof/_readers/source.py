"""A file's content as readers see it: unzipped, and in UTF-8 if it is text."""

import codecs
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from .._model.errors import InputError

CHUNK_BYTES = 256 * 1024
#: Limits on what a gzip file may unpack to. Real traces unpack 10 to 40 times.
MOST_BYTES, MOST_RATIO, RATIO_FROM_BYTES = 64 * 2**30, 500, 256 * 2**20
#: A format that must be held whole, as protobuf must, is refused past protobuf's own limit.
MOST_WHOLE_BYTES = 2 * 2**30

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
    def head(self) -> bytes:
        """The start of the content, by which its format is told."""
        head = b""
        for chunk in Source(self.path).chunks():
            head += chunk
            if len(head) >= CHUNK_BYTES:
                break
        return head

    def chunks(self) -> Iterator[bytes]:
        chunks = self._unzipped()
        first = next(chunks, b"")
        encoding = _wide_encoding(first)
        if encoding is None:
            yield first.removeprefix(codecs.BOM_UTF8)
            yield from chunks
            return
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        yield decoder.decode(first).encode()
        yield from (decoder.decode(chunk).encode() for chunk in chunks)

    def whole(self) -> bytes:
        content = bytearray()
        for chunk in self.chunks():
            content += chunk
            if len(content) > MOST_WHOLE_BYTES:
                raise self.broken("is over 2 GiB, the limit for this format. Record fewer steps.")
        if self.cut_short:
            raise self.broken("is a gzip file that is cut short or damaged. Copy it again.")
        return bytes(content)

    def json(self, shape: type[Decoded], what: str) -> Decoded:
        try:
            return msgspec.json.decode(self.whole().decode(errors="replace"), type=shape, strict=False)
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


def _wide_encoding(start: bytes) -> str | None:
    """UTF-16 and UTF-32, as PowerShell and spreadsheets write them, with or without a byte order mark."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[0:32:2], start[1:32:2]
    if len(odd) == 16 and not any(odd) and all(even):
        return "utf-16-le"
    return "utf-16-be" if len(odd) == 16 and not any(even) and all(odd) else None
