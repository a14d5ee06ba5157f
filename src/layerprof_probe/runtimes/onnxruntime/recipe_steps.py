"""The functions that a recipe has copies of. Each stands alone, and imports what it needs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path


def simplify(source: Path, target: Path, is_large: bool = False) -> None:
    """Folds constants and batch norms, which a quantiser would not see through, and gives each node a name."""
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    if is_large:
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.data")
    # That fusion would put reshapes around each matmul.
    onnxruntime.InferenceSession(
        str(source), options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"]
    )
    model = onnx.load(target, load_external_data=False)
    # A scale for each channel needs opset 13.
    if next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"{node.op_type}_node{number}"
    onnx.save(model, target)


def smooth(source: Path, target: Path, maxima: Path, alpha: float, is_large: bool = False) -> None:
    """SmoothQuant (Xiao et al., 2023): shrinks each matmul's large input channels, and scales its weights to match."""
    import json

    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    model = onnx.load(source)
    graph = model.graph
    weights = {each.name: each for each in graph.initializer}
    for number, (name, found) in enumerate(json.loads(maxima.read_text()).items()):
        readers = [(place, node) for place, node in enumerate(graph.node) if node.name in found["nodes"]]
        arrays = [numpy_helper.to_array(weights[node.input[1]]) for _, node in readers]
        turned = [any(each.name == "transB" and each.i for each in node.attribute) for _, node in readers]
        largest = np.max([np.abs(array).max(0 if is_turned else 1) for array, is_turned in zip(arrays, turned)], 0)
        scale = np.maximum(found["maxima"], 1e-5) ** alpha / np.maximum(largest, 1e-5) ** (1 - alpha)
        scale, new = scale.astype(np.float32), f"smoothed_{number}"
        graph.initializer.append(numpy_helper.from_array(1 / scale, f"{new}_factors"))
        for (place, node), array, is_turned in zip(readers, arrays, turned):
            node.input[0], node.input[1] = new, f"{new}_weight{place}"
            scaled = array * (scale if is_turned else scale[:, None])
            graph.initializer.append(numpy_helper.from_array(scaled, node.input[1]))
        graph.node.insert(readers[0][0], helper.make_node("Mul", [name, f"{new}_factors"], [new], f"{new}_Mul"))
    onnx.save(model, target, save_as_external_data=is_large, location="weights.data")


def quantise_dynamically(
    source: Path, target: Path, weights: str, reduce_range: bool, in_float: Sequence[str], is_large: bool = False
) -> None:
    """Matmuls in 8 bits, with a scale for each channel of the weights. Their inputs are scaled in each run."""
    from onnxruntime import quantization

    quantization.quantize_dynamic(
        source,
        target,
        op_types_to_quantize=["MatMul", "LSTM", "Attention"],
        per_channel=True,
        reduce_range=reduce_range,
        weight_type=quantization.QuantType[weights],
        # It turns a Gemm into a MatMul, under a longer name.
        nodes_to_exclude=[*in_float, *(f"{name}_MatMul" for name in in_float)],
        use_external_data_format=is_large,
        extra_options={"EnableSubgraph": True, "DefaultTensorType": 1},
    )


def quantise_statically(
    source: Path,
    target: Path,
    ranges: Path,
    types: Sequence[str],
    weights: str,
    reduce_range: bool,
    in_float: Sequence[str],
    in_7_bits: Sequence[str] = (),
    is_large: bool = False,
) -> None:
    """Operators of those types in 8 bits, with the ranges that their tensors had on real examples.

    `in_7_bits` names the weights whose range is reduced, if not all.
    """
    from onnxruntime import quantization

    reduced = [{"axis": 0, "reduce_range": True, "symmetric": True, "quant_type": quantization.QuantType.QInt8}]
    quantization.quantize_static(
        source,
        target,
        calibration_cache_path=ranges,
        op_types_to_quantize=list(types),
        per_channel=True,
        reduce_range=reduce_range,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType[weights],
        nodes_to_exclude=list(in_float),
        use_external_data_format=is_large,
        extra_options={
            "OpTypesToExcludeOutputQuantization": ["Gemm"],
            "TensorQuantOverrides": dict.fromkeys(in_7_bits, reduced),
        },
    )


def quantise_weights(source: Path, target: Path, bits: int, is_large: bool = False) -> None:
    """The weights of matmuls in few bits, with a scale for each block of 128."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(str(source), bits=bits, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    quantiser.model.save_model_to_file(str(target), use_external_data_format=is_large)


def to_float16(source: Path, target: Path, is_large: bool = False) -> None:
    """Its inputs and outputs stay in float32."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load(source), keep_io_types=True, disable_shape_infer=is_large)
    onnx.save(model, target, save_as_external_data=is_large, location="weights.data")
