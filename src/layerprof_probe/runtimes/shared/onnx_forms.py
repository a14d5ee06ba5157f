"""The ways to name an ONNX model, which the specs of several runtimes share."""

from __future__ import annotations

from pathlib import Path

from ...protocol.transforms import Origin
from ..base import Context, Live, Workload

DEMO = "demo"
#: layerprof puts it in the probe's folder.
DEMO_GRAPH = "demo.onnx"
SUFFIX = ".onnx"
#: A graph cannot hold 2 GiB, so from about here its weights go in a file of their own.
LARGE_BYTES = 1800 * 2**20
FORMS = {
    DEMO: "MobileNet v1, built in: needs no download",
    "FILE.onnx": "an ONNX model",
    "hf:ORG/NAME/PATH.onnx": "an ONNX file from Hugging Face",
}


def fixed_tokens(context: Context) -> int | None:
    from . import graph_example

    return graph_example.fixed_tokens(context)


def origin(context: Context, live: Live | None, workload: Workload, script_folder: Path) -> Origin:
    from . import onnx_files

    return onnx_files.origin(context, live, workload, script_folder)
