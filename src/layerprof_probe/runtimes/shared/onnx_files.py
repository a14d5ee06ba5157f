"""An ONNX model's file and the external data that it names, for any runtime that takes one."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ...loading import hub
from ...loading.packages import require
from ...protocol.errors import Refusal
from ...protocol.transforms import Origin
from ..base import Context, Live, Workload
from . import recipes
from .notes import demo_model
from .onnx_forms import DEMO, DEMO_GRAPH, SUFFIX
from .onnx_header import external_data


def locate(context: Context) -> Path:
    model = context.request.model
    if model == DEMO:
        context.notes.append(demo_model())
        return context.folder / DEMO_GRAPH
    file = _download(hub.parse(model)) if model.startswith(hub.PREFIX) else Path(model)
    return _gathered(file, context.folder / "model")


def origin(context: Context, live: Live | None, workload: Workload, script_folder: Path) -> Origin:
    model = context.request.model
    if model != DEMO and not model.lower().endswith(SUFFIX):
        raise Refusal(f"tune cannot make other forms of {model}. Give the model that it was converted from.")
    # The probe's own folder goes when its process does.
    lasting = context.folder.with_name(f"{context.folder.name}-origin")
    lasting.mkdir(exist_ok=True)
    if model == DEMO:
        copy = str(shutil.copyfile(context.folder / DEMO_GRAPH, lasting / DEMO_GRAPH))
        return Origin([f"return HERE / {DEMO_GRAPH!r}"], copy, [copy])
    if not model.startswith(hub.PREFIX):
        return Origin([f"return {recipes.path_from(script_folder, Path(model))}"], str(Path(model).absolute()))
    address = hub.parse(model)
    file = _download(address)
    names = [address.file, *((Path(address.file).parent / name).as_posix() for name in external_data(file))]
    revision = f", revision={address.revision!r}" if address.revision else ""
    lines = [
        "from huggingface_hub import snapshot_download",
        "",
        f"folder = snapshot_download({address.repository!r}, allow_patterns={names!r}{revision})",
        f"return Path(folder) / {address.file!r}",
    ]
    if len(names) == 1:
        lines = [
            "from huggingface_hub import hf_hub_download",
            "",
            f"return hf_hub_download({address.repository!r}, {address.file!r}{revision})",
        ]
    return Origin(lines, str(_gathered(file, lasting)))


def size_bytes(file: Path) -> int:
    files = [file, *(file.parent / name for name in external_data(file))]
    return sum(each.stat().st_size for each in files if each.is_file())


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
