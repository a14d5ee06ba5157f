"""The forms of an ONNX graph that ONNX Runtime's tools can make, with the settings that were seen to matter."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from layerprof_probe.protocol.options import Options
from layerprof_probe.protocol.transforms import IN_FLOAT, Transform
from layerprof_probe.runtimes.onnxruntime import CPU_PROVIDER, SPEC, device_of, short_name
from layerprof_probe.runtimes.shared.onnx_forms import SUFFIX

from ..._model.ideas import Idea, Subject
from ..._model.manifest import Manifest
from ..base.runtime import Tuner
from ..shared.onnx.models import write_demo_examples
from ..shared.tuning import LEAST_SHARE, why_not_for
from .notes import static_does_not_suit_attention

#: How much of the inputs' range is moved into the weights. No one value suits all models.
ALPHAS = (0.7, 0.5, 0.85)
#: These keep a CNN in integers from one convolution to the next.
_AROUND_CONVOLUTIONS = [
    "Conv", "Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "MaxPool", "AveragePool", "GlobalAveragePool",
    "Concat", "Split", "Resize",
]  # fmt: skip


def may_overflow(manifest: Manifest) -> bool:
    """Without VNNI, x86 sums pairs of uint8 by int8 products in 16 bits, which can saturate."""
    is_x86 = manifest.machine is not None and manifest.machine.system.endswith(("x86_64", "AMD64"))
    return is_x86 and manifest.cpu_lacks("int8")


def _step(name: str, **settings: Any) -> Transform:
    return Transform(SPEC.name, name, SUFFIX, settings)


def _forms(subject: Subject, graph: Idea) -> list[Idea]:
    base = Idea("", SPEC.name, (*graph.builds, _step("simplify")), loses_precision=True, needs=("onnx",))
    if subject.manifest.runs_on_device:
        return [] if subject.is_half else [replace(base, name="float16", builds=(*base.builds, _step("to_float16")))]
    dynamic, static = list(_dynamic(subject, base)), list(_static(subject, base))
    return [*static, *dynamic] if subject.convolutions > subject.matmuls else [*dynamic, *static]


def _weight_types(subject: Subject) -> dict[str, dict[str, Any]]:
    """The faster first. Where sums may overflow, it must give up a bit, which the other need not."""
    if not may_overflow(subject.manifest):
        return {"int8": {"weights": "QInt8", "reduce_range": False, IN_FLOAT: []}}
    return {
        "int8": {"weights": "QInt8", "reduce_range": True, IN_FLOAT: []},
        "uint8": {"weights": "QUInt8", "reduce_range": False, IN_FLOAT: []},
    }


def _dynamic(subject: Subject, base: Idea) -> Iterator[Idea]:
    if why_not := why_not_for("matmuls", subject.matmuls):
        yield replace(base, name="dynamic int8", why_not=why_not)
        return
    before = None
    for dtype, settings in _weight_types(subject).items():
        quantise = _step("quantise_dynamically", **settings)
        for alpha in (None, *ALPHAS):
            name = f"dynamic {dtype}" if alpha is None else f"dynamic {dtype}, smoothed {alpha}"
            smoothing = () if alpha is None else (_step("smooth", alpha=alpha),)
            builds = (*base.builds, *smoothing, quantise)
            yield replace(
                base,
                name=name,
                builds=builds,
                no_faster_than=before,
                family=f"dynamic {dtype}",
                setting=f"alpha {alpha}",
            )
            before = name
    yield replace(
        base,
        name="int8 weights",
        builds=(*base.builds, _step("quantise_weights", bits=8)),
        no_faster_than=before,
        is_portable=True,
        needs=(*base.needs, "onnx-ir"),
    )


def _static(subject: Subject, base: Idea) -> Iterator[Idea]:
    has_convolutions = subject.convolutions >= LEAST_SHARE
    if subject.has_attention and not has_convolutions:
        yield replace(base, name="static int8", why_not=static_does_not_suit_attention())
        return
    if why_not := why_not_for("convolutions and matmuls", subject.convolutions + subject.matmuls):
        yield replace(base, name="static int8", why_not=why_not)
        return
    before = None
    for dtype, settings in _static_weight_types(subject).items():
        if subject.has_attention:
            name, dynamic = f"static and dynamic {dtype}", _weight_types(subject)[dtype.partition(",")[0]]
            steps = [_step("quantise_statically", types=["Conv"], **settings), _step("quantise_dynamically", **dynamic)]
        else:
            name = f"static {dtype}"
            steps = [_step("quantise_statically", types=[*_AROUND_CONVOLUTIONS, "Gemm", "MatMul"], **settings)]
        idea = replace(base, name=name, builds=(*base.builds, *steps), is_portable=not subject.has_attention)
        yield replace(idea, no_faster_than=before, family=name.partition(",")[0])
        before = name


def _static_weight_types(subject: Subject) -> dict[str, dict[str, Any]]:
    """After a ReLU, sums seldom overflow, so most of a CNN's weights can often keep their eighth bit."""
    usual = _weight_types(subject)
    if not may_overflow(subject.manifest) or subject.convolutions < LEAST_SHARE:
        return usual
    mostly_8_bits = usual["int8"] | {"reduce_range": False, "reduces_for_signed_inputs": True}
    return {"int8": mostly_8_bits, "int8, 7 bits": usual["int8"], "uint8": usual["uint8"]}


def _running(subject: Subject, form: Idea) -> Idea:
    return replace(form, runtime=SPEC.name)


def _loading(idea: Idea, options: Options) -> list[str]:
    asked = short_name(options.provider or options.device_type or "cpu")
    provider = f"next(each for each in onnxruntime.get_available_providers() if each.lower().startswith({asked!r}))"
    if asked == "cpu" or asked == device_of(asked) == "cuda":
        provider = repr(CPU_PROVIDER if asked == "cpu" else "CUDAExecutionProvider")
    lines = ["import onnxruntime", "", "options = onnxruntime.SessionOptions()"]
    if options.threads:
        lines.append(f"options.intra_op_num_threads = {options.threads}")
    lines += [f"# It was timed with the option {option!r}, which you must set too." for option in options.option]
    return [*lines, f"model = onnxruntime.InferenceSession(str(file), options, providers=[{provider}])"]


TUNER = Tuner(_loading, forms=_forms, running=_running, write_examples=write_demo_examples)
