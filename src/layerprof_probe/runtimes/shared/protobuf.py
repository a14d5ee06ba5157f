"""Protobuf's wire format, since a model's environment may have no package that reads it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

#: A message's fields in order: the number, and the value as a whole number, as bytes, or as fixed bytes in a tuple.
Fields = list[tuple[int, Any]]


def decode(content: bytes | memoryview) -> Fields:
    fields: Fields = []
    position = 0
    while position < len(content):
        tag, position = _read_number(content, position)
        number, position = _read_number(content, position) if tag & 7 in (0, 2) else (0, position)
        size = {0: 0, 1: 8, 5: 4}.get(tag & 7, number)
        body, position = content[position : position + size], position + size
        fields.append((tag >> 3, number if tag & 7 == 0 else body if tag & 7 == 2 else (body,)))
    return fields


def encode(fields: Iterable[tuple[int, Any]]) -> bytes:
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_number(number << 3), _number(value)]
        elif isinstance(value, tuple):
            parts += [_number(number << 3 | (1 if len(value[0]) == 8 else 5)), value[0]]
        else:
            body = value.encode() if isinstance(value, str) else value
            parts += [_number(number << 3 | 2), _number(len(body)), body]
    return b"".join(parts)


def _read_number(content: bytes | memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte, position = content[position], position + 1
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            return value, position


def _number(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _number(value >> 7)


def values(fields: Fields, number: int) -> list[Any]:
    return [value for each, value in fields if each == number]


def texts(fields: Fields, number: int) -> list[str]:
    return [bytes(value).decode() for value in values(fields, number)]
