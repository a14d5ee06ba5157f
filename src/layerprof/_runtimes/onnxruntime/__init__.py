"""ONNX Runtime."""

from ..base.runtime import Format, Runtime
from . import built_in, live, operators, profile

RUNTIME = Runtime(
    title="ONNX Runtime",
    formats=[Format("onnxruntime", profile.recognises, profile.read)],
    read_run=live.read,
    stage=built_in.stage,
    model_files=live.external_data,
    operation=operators.operation,
    own_categories=dict.fromkeys(("Min", "Max", "Mean", "Sum"), "elementwise"),
)
