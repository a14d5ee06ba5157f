"""Code that gets the user's PyTorch model with no layerprof. It is used only if it gives the same weights."""

from __future__ import annotations

import os
import textwrap
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from ...loading import hub, model_code
from ...protocol.messages import Request
from ...protocol.privacy import is_secret
from ...protocol.transforms import Origin
from ..base import Context, Live
from ..shared.recipes import path_from
from . import files, huggingface, weights


def origin(context: Context, live: Live | None, workload: Any, script_folder: Path) -> Origin:
    request, model = context.request, getattr(workload.subject.model, "_orig_mod", workload.subject.model)
    if not request.model:
        return Origin([])
    reference = model_code.parse(request.model)
    if reference and live:
        lines = _from_factory(reference, live, request.seed, script_folder)
    elif request.model.startswith(hub.PREFIX) or Path(request.model).is_dir():
        lines = _from_hub(model, request, script_folder)
    else:
        lines = _from_file(Path(request.model), script_folder)
    if request.weights:
        lines += _with_weights(model, Path(request.weights), script_folder)
    if request.device:
        lines.append(f"model = model.to({request.device!r})")
    if request.dtype:
        lines.append(f"model = model.to(torch.{request.dtype})")
    # An exported program has its mode built in.
    lines.append("return model" if request.model.lower().endswith(".pt2") else "return model.eval()")
    if any("torch." in line for line in lines):
        lines = ["import torch", *([] if lines[0].startswith("import") else [""]), *lines]
    with mock.patch.dict(os.environ, {name.upper(): text for name, text in _secrets(live).items()}):
        return Origin(lines if _gives(lines, model, script_folder) else [])


def _from_factory(reference: model_code.Reference, live: Live, seed: int, script_folder: Path) -> list[str]:
    folder, module = Path.cwd(), reference.where
    if reference.file:
        package = model_code.top_package(reference.file) if model_code.relative_depth(reference.file) else None
        folder = (package or reference.file.resolve()).parent
        module = ".".join(reference.file.resolve().relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
    secrets = _secrets(live)
    written = {name: repr(value) for name, value in live.keywords.items()}
    for name in secrets:
        given = f"os.environ[{name.upper()!r}]"
        written[name] = given if isinstance(live.keywords[name], str) else f"ast.literal_eval({given})"
    keywords = ", ".join(f"{name}={value}" for name, value in written.items())
    return [
        "import ast, importlib, os, random, sys" if secrets else "import importlib, random, sys",
        "import numpy",
        "",
        f"sys.path.insert(0, str({path_from(script_folder, folder)}))",
        "for seed in (random.seed, numpy.random.seed, torch.manual_seed):",
        f"    seed({seed})",
        f"model = importlib.import_module({module!r}).{reference.name}({keywords})"
        + ("" if live.inputs is None else "[0]"),
    ]


def _secrets(live: Live | None) -> dict[str, str]:
    """The keywords that the script must take from its environment, each with its value as text."""
    texts = {
        name: each if isinstance(each, str) else repr(each) for name, each in (live.keywords if live else {}).items()
    }
    return {name: text for name, text in texts.items() if is_secret(name, text)}


def _from_hub(model: Any, request: Request, script_folder: Path) -> list[str]:
    address = huggingface.address_of(request.model)
    folder = Path(address.repository)
    arguments = [path_from(script_folder, folder) if folder.is_dir() else repr(address.repository)]
    if address.revision:
        arguments.append(f"revision={address.revision!r}")
    if request.trust_remote_code:
        arguments.append("trust_remote_code=True")
    loader = huggingface.loader_for(model.config).__name__
    return ["import transformers", "", f"model = transformers.{loader}.from_pretrained({', '.join(arguments)})"]


def _from_file(file: Path, script_folder: Path) -> list[str]:
    path = path_from(script_folder, file)
    if file.suffix.lower() == ".pt2":
        return [f"model = torch.export.load({path}).module()"]
    if files.is_torchscript(file):
        return [f"model = torch.jit.load({path}, map_location='cpu')"]
    return [f"model = torch.load({path}, map_location='cpu', weights_only=False)"]


def _with_weights(model: Any, file: Path, script_folder: Path) -> list[str]:
    path, match = path_from(script_folder, file), weights.matches(model, file)[0]
    if file.suffix.lower() == ".safetensors":
        lines = ["from safetensors.torch import load_file", "", f"saved = load_file({path})"]
    else:
        keys = "".join(f"[{key!r}]" for key in match.place.split(".") if key)
        lines = [f"saved = torch.load({path}, map_location='cpu', weights_only=True){keys}"]
    if match.prefix:
        lines.append(f"saved = {{key.removeprefix({match.prefix!r}): value for key, value in saved.items()}}")
    # A checkpoint may hold more than the model's weights, and only one of two that are tied.
    is_exact = match.state.keys() == model.state_dict().keys() and not match.prefix
    return [*lines, "model.load_state_dict(saved)" if is_exact else "model.load_state_dict(saved, strict=False)"]


def _gives(lines: list[str], model: Any, script_folder: Path) -> bool:
    known: dict[str, Any] = {"HERE": script_folder, "Path": Path}
    try:
        exec("def original():\n" + textwrap.indent("\n".join(lines), "    "), known)
        made = known["original"]().state_dict()
    except Exception:
        return False
    own = model.state_dict()
    return made.keys() == own.keys() and all(
        torch.equal(made[name], value) for name, value in own.items() if isinstance(value, torch.Tensor)
    )
