"""The runtimes that can run a model. Each is a folder with a SPEC, and its name here."""

from __future__ import annotations

import importlib

from .base import Spec

#: Where two recognise a MODEL, the earlier one runs it, unless --runtime names the other.
NAMES = [
    "pytorch",
    "onnxruntime",
    "openvino",
    "tensorflow",
    "mxnet",
    "jax",
]
#: Runtimes with no folder here, whose models a script may run all the same: their titles by their packages.
OTHER_RUNTIMES = {"tensorrt": "TensorRT", "ai_edge_litert": "LiteRT"}


def specs() -> list[Spec]:
    return [importlib.import_module(f"{__name__}.{name}").SPEC for name in NAMES]
