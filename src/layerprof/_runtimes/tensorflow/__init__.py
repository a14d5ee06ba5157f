"""TensorFlow."""

from ..base.runtime import Format, Runtime
from . import live, operators, run_metadata, timeline

RUNTIME = Runtime(
    title="TensorFlow",
    formats=[
        Format("run-metadata", run_metadata.recognises, run_metadata.read),
        Format("tensorflow-timeline", timeline.recognises, timeline.read),
    ],
    read_run=live.read,
    traced_form="its frozen graph",
    operation=operators.operation,
)
