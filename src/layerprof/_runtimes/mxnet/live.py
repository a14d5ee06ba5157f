"""Reads what the probe recorded from MXNet."""

import glob
from collections.abc import Iterator
from pathlib import Path

from layerprof_probe.protocol.messages import Pass
from layerprof_probe.runtimes.mxnet import TRACE, Recorded

from ..base.capture import Capture, PassTrace
from . import profile


def read(capture: Capture) -> Iterator[PassTrace]:
    trace = profile.read(capture.source(TRACE), capture.manifest, capture.recorded(Recorded).graph)
    yield PassTrace(Pass.LAYERS, trace, capture.steps(Pass.LAYERS))


def parameter_files(file: Path) -> list[Path]:
    if not file.name.endswith("-symbol.json"):
        return []
    return list(file.parent.glob(f"{glob.escape(file.name.removesuffix('symbol.json'))}*.params"))
