"""OpenVINO's workload for `doctor --check`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import openvino
from openvino import opset13

WIDTH, DEPTH = 512, 4
WORKLOADS = {"run": False}
FILE = Path(__file__).with_name("chain.xml")


def devices() -> list[str]:
    return ["cpu"]


def options(name: str, rows: int) -> dict[str, Any]:
    return {"model": str(FILE), "dtype": "float32"}


def plain(name: str, rows: int, device: str) -> Callable[[], object]:
    random = np.random.default_rng(0)
    first = last = opset13.parameter([rows, WIDTH], np.float32, name="x")
    for matrix in random.standard_normal((DEPTH, WIDTH, WIDTH), np.float32) / WIDTH**0.5:
        last = opset13.matmul(last, opset13.constant(matrix), False, False)
    openvino.save_model(openvino.Model([last], [first]), FILE, compress_to_fp16=False)
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(FILE, "CPU", settings).create_infer_request()
    inputs = [random.standard_normal((rows, WIDTH), np.float32)]
    return lambda: request.infer(inputs)
