"""An ONNX model's file and the external data that it names, for any runtime that takes one."""

from __future__ import annotations

import mmap
import os
import re
import shutil
from pathlib import Path

from ...loading import hub
from ...loading.packages import require
from ..base import Context
from .notes import demo_model
from .onnx_forms import DEMO, DEMO_GRAPH
from .protobuf import decode, texts, values

#: A tensor's entry `location`, as protobuf writes it: the key, and the length of the value that follows.
_LOCATION = re.compile(rb"\n\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")
#: Exporters write all the weights into the graph's file or none, so a larger one is not searched.
LARGEST_GRAPH_BYTES = 256 * 2**20
_GRAPH, _INPUT, _NAME, _TYPE, _TENSOR_TYPE, _SHAPE, _AXIS, _SYMBOL = 7, 11, 1, 2, 1, 2, 1, 2


def locate(context: Context) -> Path:
    model = context.request.model
    if model == DEMO:
        context.notes.append(demo_model())
        return context.folder / DEMO_GRAPH
    file = _download(hub.parse(model)) if model.startswith(hub.PREFIX) else Path(model)
    return _gathered(file, context.folder / "model")


def size_bytes(file: Path) -> int:
    files = [file, *(file.parent / name for name in external_data(file))]
    return sum(each.stat().st_size for each in files if each.is_file())


def external_data(file: Path) -> list[str]:
    """Names that would lead out of the graph's folder are left to the runtime to refuse."""
    if not file.is_file() or not 0 < file.stat().st_size <= LARGEST_GRAPH_BYTES:
        return []
    names = set()
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for found in _LOCATION.finditer(content):
            length = sum((byte & 127) << (7 * place) for place, byte in enumerate(found[1]))
            names.add(os.fsdecode(content[found.end() : found.end() + length]))
    return sorted(name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts)


def axis_names(file: Path) -> dict[str, list[str | None]]:
    """What the graph calls each axis of each input. Not every runtime keeps these."""
    with file.open("rb") as opened:
        # The map is closed with the last view of it.
        content = memoryview(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ))
    found = {}
    for declared in _within(content, _GRAPH, _INPUT):
        axes = _within(declared, _TYPE, _TENSOR_TYPE, _SHAPE, _AXIS)
        found["".join(texts(decode(declared), _NAME))] = [
            "".join(texts(decode(axis), _SYMBOL)) or None for axis in axes
        ]
    return found


def _within(message: memoryview, *path: int) -> list[memoryview]:
    found = [message]
    for number in path:
        found = [inner for each in found for inner in values(decode(each), number)]
    return found


def _download(address: hub.Address) -> Path:
    download = require("huggingface_hub").hf_hub_download
    try:
        file = Path(download(address.repository, address.file, revision=address.revision))
        for name in external_data(file):
            download(address.repository, (Path(address.file).parent / name).as_posix(), revision=address.revision)
    except Exception as error:
        raise hub.refusal(address, error) from None
    return file


def _gathered(file: Path, folder: Path) -> Path:
    """ONNX Runtime 1.24 to 1.31 refuse data that resolves to another folder than the graph's, as in the Hub's cache."""
    names = [name for name in external_data(file) if (file.parent / name).is_file()]
    if not names or not file.is_symlink():
        return file
    for name in (file.name, *names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link((file.parent / name).resolve(), folder / name)
        except OSError:
            shutil.copyfile(file.parent / name, folder / name)
    return folder / file.name
