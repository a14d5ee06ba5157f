"""ONNX Runtime's workloads for `doctor --check`. Run as a script, it is a loop of inferences."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

WIDTH, DEPTH = 512, 4
WORKLOADS = {"run": False, "record": False}
LOOP_STEPS = 80
FILE = Path(__file__).with_name("chain.onnx")
CUDA_PROVIDER = "CUDAExecutionProvider"


def devices() -> list[str]:
    return ["cpu", "cuda:0"] if CUDA_PROVIDER in onnxruntime.get_available_providers() else ["cpu"]


def options(name: str, rows: int) -> dict[str, Any] | None:
    return {"model": str(FILE), "batch": rows} if name == "run" else None


def plain(name: str, rows: int, device: str) -> Callable[[], object]:
    random = np.random.default_rng(0)
    matrices = random.standard_normal((DEPTH, WIDTH, WIDTH), np.float32) / WIDTH**0.5
    weights = [onnx.numpy_helper.from_array(each, f"w{number}") for number, each in enumerate(matrices)]
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"], f"matmul{n}") for n in range(DEPTH)]
    first, last = (helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, ["rows", WIDTH]) for n in (0, DEPTH))
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), FILE)

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    if device != "cpu" and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    provider = "CPUExecutionProvider" if device == "cpu" else CUDA_PROVIDER
    session = onnxruntime.InferenceSession(str(FILE), settings, providers=[provider])
    inputs = {"x0": random.standard_normal((rows, WIDTH), np.float32)}
    return lambda: session.run(None, inputs)


if __name__ == "__main__":
    step = plain(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    for _ in range(LOOP_STEPS):
        step()
