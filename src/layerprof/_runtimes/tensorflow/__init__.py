"""TensorFlow."""

from ..base.runtime import Format, Runtime
from ..shared.xla import imported as xspace
from . import advice, live, operators, run_metadata, timeline

RUNTIME = Runtime(
    title="TensorFlow",
    formats=[
        xspace.PROTOBUF,
        Format("run-metadata", run_metadata.recognises, run_metadata.read),
        Format("tensorflow-timeline", timeline.recognises, timeline.read),
        xspace.JSON,
    ],
    read_run=live.read,
    traced_form="its frozen graph",
    operation=operators.operation,
    attention_products=r"BatchMatMul|^_?(Mkl)?Einsum$",
    data_operators=r"^(MultiDevice)?IteratorGetNext",
    remedies=advice.REMEDIES,
    advise=advice.advise,
)
