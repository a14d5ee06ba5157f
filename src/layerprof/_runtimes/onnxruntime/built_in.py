"""What the probe needs in its folder: the demo, and a chain on which the profiler's cost is measured."""

from pathlib import Path

import numpy as np

from layerprof_probe.protocol.messages import Request
from layerprof_probe.runtimes.onnxruntime import CALIBRATION_GRAPH

from ..shared.onnx.models import Chain, stage_demo

CALIBRATION_NODES = 200


def stage(request: Request, folder: Path) -> None:
    (folder / CALIBRATION_GRAPH).write_bytes(calibration())
    stage_demo(request, folder)


def calibration() -> bytes:
    chain = Chain("calibration", [1, 1, 4, 4])
    for number in range(CALIBRATION_NODES):
        chain.add(f"calibration/node{number}", "Add", {"addend": np.ones((1, 1, 4, 4))})
    return chain.finish()
