"""What to change for TensorRT, for each finding."""

from ..._model.situation import LESS_WORK, Advice, Situation
from ..._model.topics import FindingKind

_TO_FLOAT16 = "Convert the ONNX file, as with ModelOpt's AutoCast. Up to TensorRT 10, trtexec's --fp16 does it too."


def advise(finding: FindingKind, situation: Situation) -> Advice | None:
    if (
        finding in (FindingKind.WHERE_THE_TIME_IS, FindingKind.FLOAT32_PRODUCTS, FindingKind.DOMINANT_LAYER)
        and situation.is_about_products
    ):
        return _lower_precision(situation)
    if finding in (FindingKind.CONVERSIONS, FindingKind.QUANTISATION_OVERHEAD) and situation.is_quantised:
        return Advice(
            "Precision changes between layers. Quantise both inputs of each addition, so that values stay in int8, and "
            "give inputs in the engine's own format, with trtexec's --inputIOFormats."
        )
    if finding == FindingKind.CONVERSIONS and situation.is_inside:
        return Advice(
            "They are inside the network, between layers of different precisions or layouts. Use one precision."
        )
    if finding == FindingKind.CONVERSIONS:
        return Advice("Give inputs and outputs in the engine's own format: see trtexec's --inputIOFormats.")
    if finding == FindingKind.TINY_OPERATORS:
        return Advice("Use a larger batch, or launch them as one CUDA graph (--useCudaGraph, in trtexec 10).")
    return None


def _lower_precision(situation: Situation) -> Advice:
    if situation.precision is None:
        return Advice(f"If the engine is in float32, build it in float16. {_TO_FLOAT16}")
    if situation.precision in ("float32", "tf32"):
        return Advice(f"Build the engine in float16, and check the outputs. {_TO_FLOAT16}")
    if situation.is_quantised:
        return LESS_WORK
    return Advice("Quantise the model to int8, with QuantizeLinear nodes. Up to TensorRT 10, give trtexec --int8 too.")
