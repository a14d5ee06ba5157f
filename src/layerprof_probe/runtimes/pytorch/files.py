"""Models saved as files. A pickle can run any code, so none is opened without --allow-pickle."""

from __future__ import annotations

import os
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from ...protocol.errors import WEIGHTS_ONLY, Refusal, first_line
from ...protocol.messages import Request
from ...protocol.notes import Note
from ..base import Live
from . import tensors
from .call import Call
from .notes import exported_in_training_mode, modules_not_rebuilt

TRUST = "If you trust the file, pass --allow-pickle."


def load(file: Path, request: Request, notes: list[Note]) -> Live:
    if file.suffix.lower() == ".pt2":
        return _exported(file, request, notes)
    is_script = is_torchscript(file)
    if is_script and not request.allow_pickle:
        raise Refusal(f"{file} is a TorchScript file, which holds a program that runs when it is opened. {TRUST}")
    try:
        if is_script:
            model = torch.jit.load(file, map_location="cpu")
        else:
            model = torch.load(file, map_location="cpu", weights_only=not request.allow_pickle)
    except Exception as error:
        if request.allow_pickle:
            raise Refusal(f"Cannot load {file}: {first_line(error)}. Load it in a FILE.py:FUNCTION instead.") from None
        raise Refusal(f"{file} is damaged, or is a pickle, which can run code when it is opened. {TRUST}") from None
    if isinstance(model, Mapping) or not isinstance(model, torch.nn.Module):
        raise Refusal(f"{file} {WEIGHTS_ONLY}")
    return Live(model)


def is_torchscript(file: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())
    return False


def _exported(file: Path, request: Request, notes: list[Note]) -> Live:
    if not zipfile.is_zipfile(file):
        raise Refusal(f"{file} is not a whole .pt2 archive. Save it again with torch.export.save.")
    with zipfile.ZipFile(file) as archive:
        if any(name.endswith((".so", ".pyd")) for name in archive.namelist()):
            raise Refusal(f"{file} holds compiled code, which has no layers to see. Save it with torch.export.save.")
    with _pickles_refused(file, request.allow_pickle):
        try:
            program = torch.export.load(file)
        except Exception as error:
            raise Refusal(f"Cannot load {file}: {first_line(error)}. Export it again with this PyTorch.") from None
    if request.device:
        program = on_device(program, request.device)
    model = _with_modules(program, notes)
    args, kwargs = program.example_inputs or ((), {})
    names = [name for name in program.graph_signature.user_inputs if isinstance(name, str)]
    nodes = {node.name: node for node in program.graph.nodes}
    declared = [value for name in names if isinstance(value := nodes[name].meta.get("val"), torch.Tensor)]
    model.layerprof_batched = {
        id(example)
        for (_, example), value in zip(tensors.find((args, kwargs)), declared)
        if value.ndim and isinstance(value.shape[0], torch.SymInt)
    }
    if any(map(_is_training, nodes.values())):
        notes.append(exported_in_training_mode())
    return Live(model, Call(args, kwargs, names) if args or kwargs else None)


def on_device(program: Any, device: str) -> Any:
    """The graph itself names the device of each tensor that it makes, so moving the weights is not enough."""
    from torch.export.passes import move_to_device_pass

    return move_to_device_pass(program, device)


def _is_training(node: Any) -> bool:
    target = str(node.target)
    flags = node.args[2:3] if "dropout" in target else node.args[5:6] if "batch_norm" in target else ()
    return any(flag is True for flag in flags)


def _with_modules(program: Any, notes: list[Note]) -> Any:
    """The flat graph as a tree of modules again, under their original paths and types."""
    types = {
        path: str(kind).rpartition(".")[2].strip("'>")
        for node in program.graph.nodes
        for path, kind in (node.meta.get("nn_module_stack") or {}).values()
    }
    try:
        model = torch.export.unflatten(program)
    except Exception as error:
        notes.append(modules_not_rebuilt(first_line(error)))
        return program.module()
    for path, module in model.named_modules():
        # A module's later calls come back as copies named `relu@1`.
        module.layerprof_path = re.sub(r"@\d+", "", path)
        module.layerprof_type = types.get(module.layerprof_path, type(module).__name__)
        # The interpreter costs tens of microseconds a node, which the exported graph does not.
        if getattr(module, "graph_module", None) is not None:
            module.graph_module.recompile()
            module._run_with_interpreter = False
    return model


@contextmanager
def _pickles_refused(file: Path, allowed: bool) -> Iterator[None]:
    """torch.export.load falls back to a full unpickling without asking. This stops it at the first class lookup."""
    if allowed:
        yield
        return
    state = {"guarding": True, "tripped": False}

    def guard(event: str, arguments: Any) -> None:
        if state["guarding"] and event == "pickle.find_class":
            state["tripped"] = True
            raise RuntimeError("pickles are not allowed")

    sys.addaudithook(guard)
    try:
        with mock.patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
            yield
    except Refusal as error:
        if state["tripped"] or "weights only" in str(error).lower():
            raise Refusal(f"{file} holds pickled objects, which can run code when they are opened. {TRUST}") from None
        raise
    finally:
        state["guarding"] = False
