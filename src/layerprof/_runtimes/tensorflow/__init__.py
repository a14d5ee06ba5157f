"""TensorFlow."""

from ..base.runtime import Format, Runtime
from . import advice, live, operators, run_metadata, timeline

RUNTIME = Runtime(
    title="TensorFlow",
    formats=[
        Format("run-metadata", run_metadata.recognises, run_metadata.read),
        Format("tensorflow-timeline", timeline.recognises, timeline.read),
    ],
    read_run=live.read,
    traced_form="its frozen graph",
    operation=operators.operation,
    attention_products=r"BatchMatMul|^_?(Mkl)?Einsum$",
    remedies=advice.REMEDIES,
    advise=advice.advise,
)
