"""Microseconds, as traces write them, to exact nanoseconds. Rounding through a float changes which span holds which."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt

Nanoseconds = npt.NDArray[np.int64]

UNKNOWN = np.iinfo(np.int64).min
#: Past this, a start and a duration together could overflow 64 bits of nanoseconds.
MOST_US = 4 * 10**15
#: Below this a float still tells nanoseconds apart.
FLOATS_EXACT_BELOW_US = 2**43

_WHOLE, _FLOATS = msgspec.json.Decoder(list[int]), msgspec.json.Decoder(list[float])


def packed(code: str, values: Sequence[Any]) -> npt.NDArray[Any]:
    """A read-only array of a `struct` type. This is three times as quick as NumPy's own conversion of a list."""
    return np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code)


def from_floats(microseconds: Sequence[float | None]) -> Nanoseconds:
    try:
        values = packed("d", microseconds).copy()
    except struct.error:
        values = np.array(microseconds, dtype=np.float64)
    sound = np.abs(values) < MOST_US
    values[~sound] = 0
    whole = np.floor(values)
    return np.where(sound, whole.astype(np.int64) * 1000 + np.rint((values - whole) * 1000).astype(np.int64), UNKNOWN)


def from_text(microseconds: Sequence[msgspec.Raw]) -> Nanoseconds:
    text = b",".join(microseconds) + b","
    characters = np.frombuffer(text, np.uint8)
    points, commas = np.flatnonzero(characters == ord(".")), np.flatnonzero(characters == ord(","))
    with suppress(msgspec.DecodeError, struct.error):
        # PyTorch writes exactly three decimals, so without their points the numbers are nanoseconds.
        if len(points) == len(microseconds) and np.array_equal(points + 4, commas):
            with suppress(msgspec.DecodeError):
                values = packed("q", _WHOLE.decode(b"[%b]" % text[:-1].replace(b".", b"")))
                return np.where(np.abs(values) < MOST_US * 1000, values, UNKNOWN)
        floats = from_floats(_FLOATS.decode(b"[%b]" % text[:-1]))
        if not len(points) or (np.abs(floats) < FLOATS_EXACT_BELOW_US * 1000).all():
            return floats
    return np.array([_one(bytes(each)) for each in microseconds], np.int64)


def _one(text: bytes) -> int:
    with suppress(ArithmeticError, ValueError):
        value = Decimal(text.strip(b'"').decode())
        if abs(value) < MOST_US:
            return round(value * 1000)
    return int(UNKNOWN)
