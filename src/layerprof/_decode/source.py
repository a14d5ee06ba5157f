"""A file's content as readers see it: unpacked, as bytes or as text."""

import codecs
import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Annotated, TypeVar

import charset_normalizer
import msgspec

from .._model.errors import InputError, readable
from . import compression

CHUNK_BYTES = 256 * 1024
#: Limits on what a compressed file or an archive may unpack to. Real traces unpack 10 to 40 times.
MOST_BYTES, MOST_RATIO, RATIO_FROM_BYTES = 64 * 2**30, 500, 256 * 2**20
#: A browser or a server may compress a file that is compressed already.
MOST_LAYERS = 3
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
    is_on_disk = True

    def __init__(self, path: Path, progress: Progress | None = None) -> None:
        self.path = path
        self.progress = progress
        #: Set once the end has been reached, if packed data stopped early or was damaged.
        self.cut_short = False

    @property
    def name(self) -> str:
        return readable(self.path.name)

    @property
    def packed_size(self) -> int:
        """Of the outermost file, so that packing a packed file does not multiply the limit."""
        return self.path.stat().st_size

    @property
    def plain_file(self) -> Path | None:
        """The path, if a library that opened it would find the content as it is."""
        if self.is_on_disk and not compression.codec_of(next(self.again()._stored(), b"")):
            return self.path
        return None

    def beside(self, name: str) -> "Source | None":
        """Another file in the same folder."""
        file = self.path.parent / name
        return Source(file) if file.is_file() else None

    def again(self) -> "Source":
        """For a reading that reports neither progress nor damage to this one."""
        other = copy.copy(self)
        other.progress, other.cut_short = None, False
        return other

    @cached_property
    def magic(self) -> bytes:
        """The first bytes, by which a binary format is told."""
        return next(self.again().unpacked(), b"")

    @cached_property
    def head(self) -> bytes:
        """The start of `chunks`, by which a text format is told."""
        return next(_gathered(self.again().chunks()), b"")

    def chunks(self) -> Iterator[bytes]:
        """JSON as UTF-8. Stray bytes in it are left for the decoder to repair and count."""
        chunks = self.unpacked()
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
        for chunk in self.unpacked():
            content += chunk
            if len(content) > MOST_WHOLE_BYTES:
                raise self.broken("is over 2 GiB, the limit for this format. Record fewer steps.")
        if self.cut_short:
            raise self.broken("is a compressed file that is cut short or damaged. Copy it again.")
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
        return InputError(readable(f"{self.path} {why}"))

    def check_unpacked_size(self, size: int, packed: int) -> None:
        if size > RATIO_FROM_BYTES and size > min(MOST_BYTES, MOST_RATIO * packed, MOST_RATIO * self.packed_size):
            raise self.broken(f"unpacks to over 64 GiB or {MOST_RATIO} times its size. Unpack it if it is a trace.")

    def unpacked(self) -> Iterator[bytes]:
        """In chunks that are not empty."""
        taken = 0

        def counted() -> Iterator[bytes]:
            nonlocal taken
            for chunk in self._stored():
                taken += len(chunk)
                yield chunk

        def limited(chunks: Iterator[bytes]) -> Iterator[bytes]:
            given = 0
            for chunk in chunks:
                given += len(chunk)
                self.check_unpacked_size(given, taken)
                yield chunk

        chunks = _gathered(self._until_damage(counted()))
        for _ in range(MOST_LAYERS):
            first = next(chunks, b"")
            chunks = chain([first] if first else [], chunks)
            if not (codec := compression.codec_of(first)):
                break
            chunks = _gathered(limited(self._until_damage(compression.unpacked(codec, chunks))))
        yield from chunks

    def _until_damage(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except compression.CutShort:
            self.cut_short = True

    def _stored(self) -> Iterator[bytes]:
        try:
            size, chunks = self._read()
            done = 0
            for chunk in chunks:
                done += len(chunk)
                if self.progress:
                    self.progress(f"Reading {self.name}", done, size)
                yield chunk
            if self.progress:
                self.progress("Tying events to layers", 0, 0)
        except OSError as error:
            raise self.broken(f"cannot be read: {error.strerror}. Check the path and its permissions.") from None

    def _read(self) -> tuple[int, Iterator[bytes]]:
        """The size and the chunks of what is stored."""
        return self.path.stat().st_size, _file_chunks(self.path)


def encoding_of(content: bytes) -> str:
    # charset-normalizer takes valid UTF-8 for a code page if it has emoji, as CI logs do. UTF-16 has NULs.
    if b"\0" not in content[:SAMPLE_BYTES]:
        with suppress(UnicodeDecodeError):
            content.decode()
            return "utf_8"
    match = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS).best()
    return match.encoding if match else "utf_8"


def _file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def _gathered(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Small pieces joined into chunks."""
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= CHUNK_BYTES:
            yield b"".join(held)
            held, size = [], 0
    if size:
        yield b"".join(held)
