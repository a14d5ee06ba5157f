"""ONNX models at the two extremes of size."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def _save(path, nodes, width, weights=(), rows=1, **options):
    ends = [helper.make_tensor_value_info(f"t{n}", onnx.TensorProto.FLOAT, [rows, width]) for n in (0, len(nodes))]
    graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:], weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path, **options)
    return path


def tiny_nodes(path):
    kinds = ("Neg", "Abs", "Tanh", "Sigmoid")
    return _save(path, [helper.make_node(kinds[n % 4], [f"t{n}"], [f"t{n + 1}"], f"n{n}") for n in range(1000)], 64)


def one_gigabyte(path, external):
    random = np.random.default_rng(0)
    weights = [numpy_helper.from_array(random.random((4096, 4096), np.float32) / 4096, f"w{n}") for n in range(16)]
    nodes = [helper.make_node("MatMul", [f"t{n}", f"w{n}"], [f"t{n + 1}"], f"n{n}") for n in range(16)]
    return _save(path, nodes, 4096, weights, save_as_external_data=external, location=f"{path.name}.data")


def sorting(path, width=50_000):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, width]) for name in "xy")
    count = numpy_helper.from_array(np.array([width]), "count")
    graph = helper.make_graph(
        [helper.make_node("TopK", ["x", "count"], ["y", "order"], "sort")], "sort", [x], [y], [count]
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def products(path, count):
    """Each takes about half a millisecond, and all have one weight, which stays in the cache."""
    weight = numpy_helper.from_array(np.random.default_rng(0).standard_normal((256, 256), np.float32) / 16, "w")
    nodes = [helper.make_node("MatMul", [f"t{n}", "w"], [f"t{n + 1}"], f"n{n}") for n in range(count)]
    return _save(path, nodes, 256, [weight], rows=320)
