"""Reads what the probe recorded from TensorFlow."""

from collections.abc import Iterator

from layerprof_probe.protocol.messages import Pass
from layerprof_probe.runtimes.tensorflow import Recorded

from ..base.capture import Capture, PassTrace
from . import nodes, run_metadata, script


def read(capture: Capture) -> Iterator[PassTrace]:
    if capture.manifest.is_script:
        yield from script.read(capture)
        return
    recorded = capture.recorded(Recorded)
    steps = [run_metadata.records(capture.source(file)) for file in recorded.traces]
    yield PassTrace(Pass.LAYERS, nodes.trace(capture.manifest, steps, recorded.graph), capture.steps(Pass.LAYERS))
