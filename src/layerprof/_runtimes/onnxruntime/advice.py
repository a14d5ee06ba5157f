"""What to change for ONNX Runtime, for each finding."""

from ..._model.manifest import Manifest
from ..._model.situation import LESS_WORK, Advice, Situation

_OPTIMISER = "python -m onnxruntime.transformers.optimizer --input MODEL --output fused.onnx"


def advise(finding: str, case: Situation) -> Advice | None:
    if finding in ("where the time is", "float32 products", "dominant layer", "memory-bound decoding"):
        return _lower_precision(case) if case.is_about_products and case.precision else None
    if finding in ("slow once quantised", "quantisation overhead"):
        return Advice(_requantise(case), ("requantised.onnx",))
    if finding == "unfused attention" and case.has_quantised_layers:
        return Advice(f"Fuse the float model, and quantise that again: {_OPTIMISER}", ("requantised.onnx",))
    if finding == "unfused attention":
        return Advice(f"Fuse it, with: {_OPTIMISER}", ("fused.onnx",))
    if finding == "unfused operators":
        how = "Export with opset 20 or later, in which normalisations and GELU are single nodes"
        return Advice(f"{how}. For a transformer, run: {_OPTIMISER}", ("fused.onnx",))
    if finding == "emulated precision":
        return Advice("Export the model in float32, or quantise that to int8.", ("float32.onnx",))
    if finding == "conversions":
        return Advice("Export with one type and one layout throughout, so that the graph needs no conversion here.")
    if finding in ("swarm of tiny operators", "framework overhead"):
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


def _lower_precision(case: Situation) -> Advice:
    if case.on_accelerator and case.precision in ("float32", "tf32"):
        return Advice("Convert it with onnxruntime.transformers.float16.convert_float_to_float16.", ("half.onnx",))
    if case.is_quantised or case.on_accelerator or case.category == "attention":
        return LESS_WORK
    if case.has_quantised_layers:
        how = "These were left in float. Add their type to op_types_to_quantize, if their error allows."
        return Advice(how, ("requantised.onnx",))
    if case.category == "convolution":
        how = 'quantize_static(MODEL, "int8.onnx", calibration_reader, per_channel=True)'
    else:
        kind = "LSTM" if case.category == "recurrent" else "MatMul"
        how = f'quantize_dynamic(MODEL, "int8.onnx", per_channel=True, op_types_to_quantize=["{kind}"])'
    return Advice(f"Quantise it to int8, with onnxruntime.quantization.{how}, and check the outputs.", ("int8.onnx",))


def _requantise(case: Situation) -> str:
    if "ConvInteger" in case.types:
        return (
            'Dynamic quantisation does not suit convolutions. Use quantize_static, or op_types_to_quantize=["MatMul"].'
        )
    if any(each.startswith("Dynamic") for each in case.types):
        return "Use quantize_static, which finds its scales once, or leave small products out with nodes_to_exclude."
    how = 'op_types_to_quantize=["MatMul", "Gemm", "Conv"] and activation_type=QuantType.QUInt8'
    return f"Quantise the float model again: a transformer with quantize_dynamic, and any other with {how}."
