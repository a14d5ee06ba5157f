"""ONNX Runtime's ways to multiply matrices in a small type, for finding the CPU's peak."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnxruntime as ort

from . import CPU_PROVIDER
from .graph import Node, model_of

_OPERANDS = {"int8": ("MatMulInteger", "uint8", "int8"), "float16": ("MatMul", "float16", "float16")}


def ways(dtype: str, rows: int, terms: int, columns: int, threads: int) -> Iterator[Callable[[], object]]:
    if dtype in _OPERANDS:
        kind, left, right = _OPERANDS[dtype]
        model = model_of(Node.of(kind, "", ["x", "w"], ["y"]), {"x": left}, {"w": np.ones((terms, columns), right)})
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        session = ort.InferenceSession(model, options, providers=[CPU_PROVIDER])
        work = partial(session.run, None, {"x": np.ones((rows, terms), left)})
        work()
        yield work
