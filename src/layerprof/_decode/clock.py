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

_FLOATS, _AS_ZERO = msgspec.json.Decoder(list[float]), bytes.maketrans(b"123456789", b"0" * 9)


def packed(code: str, values: Sequence[Any]) -> npt.NDArray[Any]:
    """A read-only array of a `struct` type. This is three times as quick as NumPy's own conversion of a list."""
    return np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code)


def from_floats(microseconds: Sequence[float | None]) -> Nanoseconds:
    try:
        values = packed("d", microseconds)
    except struct.error:
        values = np.array(microseconds, dtype=np.float64)
    if np.abs(values).max(initial=0) < FLOATS_EXACT_BELOW_US / 8:
        return np.rint(values * 1000).astype(np.int64)
    sound = np.abs(values) < MOST_US
    values = np.where(sound, values, 0)
    whole = np.floor(values)
    return np.where(sound, whole.astype(np.int64) * 1000 + np.rint((values - whole) * 1000).astype(np.int64), UNKNOWN)


def from_text(microseconds: Sequence[msgspec.Raw]) -> Nanoseconds:
    text = b",".join(microseconds) + b","
    if (values := _of_one_width(text, len(microseconds))) is not None:
        return values
    with suppress(msgspec.DecodeError):
        floats = from_floats(_FLOATS.decode(b"[%b]" % text[:-1]))
        if b"." not in text or (np.abs(floats) < FLOATS_EXACT_BELOW_US * 1000).all():
            return floats
    return np.array([_one(bytes(each)) for each in microseconds], np.int64)


def _of_one_width(text: bytes, count: int) -> Nanoseconds | None:
    """Most traces have exactly three decimals, so nearly always their times are a matrix of digits."""
    width = text.index(b",") + 1
    if not 5 < width <= 21 or text.translate(_AS_ZERO) != (b"0" * (width - 5) + b".000,") * count:
        return None
    places = np.array([10**power for power in range(width - 3, 2, -1)] + [0, 100, 10, 1, 0], np.uint64)
    values = (np.frombuffer(text, np.uint8).reshape(count, width) - ord("0")) @ places
    return np.where(values < MOST_US * 1000, values.view(np.int64), UNKNOWN)


def _one(text: bytes) -> int:
    with suppress(ArithmeticError, ValueError):
        value = Decimal(text.strip(b'"').decode())
        if abs(value) < MOST_US:
            return round(value * 1000)
    return int(UNKNOWN)
