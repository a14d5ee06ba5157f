"""How `tune` runs a graph in OpenVINO."""

from dataclasses import replace

from layerprof_probe.protocol.notes import note
from layerprof_probe.protocol.options import Options
from layerprof_probe.protocol.transforms import Transform
from layerprof_probe.runtimes.openvino import IR_SUFFIX, SPEC

from ..._model.ideas import Idea, Subject
from ..base.runtime import Tuner
from ..shared.onnx.models import write_demo_examples
from ..shared.tuning import why_not_in

_HINTS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


@note
def openvino_is_for_cpus() -> str:
    return "layerprof runs OpenVINO on the CPU only."


def _running(subject: Subject, form: Idea) -> Idea:
    return replace(
        form,
        runtime=SPEC.name,
        builds=(*form.builds, Transform(SPEC.name, "convert", IR_SUFFIX)),
        # Left to itself, it computes in 16 bits where the CPU can.
        options={"dtype": "float32"},
        why_not=openvino_is_for_cpus() if subject.manifest.runs_on_device else form.why_not,
    )


def _additions(subject: Subject) -> list[Idea]:
    halves = [dtype for dtype in ("bfloat16", "float16") if not why_not_in(dtype, subject)]
    return [
        Idea(dtype, SPEC.name, options={"dtype": dtype}, loses_precision=True, family="dtype") for dtype in halves[:1]
    ]


def _loading(idea: Idea, options: Options) -> list[str]:
    properties = {"INFERENCE_PRECISION_HINT": _HINTS[options.dtype]} if options.dtype else {}
    if options.threads:
        properties["INFERENCE_NUM_THREADS"] = str(options.threads)
    for option in options.option:
        key, _, text = option.partition("=")
        properties[key.strip().upper()] = text.strip()
    return ["import openvino", "", f"model = openvino.Core().compile_model(file, 'CPU', {properties!r})"]


TUNER = Tuner(_loading, running=_running, additions=_additions, write_examples=write_demo_examples)
