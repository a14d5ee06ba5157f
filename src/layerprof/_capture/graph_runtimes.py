"""Reads what the probe recorded from TensorFlow and MXNet, which each have one traced pass."""

from .._correlate.merge import merge
from .._model.recording import Recording
from .._readers import mxnet, run_metadata, tensorflow_nodes
from .passes import Capture, aligned


def read_tensorflow(capture: Capture) -> Recording:
    timed = capture.steps("layers")
    steps = [run_metadata.records(capture.source(f"step-{number}.pb")) for number in range(len(timed))]
    recording = tensorflow_nodes.build(capture.manifest, steps, capture.result["graph"])
    return merge([aligned(recording, timed), capture.plain()])


def read_mxnet(capture: Capture) -> Recording:
    recording = mxnet.read(capture.source("trace.json"), capture.manifest, capture.result["graph"])
    return merge([aligned(recording, capture.steps("layers")), capture.plain()])
