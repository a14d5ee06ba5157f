"""The ways to name an ONNX model, which the specs of several runtimes share."""

from __future__ import annotations

from ..base import Context

DEMO = "demo"
#: layerprof puts it in the probe's folder.
DEMO_GRAPH = "demo.onnx"
SUFFIX = ".onnx"
FORMS = {
    DEMO: "MobileNet v1, built in: needs no download",
    "FILE.onnx": "an ONNX model",
    "hf:ORG/NAME/PATH.onnx": "an ONNX file from Hugging Face",
}


def fixed_tokens(context: Context) -> int | None:
    from . import graph_example

    return graph_example.fixed_tokens(context)
