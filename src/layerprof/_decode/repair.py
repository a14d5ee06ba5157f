"""Mends the invalid JSON that frameworks really write."""

import json
import re
from collections.abc import Iterator
from typing import Any

#: Takes control characters, NaN and Infinity.
LENIENT = json.JSONDecoder(strict=False)

_NOT_FINITE = re.compile(r"(?<=[:\[,])\s*[-+]?(?:nan|inf(?:inity)?)(?=\s*[,\]}])", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f]")
# A string value runs to the quote that is followed by the next key or by the end of its object.
_STRING_VALUE = re.compile(r'(":\s*")(.{0,65536}?)(?="\s*(?:,\s*"[^"\n]{0,200}"\s*:|\}))', re.DOTALL)


def candidates(piece: bytes) -> Iterator[bytes]:
    """The text of one event, then ever bolder repairs of it."""
    yield piece
    try:
        text = piece.decode()
    except UnicodeDecodeError:
        text = piece.decode("latin-1")
    text = _NOT_FINITE.sub("null", text)
    yield text.encode()
    yield _STRING_VALUE.sub(lambda found: found[1] + _escape_controls(found[2]), text).encode()
    yield _STRING_VALUE.sub(lambda found: found[1] + json.dumps(found[2])[1:-1], text).encode()


def _escape_controls(value: str) -> str:
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", value)


def header(before: bytes, after: bytes) -> dict[str, Any]:
    """The keys on either side of `traceEvents`. A side that cannot be read is left out: it holds no times."""
    keys: dict[str, Any] = {}
    for side in (before + b'"":0}', b'{"":0' + after):
        text = _NOT_FINITE.sub("null", side.decode(errors="replace")).strip()
        for candidate in (text, text.replace("\\", "\\\\")):
            try:
                keys |= LENIENT.raw_decode(candidate)[0]
                break
            except (ValueError, TypeError):
                continue
    return keys
