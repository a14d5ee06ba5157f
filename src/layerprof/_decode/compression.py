"""gzip, bzip2, xz and Zstandard, told by their first bytes and unpacked a bounded piece at a time.

The libraries' own file objects will not do: they cannot all tell a stream that is cut short from one that has ended.
"""

import bz2
import lzma
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

PIECE_BYTES = 256 * 1024
#: Zstandard's decompressor takes no limit on its output, but a byte cannot unpack to more than 32 KiB.
_ZSTANDARD_FEED_BYTES = 1024
#: `xz -9` needs 65 MiB. A damaged header can ask for 4 GiB.
_XZ_MEMORY_BYTES = 2**30

#: Yields what some packed bytes hold, and returns those that come after the end of the stream.
Feed = Generator[bytes, None, bytes]


class CutShort(Exception):
    """Packed data stopped early, or is damaged. All that came before has been given."""


@dataclass(frozen=True)
class Codec:
    magic: bytes
    new_stream: Callable[[], Any]
    feed: Callable[[Any, bytes], Feed]


def _feed_zlib(stream: Any, packed: bytes) -> Feed:
    while not stream.eof and (piece := stream.decompress(packed, PIECE_BYTES)):
        yield piece
        packed = stream.unconsumed_tail
    return stream.unused_data


def _feed_buffering(stream: Any, packed: bytes) -> Feed:
    yield stream.decompress(packed, PIECE_BYTES)
    while not stream.eof and not stream.needs_input:
        yield stream.decompress(b"", PIECE_BYTES)
    return stream.unused_data


def _new_zstandard() -> Any:
    import zstandard

    return zstandard.ZstdDecompressor().decompressobj()


def _feed_zstandard(stream: Any, packed: bytes) -> Feed:
    import zstandard

    for start in range(0, len(packed), _ZSTANDARD_FEED_BYTES):
        end = start + _ZSTANDARD_FEED_BYTES
        try:
            yield stream.decompress(packed[start:end])
        except zstandard.ZstdError:
            raise CutShort from None
        if stream.eof:
            return stream.unused_data + packed[end:]
    return b""


_CODECS = [
    Codec(rb"\x1f\x8b", lambda: zlib.decompressobj(wbits=31), _feed_zlib),
    Codec(rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.BZ2Decompressor, _feed_buffering),
    Codec(rb"\xfd7zXZ\x00", lambda: lzma.LZMADecompressor(memlimit=_XZ_MEMORY_BYTES), _feed_buffering),
    # pzstd begins with a frame that is to be skipped.
    Codec(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _new_zstandard, _feed_zstandard),
]
_LONGEST_MAGIC = 10
SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


def codec_of(start: bytes) -> Codec | None:
    return next((codec for codec in _CODECS if re.match(codec.magic, start)), None)


def unpacked(codec: Codec, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Streams may follow one another, as parallel packers write them. Anything else after one is padding."""
    packed = next(chunks, b"")
    while re.match(codec.magic, packed):
        stream = codec.new_stream()
        while not stream.eof:
            if not (packed := packed or next(chunks, b"")):
                raise CutShort
            try:
                packed = yield from codec.feed(stream, packed)
            except (zlib.error, lzma.LZMAError, OSError):
                raise CutShort from None
        while len(packed) < _LONGEST_MAGIC and (more := next(chunks, b"")):
            packed += more
