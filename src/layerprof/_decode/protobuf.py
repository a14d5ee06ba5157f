"""Message classes for the few fields that layerprof reads, so that no framework is needed to parse its files."""

from collections.abc import Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto
#: By a field's number: None to skip it, or what to skip inside it.
Skipped = dict[int, "Skipped | None"]
#: A field this short is not worth skipping.
_SHORT_BYTES = 4096
_DEEPEST = 100
#: Wire types, and the sizes of those whose size is fixed.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}


def messages(fields: Mapping[str, str]) -> Any:
    """Each message's fields are written `name=number:type`, with `*` after the type of a repeated one."""
    file = descriptor_pb2.FileDescriptorProto(name="layerprof.proto", syntax="proto2")
    for name, listed in fields.items():
        message = file.message_type.add(name=name)
        for entry in listed.split():
            field_name, _, rest = entry.partition("=")
            number, _, kind = rest.partition(":")
            label = _Field.LABEL_REPEATED if kind.endswith("*") else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            kind = kind.removesuffix("*")
            if kind in fields:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return SimpleNamespace(
        **{name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in fields}
    )


def without(content: memoryview, skipped: Skipped, depth: int = 0) -> bytes:
    """A message less its long skipped fields, which are never read. What cannot be walked is left for `parse`.

    The protobuf library cannot do this. It copies even the fields that it does not know, such as a model's weights.
    """
    kept: list[bytes | memoryview] = []
    position = copied = 0
    with suppress(IndexError, KeyError):
        while position < len(content):
            start = position
            tag, body, position = _read_field(content, start)
            number, size = tag >> 3, position - body
            if number not in skipped or size <= _SHORT_BYTES or position > len(content):
                continue
            kept.append(content[copied:start])
            copied = position
            inner = skipped[number]
            if inner is not None and depth < _DEEPEST:
                value = without(content[body:position], inner, depth + 1)
                kept += [_as_varint(tag), _as_varint(len(value)), value]
    return b"".join([*kept, content[copied:]])


def _read_field(content: memoryview, position: int) -> tuple[int, int, int]:
    """Its tag, and where its value begins and ends."""
    tag, body = _read_varint(content, position)
    wire_type = tag & 7
    if wire_type == _VARINT:
        _, end = _read_varint(content, body)
    elif wire_type == _LENGTH_DELIMITED:
        size, body = _read_varint(content, body)
        end = body + size
    else:
        end = body + _FIXED_BYTES[wire_type]
    return tag, body, end


def _read_varint(content: memoryview, position: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for index in range(10):
        byte = content[position + index]
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise IndexError(position)


def _as_varint(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _as_varint(value >> 7)


def parse(message: Any, content: bytes) -> Any | None:
    """None if the content is not that message."""
    try:
        return message.FromString(content)
    except DecodeError:
        return None


def text(value: str | bytes) -> str:
    """A string field comes back as bytes where it is not valid UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")
