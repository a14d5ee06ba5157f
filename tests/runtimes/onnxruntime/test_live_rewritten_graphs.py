"""Graphs that ONNX Runtime rewrites or packs, run live and read from its own traces."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node
from onnx_graphs import save
from onnxruntime import quantization

import layerprof

QUICK = {"runs": 2, "warmup": 1, "threads": 1}
FLOAT = onnx.TensorProto.FLOAT


def ones(**shapes):
    return {name: np.ones(shape, np.float32) for name, shape in shapes.items()}


def traced(path, *feeds):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(path)
    session = onnxruntime.InferenceSession(path, options)
    for feed in feeds:
        session.run(None, feed)
    return layerprof.load(session.end_profiling())


@pytest.mark.parametrize(
    ("kind", "x", "weights", "attributes", "flops"),
    [
        ("MatMul", (2, 5, 8), {"w": (8, 16)}, {}, 2 * 10 * 8 * 16),
        ("Gemm", (4, 8), {"w": (8, 16), "b": (16,)}, {}, 2 * 4 * 8 * 16),
        ("Gemm", (8, 4), {"w": (8, 16), "b": (16,)}, {"transA": 1}, 2 * 4 * 8 * 16),
        ("LSTM", (5, 2, 8), {"w": (1, 64, 8), "r": (1, 64, 16), "b": (1, 128)}, {"hidden_size": 16}, 20 * 64 * 24),
        ("GRU", (5, 2, 8), {"w": (1, 48, 8), "r": (1, 48, 16), "b": (1, 96)}, {"hidden_size": 16}, 20 * 48 * 24),
    ],
)
def test_packed_weights_are_recovered_from_a_trace_alone(tmp_path, kind, x, weights, attributes, flops):
    node = make_node(kind, ["x", *weights], ["y"], "n", **attributes)
    path = save(tmp_path / "m.onnx", [node], [("x", FLOAT, x)], ones(**weights))
    live, trace = layerprof.profile(path, **QUICK), traced(path, ones(x=x))
    assert trace.table()["product_flops"].item() == live.table()["product_flops"].item() == flops
    assert trace.table()["parameter_bytes"].item() == sum(each.nbytes for each in ones(**weights).values())
    assert trace.table("roofline")["moved_bytes"].item() == live.table("roofline")["moved_bytes"].item()


def test_a_bias_is_never_taken_for_a_packed_filter(tmp_path):
    node = make_node("ConvTranspose", ["x", "w", "b"], ["y"], "n")
    path = save(tmp_path / "m.onnx", [node], [("x", FLOAT, (1, 4, 5, 5))], ones(w=(4, 6, 3, 3), b=(6,)))
    assert traced(path, ones(x=(1, 4, 5, 5))).table()["product_flops"].item() in (None, 2 * 100 * 54)


def test_the_commonest_shapes_stand_for_steps_of_unequal_size(tmp_path):
    path = save(tmp_path / "m.onnx", [make_node("Tanh", ["x"], ["y"], "n")], [("x", FLOAT, ["n", 64])])
    profile = traced(path, ones(x=(1, 64)), *[ones(x=(16, 64))] * 9)
    assert profile.table().select("output_shapes", "flops", "output_bytes").row(0) == ([[16, 64]], 1024, 4096)
    assert profile.table("summary")["peak_memory_bytes"].item() in (None, 4096)
    assert any("unequal work" in warning for warning in profile.warnings)


def test_statically_quantised_convolutions_keep_their_names(tmp_path):
    class Samples(quantization.CalibrationDataReader):
        left = iter([ones(x=(1, 3, 8, 8))])

        def get_next(self):
            return next(self.left, None)

    nodes = [make_node("Conv", ["x", "v"], ["a"], "first"), make_node("Conv", ["a", "w"], ["y"], "second")]
    full = save(tmp_path / "m.onnx", nodes, [("x", FLOAT, (1, 3, 8, 8))], ones(v=(12, 3, 3, 3), w=(8, 12, 3, 3)))
    options = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(full, tmp_path / "q.onnx", Samples(), **options)
    before, after = (layerprof.profile(path, **QUICK) for path in (full, tmp_path / "q.onnx"))
    rows = layerprof.diff(before, after).filter(category="convolution").sort("name")
    assert rows["b_layers"].to_list() == [["first_quant"], ["second_quant"]]
    first = before.table().filter(name="first").row(0, named=True)
    assert (first["parameter_bytes"], first["output_bytes"]) == (12 * 27 * 4, 12 * 36 * 4)


@pytest.mark.parametrize(
    ("nodes", "inputs", "flops"),
    [
        (
            [make_node("Transpose", ["a"], ["t"], perm=[1, 0, 2]), make_node("MatMul", ["t", "b"], ["y"])],
            {"a": (128, 4, 32), "b": (4, 32, 64)},
            2 * 4 * 128 * 32 * 64,
        ),
        ([make_node("Min", ["a", "b"], ["y"])], {"a": (1,), "b": (8, 16)}, 128),
        ([make_node("Sum", ["a", "b", "a"], ["y"])], {"a": (8, 16), "b": (8, 16)}, 256),
    ],
)
def test_flops(tmp_path, nodes, inputs, flops):
    path = save(tmp_path / "m.onnx", nodes, [(name, FLOAT, shape) for name, shape in inputs.items()])
    assert layerprof.profile(path, **QUICK).table("summary")["flops"].item() == flops


def test_a_removed_duplicate_is_no_source_of_the_next_layer(tmp_path):
    nodes = [make_node("MatMul", ["x", "w"], [name], name) for name in "ab"] + [make_node("Mul", "ab", "y", "mul")]
    path = save(tmp_path / "m.onnx", nodes, [("x", FLOAT, (2, 3, 16))], ones(w=(16, 16)))
    assert layerprof.profile(path, **QUICK).table()["sources"][-1].to_list() == ["mul"]


def test_the_nodes_of_a_function_are_named_after_its_call(tmp_path):
    body = [make_node("MatMul", ["x", "w"], ["m"], "product"), make_node("Tanh", ["m"], ["y"], "tanh")]
    calls = [make_node("Block", [x, "w"], [y], f"block_{y}", domain="own") for x, y in ("xa", "ab")]
    model = onnx.load(save(tmp_path / "m.onnx", calls, [("x", FLOAT, (2, 16))], ones(w=(16, 16))))
    model.functions.append(onnx.helper.make_function("own", "Block", ["x", "w"], ["y"], body, model.opset_import))
    model.opset_import.add(domain="own", version=1)
    onnx.save(model, tmp_path / "m.onnx")
    names = layerprof.profile(tmp_path / "m.onnx", **QUICK).table()["name"].to_list()
    assert names == ["block_a/product", "block_a/tanh", "block_b/product", "block_b/tanh"]


def test_the_batch_is_the_axis_that_the_graph_calls_so(tmp_path):
    path = save(tmp_path / "m.onnx", [make_node("Tanh", ["x"], ["y"])], [("x", FLOAT, ["sequence", "batch", 8])])
    assert layerprof.profile(path, **QUICK).table("summary")["batch_size"].item() == 1
