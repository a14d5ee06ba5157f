"""ONNX's graphs and operators."""
