"""Reads what the probe recorded from TensorFlow."""

from collections.abc import Iterator

from layerprof_probe.protocol.messages import Pass
from layerprof_probe.runtimes.tensorflow import Recorded

from ..base.capture import Capture, PassTrace
from . import nodes, run_metadata


def read(capture: Capture) -> Iterator[PassTrace]:
    recorded = capture.recorded(Recorded)
    steps = [run_metadata.records(capture.source(file)) for file in recorded.traces]
    yield PassTrace(Pass.LAYERS, nodes.trace(capture.manifest, steps, recorded.graph), capture.steps(Pass.LAYERS))
