"""What `tune` may change in a PyTorch model, and how it exports one."""

from layerprof_probe.protocol.notes import note
from layerprof_probe.protocol.options import Options
from layerprof_probe.protocol.transforms import Transform
from layerprof_probe.runtimes.pytorch import CHANNELS_LAST, CUDNN_BENCHMARK, SPEC, TF32
from layerprof_probe.runtimes.shared.onnx_forms import SUFFIX

from ..._model.ideas import Idea, Subject
from ..base.runtime import Tuner
from ..shared.tuning import why_not_for, why_not_in

#: Compiling takes at least about this long.
COMPILING_SECONDS = 45
_LINES = {
    CHANNELS_LAST: "model = model.to(memory_format=torch.channels_last)",
    TF32: "torch.set_float32_matmul_precision('high')",
    CUDNN_BENCHMARK: "torch.backends.cudnn.benchmark = True",
}


@note
def generation_is_not_one_graph() -> str:
    return "Generation is a loop in Python, which is neither exported nor compiled here."


def _exports(subject: Subject) -> list[Idea]:
    """The older exporter is the quicker, and the two give graphs that are as fast."""
    in_float32 = subject.is_half and not subject.manifest.runs_on_device
    name = "float32" if in_float32 or not subject.is_half else str(subject.precision)
    settings = {"in_float32": True} if in_float32 else {}

    def export(name: str, dynamo: bool, *needs: str) -> Idea:
        transform = Transform(SPEC.name, "export", SUFFIX, {"dynamo": dynamo, **settings})
        why_not = generation_is_not_one_graph() if subject.options.mode == "generate" else None
        return Idea(name, SPEC.name, (transform,), is_portable=True, needs=needs, why_not=why_not)

    return [export(name, False, "onnx"), export(f"{name} by dynamo", True, "onnx", "onnxscript")]


def _additions(subject: Subject) -> list[Idea]:
    on_gpu, ideas = subject.manifest.runs_on_device, []
    if subject.is_half and not on_gpu:
        ideas.append(Idea("float32", SPEC.name, options={"dtype": "float32"}))
    if not subject.is_half:
        if on_gpu:
            ideas.append(Idea(TF32, SPEC.name, on_load=(TF32,), loses_precision=True, family="dtype"))
        ideas += [
            Idea(
                dtype,
                SPEC.name,
                (),
                {"dtype": dtype},
                loses_precision=True,
                family="dtype",
                why_not=why_not_in(dtype, subject),
            )
            for dtype in ("float16", "bfloat16")
        ]
    if subject.convolutions:
        ideas.append(Idea(CHANNELS_LAST, SPEC.name, on_load=(CHANNELS_LAST,), is_float32=True))
    if on_gpu and not why_not_for("convolutions", subject.convolutions):
        ideas.append(Idea(CUDNN_BENCHMARK, SPEC.name, on_load=(CUDNN_BENCHMARK,), is_float32=True))
    if not subject.options.compile and not subject.manifest.compilation:
        why_not = generation_is_not_one_graph() if subject.options.mode == "generate" else None
        options = {"compile": True}
        ideas.append(
            Idea("compiled", SPEC.name, (), options, is_float32=True, seconds=COMPILING_SECONDS, why_not=why_not)
        )
    return ideas


def _loading(idea: Idea, options: Options) -> list[str]:
    lines = [f"torch.set_num_threads({options.threads})"] if options.threads else []
    if dtype := idea.options.get("dtype"):
        lines.append(f"model = model.to(torch.{dtype})  # Give it its inputs of floats in this type too.")
    lines += [_LINES[name] for name in idea.on_load]
    if options.compile:
        lines.append("model = torch.compile(model)")
    return ["import torch", "", *lines] if lines else []


TUNER = Tuner(_loading, exports=_exports, additions=_additions)
