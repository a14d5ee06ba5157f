"""Reads the few facts about an ONNX file that running it needs: its data files, and its inputs' axes.

The onnx package would read them too. But timing needs only the runtime, and onnx would load the file's weights.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

#: Exporters write all the weights into the graph's file or none, so a larger one is not searched.
LARGEST_GRAPH_BYTES = 256 * 2**20
#: From onnx.proto: for each message that can lead to a tensor, the messages in it by field number.
_LEADS_TO_TENSORS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse tensor"},
    "sparse tensor": {1: "tensor", 2: "tensor"},
}
#: Paths of field numbers, from onnx.proto.
_MODEL_INPUTS = (7, 11)
_INPUT_NAME = (1,)
_INPUT_AXES = (2, 1, 2, 1)
_AXIS_NAME = (2,)
_AXIS_SIZE_TAG = 8
_TENSOR_EXTERNAL_DATA = (13,)
_ENTRY_KEY = (1,)
_ENTRY_VALUE = (2,)
#: Protobuf's wire types.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}


def external_data(file: Path) -> list[str]:
    """A damaged file, and names that would lead out of the graph's folder, are left to the runtime to refuse."""
    if not file.is_file() or not 0 < file.stat().st_size <= LARGEST_GRAPH_BYTES:
        return []
    content = _mapped(file)
    if content.find(b"location") < 0:
        return []
    names = set()
    try:
        for tensor in _tensors(memoryview(content), "model"):
            for entry in _follow(tensor, _TENSOR_EXTERNAL_DATA):
                if _text(entry, _ENTRY_KEY) == "location":
                    names.add(_text(entry, _ENTRY_VALUE))
    except (LookupError, RecursionError):
        return []
    return sorted(name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts)


def axis_names(file: Path) -> dict[str, list[str | None]]:
    """What the graph calls each axis of each input. Not every runtime keeps these."""
    names = {}
    for declared in _follow(memoryview(_mapped(file)), _MODEL_INPUTS):
        axes = _follow(declared, _INPUT_AXES)
        names[_text(declared, _INPUT_NAME)] = [_text(axis, _AXIS_NAME) or None for axis in axes]
    return names


def last_axis(file: Path, input_name: str) -> int | None:
    """Its size, if that is fixed. A damaged file is left to the runtime to refuse."""
    with suppress(LookupError, ValueError):
        for declared in _follow(memoryview(_mapped(file)), _MODEL_INPUTS):
            if _text(declared, _INPUT_NAME) == input_name:
                axis = _follow(declared, _INPUT_AXES)[-1]
                size = _varint(axis, 1)[0] if axis[0] == _AXIS_SIZE_TAG else 0
                # Some exporters write -1 for an open axis.
                return size if 0 < size < 2**63 else None
    return None


def _mapped(file: Path) -> mmap.mmap:
    """The map is closed with the last view of it."""
    with file.open("rb") as opened:
        return mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)


def _tensors(message: memoryview, kind: str) -> Iterator[memoryview]:
    if kind == "tensor":
        yield message
        return
    for number, inner in _fields(message):
        if number in _LEADS_TO_TENSORS[kind]:
            yield from _tensors(inner, _LEADS_TO_TENSORS[kind][number])


def _text(message: memoryview, path: tuple[int, ...]) -> str:
    return os.fsdecode(b"".join(_follow(message, path)))


def _follow(message: memoryview, path: tuple[int, ...]) -> list[memoryview]:
    messages = [message]
    for wanted in path:
        messages = [inner for each in messages for number, inner in _fields(each) if number == wanted]
    return messages


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and the bytes of each field that is a message or a string."""
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            _, position = _varint(message, position)
        elif wire_type == _LENGTH_DELIMITED:
            size, position = _varint(message, position)
            yield number, message[position : position + size]
            position += size
        else:
            position += _FIXED_SIZES[wire_type]


def _varint(message: memoryview, position: int) -> tuple[int, int]:
    """Its value, and the position after it."""
    value = 0
    for length, byte in enumerate(message[position : position + 10]):
        value |= (byte & 127) << (7 * length)
        if byte < 128:
            return value, position + length + 1
    raise IndexError("The number has no end.")
