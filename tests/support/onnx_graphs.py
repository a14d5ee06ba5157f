"""Builds small ONNX files."""

import onnx
from onnx import helper, numpy_helper


def save(path, nodes, inputs, weights=None, **options):
    declared = [helper.make_tensor_value_info(*each) for each in inputs]
    tensors = [numpy_helper.from_array(values, name) for name, values in (weights or {}).items()]
    output = helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "test", declared, [output], tensors)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path, **options)
    return path
