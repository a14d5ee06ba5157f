"""Message classes for the few fields that layerprof reads, so that no framework is needed to parse its files."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto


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


def parse(message: Any, content: bytes) -> Any | None:
    """None if the content is not that message."""
    try:
        return message.FromString(content)
    except DecodeError:
        return None


def text(value: str | bytes) -> str:
    """A string field comes back as bytes where it is not valid UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")
