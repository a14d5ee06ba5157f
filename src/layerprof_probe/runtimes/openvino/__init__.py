"""OpenVINO on the CPU: one compiled model for latency, and a second with its counters on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Optional

from ...protocol.transforms import Call
from ..base import Context, Job, Live, Package, Spec, Workload
from ..shared import onnx_forms

IR_SUFFIX, WEIGHTS_SUFFIX = ".xml", ".bin"
_INSTALL = "pip install openvino huggingface_hub (the extra layerprof[openvino])"

#: A shape, or None where it is not fixed, and OpenVINO's name for the element type.
Tensor = tuple[Optional[list[int]], str]


@dataclass(frozen=True)
class Node:
    """An operation of the model as it was read, or a node of the graph that ran."""

    name: str
    type: str
    #: For each input, the place of the node that makes it.
    producers: list[int]
    inputs: list[Tensor]
    outputs: list[Tensor]
    #: The names that the user's model has for its outputs.
    tensor_names: list[str]
    #: An operation's own or, for a node that ran, what the runtime says about it.
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Counter:
    type: str
    #: After each run, the mean of all the runs so far, rounded down.
    means_us: list[int]


@dataclass(frozen=True)
class Recorded:
    #: The path of the user's model.
    file: str
    #: Both are in topological order.
    operations: list[Node]
    nodes: list[Node]
    #: By the node's name. The first run is in no step.
    counters: dict[str, Counter]


def _open(context: Context, live: Live | None) -> Workload:
    from .workload import OpenVinoWorkload

    return OpenVinoWorkload(context)


def _build(job: Job) -> Call:
    from .transforms import build

    return build(job)


SPEC = Spec(
    name="openvino",
    packages=(Package("openvino", _INSTALL, "OpenVINO", ("openvino",)),),
    forms={**onnx_forms.FORMS, "FILE.xml": "an OpenVINO model, with its .bin beside it"},
    built_in=(onnx_forms.DEMO,),
    prefixes=("hf",),
    suffixes=(IR_SUFFIX, onnx_forms.SUFFIX),
    options=("dtype", "option", "example"),
    no_telemetry={"OPENVINO_TELEMETRY_OPTOUT": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
    open=_open,
    origin=onnx_forms.origin,
    build=_build,
    fixed_tokens=onnx_forms.fixed_tokens,
)
