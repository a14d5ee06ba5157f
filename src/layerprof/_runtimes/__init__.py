"""The runtimes whose traces can be read. Each is a folder with a RUNTIME, and its name here."""

import importlib

from .base.runtime import Runtime

#: Where two recognise a file, the earlier one reads it.
NAMES = [
    "onnxruntime",
    "pytorch",
    "tensorflow",
    "mxnet",
    "tensorrt",
    "openvino",
    "jax",
    "litert",
]


def runtime(name: str | None) -> Runtime:
    """A runtime that is not known has the defaults, and no formulas."""
    if name not in NAMES:
        return Runtime(title=name or "")
    return importlib.import_module(f"{__name__}.{name}").RUNTIME


def all_runtimes() -> list[Runtime]:
    return [runtime(name) for name in NAMES]
