"""ONNX Runtime: one plain session for latency, and a second with its profiler on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...protocol.transforms import Call
from ..base import Context, Job, Live, Package, Spec, Workload
from ..shared import onnx_forms

if TYPE_CHECKING:
    from ...script.observer import Observer

#: layerprof puts it in the folder: a chain on which the profiler's cost per node is measured.
CALIBRATION_GRAPH = "calibration.onnx"
TRACE, CALIBRATION_TRACE, OPTIMISED_GRAPH = "trace.json", "calibration.json", "optimised.onnx"
CPU_PROVIDER = "CPUExecutionProvider"
#: Other providers' devices are named after them.
_DEVICES = {
    **dict.fromkeys(("cpu", "xnnpack", "dnnl", "acl", "armnn", "azure"), "cpu"),
    **dict.fromkeys(("tensorrt", "nvtensorrtrtx"), "cuda"),
    "migraphx": "rocm",
    "dml": "directml",
}
_INSTALL = "pip install onnxruntime huggingface_hub (the extra layerprof[onnx])"


def short_name(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def device_of(provider: str) -> str:
    return _DEVICES.get(short_name(provider), short_name(provider))


@dataclass(frozen=True)
class Recorded:
    #: The path of the user's graph.
    graph: str
    #: The plain latency of the calibration chain, which is run only on a CPU.
    calibration_ns: float | None
    #: For a script, each run in the trace after the first: the number of its step, or None if it is in none.
    replayed: list[int | None] | None = None
    #: For a script's session that has no twin: the step, the start and the time of each of its calls.
    timed: list[tuple[int, int, int]] | None = None


def _open(context: Context, live: Live | None) -> Workload:
    from .workload import OnnxWorkload

    return OnnxWorkload(context)


def _watch(observer: Observer) -> None:
    from .watcher import watch

    watch(observer)


def _matmuls(dtype: str, rows: int, terms: int, columns: int, threads: int) -> Iterable[Callable[[], object]]:
    from .matmuls import ways

    return ways(dtype, rows, terms, columns, threads)


def _build(job: Job) -> Call:
    from .transforms import build

    return build(job)


SPEC = Spec(
    name="onnxruntime",
    packages=(
        Package("onnxruntime", _INSTALL, "ONNX Runtime", ("onnxruntime", "onnxruntime-gpu")),
        Package("huggingface_hub", _INSTALL),
    ),
    forms=onnx_forms.FORMS,
    built_in=(onnx_forms.DEMO,),
    prefixes=("hf",),
    suffixes=(onnx_forms.SUFFIX,),
    options=("provider", "option", "example"),
    no_telemetry={"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"},
    open=_open,
    origin=onnx_forms.origin,
    build=_build,
    fixed_tokens=onnx_forms.fixed_tokens,
    watch=_watch,
    matmuls=_matmuls,
)
