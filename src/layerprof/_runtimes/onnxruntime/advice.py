"""What to change for ONNX Runtime, for each finding."""

from ..._model.manifest import Manifest
from ..._model.situation import LESS_WORK, TUNE, TUNE_AGAIN, Advice, Situation
from ..._model.topics import FindingKind
from .tuning import may_overflow

REMEDIES = {
    FindingKind.TOO_MANY_THREADS: "Set SessionOptions.intra_op_num_threads to {cores}.",
}


def advise(finding: FindingKind, situation: Situation) -> Advice | None:
    if finding in (
        FindingKind.WHERE_THE_TIME_IS,
        FindingKind.FLOAT32_PRODUCTS,
        FindingKind.DOMINANT_LAYER,
        FindingKind.MEMORY_BOUND_DECODING,
    ):
        return _lower_precision(situation) if situation.is_about_products and situation.precision else None
    if finding in (FindingKind.SLOW_ONCE_QUANTISED, FindingKind.QUANTISATION_OVERHEAD):
        return _requantise(situation)
    if finding in (FindingKind.UNFUSED_ATTENTION, FindingKind.UNFUSED_OPERATORS):
        how = "Export with opset 23 or later, in which attention, normalisations and GELU can be single nodes"
        return Advice(f"{how}, and time that against this file.", ("fused.onnx",))
    if finding == FindingKind.EMULATED_PRECISION:
        return Advice("Export the model in float32, or quantise that to int8.", ("float32.onnx",))
    if finding == FindingKind.CONVERSIONS:
        return Advice("Export with one type and one layout throughout, so that the graph needs no conversion here.")
    if finding in (FindingKind.TINY_OPERATORS, FindingKind.FRAMEWORK_OVERHEAD):
        return Advice("Use a larger batch, or export with fixed shapes, so that shape arithmetic is folded away.")
    return None


def requantising(manifest: Manifest) -> str:
    advice = "Or give the float model to layerprof tune, which tries this and the quantiser's settings."
    if may_overflow(manifest):
        advice += " This CPU has no VNNI, so int8 matmuls can overflow without reduce_range=True."
    return advice


def _lower_precision(situation: Situation) -> Advice:
    if situation.on_accelerator:
        return TUNE if situation.precision in ("float32", "tf32") else LESS_WORK
    if situation.is_quantised or situation.category == "attention":
        return LESS_WORK
    if situation.has_quantised_layers:
        return Advice(f"These were left in float. {TUNE_AGAIN.text}")
    return TUNE


def _requantise(situation: Situation) -> Advice:
    if "ConvInteger" in situation.types:
        return Advice(f"Dynamic quantisation does not suit convolutions. {TUNE_AGAIN.text}")
    return TUNE_AGAIN
