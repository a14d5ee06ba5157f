"""The files in a ZIP or tar archive, or on a pipe. They are read where they are, and nothing is written to disk."""

import io
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from .._model.errors import readable
from .compression import CutShort
from .source import CHUNK_BYTES, MOST_WHOLE_BYTES, Source

MOST_MEMBERS = 256
#: Reaching a tar's member means unpacking all before it, so the start, which tells its format, is kept.
_KEPT_BYTES = 2**20
#: tarfile holds a member's extended headers in memory, whatever size they claim.
_MOST_HEADER_BYTES = 64 * 1024
#: Python unpacks ZIP's rarer methods with no limit on memory.
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    OSError,
    EOFError,
    ValueError,
    OverflowError,
    RuntimeError,
    IndexError,
)

Chunks = Callable[[], Iterator[bytes]]


class Member(Source):
    """Its path is only a name for messages."""

    is_on_disk = False

    def __init__(self, path: Path, size: int, chunks: Chunks, archive: Source | None = None) -> None:
        super().__init__(path, archive.progress if archive else None)
        self._size, self._chunks, self._archive = size, chunks, archive
        self.others: dict[Path, Member] = {}

    @property
    def packed_size(self) -> int:
        return self._archive.packed_size if self._archive else self._size

    def beside(self, name: str) -> Source | None:
        return self.others.get(self.path.parent / name)

    def _read(self) -> tuple[int, Iterator[bytes]]:
        return self._size, self._chunks()


def piped(name: Path, pipe: IO[bytes]) -> Source:
    """A pipe can be read only once, and telling a format takes several readings."""
    content = bytearray()
    held = Member(name, 0, partial(_slices, content))
    while chunk := pipe.read(CHUNK_BYTES):
        content += chunk
        if len(content) > MOST_WHOLE_BYTES:
            raise held.broken("is over 2 GiB, the limit for a pipe. Save it as a file, or pipe it compressed.")
    return Member(name, len(content), partial(_slices, content))


def is_archive(source: Source) -> bool:
    return _is_zip(source) or source.magic[257:263] in (b"ustar\0", b"ustar ")


def members(source: Source) -> dict[str, Source]:
    """By their paths in the archive, without the hidden files and those that macOS adds."""
    found: dict[str, Member] = {}
    try:
        for stored_name, size, chunks in _zip_members(source) if _is_zip(source) else _tar_members(source):
            parts = [part for part in PurePosixPath(readable(stored_name)).parts if part.strip("/.")]
            if not parts or any(part.startswith(".") or part == "__MACOSX" for part in parts):
                continue
            # As when an archive is unpacked, a later member replaces an earlier one of its name.
            found["/".join(parts)] = Member(source.path.joinpath(*parts), size, chunks, source)
            if len(found) > MOST_MEMBERS:
                raise source.broken(f"holds over {MOST_MEMBERS} files. Unpack it, and give the folder.")
    except (*_DAMAGE, CutShort):
        raise source.broken("is an archive that is cut short or damaged. Copy it again.") from None
    by_path = {member.path: member for member in found.values()}
    for member in found.values():
        member.others = by_path
    return dict(sorted(found.items()))


def _is_zip(source: Source) -> bool:
    return source.magic.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def _zip_members(source: Source) -> Iterator[tuple[str, int, Chunks]]:
    with _opened_zip(source) as archive:
        listed = [each for each in archive.infolist() if not each.filename.endswith("/")]
    source.check_unpacked_size(sum(each.file_size for each in listed), source.packed_size)
    for each in listed:
        if each.flag_bits & 1 or each.compress_type not in _ZIP_METHODS:
            raise source.broken("is a ZIP archive with a password, or packed by a rare method. Unpack it first.")
        yield each.filename, each.file_size, partial(_zip_chunks, source, each)


@contextmanager
def _opened_zip(source: Source) -> Iterator[zipfile.ZipFile]:
    with zipfile.ZipFile(source.plain_file or io.BytesIO(source.content)) as archive:
        yield archive


def _zip_chunks(source: Source, member: zipfile.ZipInfo) -> Iterator[bytes]:
    try:
        with _opened_zip(source) as archive, archive.open(member) as file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")
    except _DAMAGE:
        raise CutShort from None


def _tar_members(source: Source) -> Iterator[tuple[str, int, Chunks]]:
    """Links are not followed."""
    again = source.again()
    chunks = again.unpacked()
    stream = _Stream(chunks)
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            stream.limit = archive.offset + _MOST_HEADER_BYTES
            if member.isfile() and not member.issparse() and (file := archive.extractfile(member)):
                yield member.name, member.size, partial(_tar_chunks, source, member, file.read(_KEPT_BYTES))
        # An archive ends in empty blocks, but tarfile takes any end of the data for that.
        if stream.given < archive.offset + tarfile.BLOCKSIZE:
            raise CutShort
    # A checksum comes last.
    for _ in chunks:
        pass
    if again.cut_short:
        raise CutShort


def _tar_chunks(source: Source, member: tarfile.TarInfo, kept: bytes) -> Iterator[bytes]:
    yield from _slices(kept)
    position, start, end = 0, member.offset_data + len(kept), member.offset_data + member.size
    if start >= end:
        return
    for chunk in source.again().unpacked():
        yield chunk[max(0, start - position) : end - position]
        position += len(chunk)
        if position >= end:
            return
    raise CutShort


def _slices(content: bytes | bytearray) -> Iterator[bytes]:
    return (bytes(content[start : start + CHUNK_BYTES]) for start in range(0, len(content), CHUNK_BYTES))


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk = chunks, io.BytesIO()
        self.given, self.limit = 0, _MOST_HEADER_BYTES

    def read(self, size: int = -1) -> bytes:
        if self.given > self.limit:
            raise CutShort
        if not (piece := self._chunk.read(size)):
            self._chunk = io.BytesIO(next(self._chunks, b""))
            piece = self._chunk.read(size)
        self.given += len(piece)
        return piece
