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
_SHORT_BYTES, _DEEPEST = 4096, 100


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
    """A message less its long skipped fields, which are never read. What cannot be walked is left for `parse`."""
    kept: list[bytes | memoryview] = []
    position = copied = 0
    with suppress(IndexError, KeyError):
        while position < len(content):
            start = position
            tag, position = _read_number(content, position)
            if tag & 7 in (0, 2):
                length, position = _read_number(content, position)
            else:
                length = {1: 8, 5: 4}[tag & 7]
            body, position = position, position + (length if tag & 7 else 0)
            if tag & 7 == 2 and length > _SHORT_BYTES and tag >> 3 in skipped and position <= len(content):
                kept.append(content[copied:start])
                copied = position
                if (inner := skipped[tag >> 3]) is not None and depth < _DEEPEST:
                    value = without(content[body:position], inner, depth + 1)
                    kept += [_written_number(tag), _written_number(len(value)), value]
    return b"".join([*kept, content[copied:]])


def _read_number(content: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (content[position + place] & 127) << (7 * place)
        if content[position + place] < 128:
            return value, position + place + 1
    raise IndexError(position)


def _written_number(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _written_number(value >> 7)


def parse(message: Any, content: bytes) -> Any | None:
    """None if the content is not that message."""
    try:
        return message.FromString(content)
    except DecodeError:
        return None


def text(value: str | bytes) -> str:
    """A string field comes back as bytes where it is not valid UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")
