"""What to change for ONNX Runtime, for each finding."""

from ..._model.manifest import Manifest
from ..._model.situation import LESS_WORK, Advice, Situation
from ..._model.topics import FindingKind

_OPTIMISER = "python -m onnxruntime.transformers.optimizer --input MODEL --output fused.onnx"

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
        return Advice(_requantise(situation), ("requantised.onnx",))
    if finding == FindingKind.UNFUSED_ATTENTION and situation.has_quantised_layers:
        return Advice(f"Fuse the float model, and quantise that again: {_OPTIMISER}", ("requantised.onnx",))
    if finding == FindingKind.UNFUSED_ATTENTION:
        return Advice(f"Fuse it, with: {_OPTIMISER}", ("fused.onnx",))
    if finding == FindingKind.UNFUSED_OPERATORS:
        how = "Export with opset 20 or later, in which normalisations and GELU are single nodes"
        return Advice(f"{how}. For a transformer, run: {_OPTIMISER}", ("fused.onnx",))
    if finding == FindingKind.EMULATED_PRECISION:
        return Advice("Export the model in float32, or quantise that to int8.", ("float32.onnx",))
    if finding == FindingKind.CONVERSIONS:
        return Advice("Export with one type and one layout throughout, so that the graph needs no conversion here.")
    if finding in (FindingKind.TINY_OPERATORS, FindingKind.FRAMEWORK_OVERHEAD):
        return Advice("Use a larger batch, or export with fixed shapes, so that shape arithmetic is folded away.")
    return None


def requantising(manifest: Manifest) -> str:
    """Without VNNI, x86 sums pairs of uint8 by int8 products in 16 bits, which can saturate."""
    advice, machine = "If B was not quantised with per_channel=True, try that.", manifest.machine
    is_x86 = machine is not None and machine.system.endswith("x86_64") and not manifest.on_accelerator
    if is_x86 and "int8" not in manifest.fast_types:
        advice += " This CPU has no VNNI, so int8 products can overflow: if many layers have a low SQNR, first try "
        advice += "reduce_range=True, or weight_type=QuantType.QUInt8."
    return advice


def _lower_precision(situation: Situation) -> Advice:
    if situation.on_accelerator and situation.precision in ("float32", "tf32"):
        return Advice("Convert it with onnxruntime.transformers.float16.convert_float_to_float16.", ("half.onnx",))
    if situation.is_quantised or situation.on_accelerator or situation.category == "attention":
        return LESS_WORK
    if situation.has_quantised_layers:
        how = "These were left in float. Add their type to op_types_to_quantize, if their error allows."
        return Advice(how, ("requantised.onnx",))
    if situation.category == "convolution":
        how = 'quantize_static(MODEL, "int8.onnx", calibration_reader, per_channel=True)'
    else:
        kind = "LSTM" if situation.category == "recurrent" else "MatMul"
        how = f'quantize_dynamic(MODEL, "int8.onnx", per_channel=True, op_types_to_quantize=["{kind}"])'
    return Advice(f"Quantise it to int8, with onnxruntime.quantization.{how}, and check the outputs.", ("int8.onnx",))


def _requantise(situation: Situation) -> str:
    if "ConvInteger" in situation.types:
        return (
            'Dynamic quantisation does not suit convolutions. Use quantize_static, or op_types_to_quantize=["MatMul"].'
        )
    if any(each.startswith("Dynamic") for each in situation.types):
        return "Use quantize_static, which finds its scales once, or leave small products out with nodes_to_exclude."
    how = 'op_types_to_quantize=["MatMul", "Gemm", "Conv"] and activation_type=QuantType.QUInt8'
    return f"Quantise the float model again: a transformer with quantize_dynamic, and any other with {how}."
