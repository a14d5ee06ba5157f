"""Other forms of a PyTorch model: its export, and changes to it once it is loaded."""

from __future__ import annotations

import ast
import copy
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch

from ...inputs import shared_inputs
from ...loading.frames import is_in_library
from ...protocol import transforms
from ...protocol.errors import Refusal, first_line
from ...protocol.notes import Note
from ...protocol.values import unreadable_type
from ..base import Job
from ..shared import recipes
from ..shared.onnx_forms import LARGE_BYTES
from . import CHANNELS_LAST, CUDNN_BENCHMARK, TF32, frozen_choices, recipe_steps, tensors
from .call import Call
from .frozen_choices import Line
from .notes import export_keeps_one_outcome, export_takes_shapes


def applied(model: Any, names: Sequence[str], is_borrowed: bool, cleanup: ExitStack) -> Any:
    if TF32 in names:
        cleanup.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("high")
    if CUDNN_BENCHMARK in names:
        cleanup.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        torch.backends.cudnn.benchmark = True
    if CHANNELS_LAST in names:
        return (copy.deepcopy(model) if is_borrowed else model).to(memory_format=torch.channels_last)
    return model


def build(job: Job) -> transforms.Call:
    """The export. Its axes are dynamic wherever the examples differ."""
    workload: Any = job.source
    model = getattr(workload.subject.model, "_orig_mod", workload.subject.model)
    calls = [workload.subject.call_for(shared_inputs.read(file)) for file in job.examples]
    # An exporter takes an axis of 1 for a fixed one.
    call = max(calls, key=lambda each: sum(size > 1 for tensor in each.tensors().values() for size in tensor.shape))
    inputs = list(call.tensors())
    axes = _dynamic_axes([each.tensors() for each in calls])
    settings = dict(job.transform.settings)
    example = call.convert(_StandIns(call, settings.get("in_float32", False)))
    if "use_cache" in call.names and getattr(getattr(model, "config", None), "use_cache", False):
        example = example.updated({"use_cache": False})
    _check_literals(call)
    if sum(tensors.size_bytes(each) for each in model.parameters()) > LARGE_BYTES:
        settings["is_large"] = True
    settings |= {"inputs": inputs, "outputs": _output_names(workload.outputs(), inputs), "dynamic_axes": axes}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            made = recipes.run(
                recipe_steps.export, model, job, imports=["torch"], example=(example.args, example.kwargs), **settings
            )
        except torch.onnx.OnnxExporterError as error:
            raise Refusal(f"It cannot be exported: {first_line(_first_cause(error))}.") from None
    notes = _frozen_choices(frozen_choices.frozen_by_tracer(caught), model, call, has_dynamic_axes=bool(axes))
    return replace(made, notes=[_shapes_taken([each.tensors() for each in calls], axes), *notes])


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error


def _frozen_choices(frozen: Sequence[Line], model: Any, call: Call, has_dynamic_axes: bool) -> list[Note]:
    """No set of examples shows that a branch on values is never taken. A library's code is written to be traced."""
    reading = frozen_choices.reading_values(model, call) if frozen else {}
    own = [line for line in frozen if not is_in_library(line.file)]
    if by_values := [line for line in own if reading.get(line)]:
        raise Refusal(
            f"At {by_values[0]} the model reads its inputs' values in Python, and a traced export would keep one "
            "outcome for all inputs. Write that line with tensors alone, as with torch.where."
        )
    suspect = [line for line in frozen if reading.get(line, has_dynamic_axes and line in own)]
    return [export_keeps_one_outcome(list(map(str, suspect)))] if suspect else []


def _shapes_taken(examples: Sequence[Mapping[str, Any]], axes: Mapping[str, Mapping[int, str]]) -> Note:
    def described(name: str, axis: int) -> str:
        sizes = [each[name].shape[axis] for each in examples]
        return f"({min(sizes)} to {max(sizes)})" if axis in axes.get(name, ()) else str(sizes[0])

    shapes = {name: [described(name, axis) for axis in range(each.ndim)] for name, each in examples[0].items()}
    return export_takes_shapes([f"{name} as {'×'.join(sizes)}" for name, sizes in shapes.items()], bool(axes))


class _StandIns:
    """Code for a tensor of one value in the place of each, so that the recipe holds no example."""

    def __init__(self, call: Call, in_float32: bool) -> None:
        self._names, self._in_float32 = {id(tensor): name for name, tensor in call.tensors().items()}, in_float32

    def __call__(self, tensor: Any) -> recipes.Expression:
        # Whole numbers may be a length, or ids of which a model looks for the last.
        is_kept = not tensor.is_floating_point() and tensor.numel() and "mask" not in self._names[id(tensor)]
        value = tensor.flatten()[-1].item() if is_kept else int("padding" not in self._names[id(tensor)])
        dtype = torch.float32 if self._in_float32 and tensor.is_floating_point() else tensor.dtype
        device = "" if tensor.device.type == "cpu" else f", device={str(tensor.device)!r}"
        return recipes.Expression(f"torch.full({list(tensor.shape)}, {value}, dtype={dtype}{device})")


def _check_literals(call: Call) -> None:
    for name, value in call.convert(lambda tensor: 0).named().items():
        try:
            ast.literal_eval(repr(value))
        except (ValueError, SyntaxError):
            raise Refusal(f"Its input {name} is a {type(value).__name__}, which an ONNX graph cannot take.") from None


def _output_names(outputs: Mapping[str, Any], inputs: Sequence[str]) -> list[str]:
    """The exporter's own tensors have numbers for names."""
    names = [name for name, array in outputs.items() if not unreadable_type(array)]
    return [f"output_{name}" if re.match(r"\d", name) or name in inputs else name for name in names]


def _dynamic_axes(examples: Sequence[Mapping[str, Any]]) -> dict[str, dict[int, str]]:
    """Axes whose sizes agree in every example share a name."""
    names: dict[tuple[int, ...], str] = {}
    axes: dict[str, dict[int, str]] = {}
    for name in examples[0]:
        for axis, sizes in enumerate(zip(*(each[name].shape for each in examples))):
            if len(set(sizes)) > 1:
                axes.setdefault(name, {})[axis] = names.setdefault(sizes, f"size{len(names) + 1}")
    return axes
