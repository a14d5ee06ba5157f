"""OpenVINO."""

from ..base.runtime import Format, Runtime
from ..shared.onnx.models import stage_demo
from . import advice, counters, live, operators, tuning

RUNTIME = Runtime(
    title="OpenVINO",
    formats=[Format("openvino-log", counters.recognises, counters.read, counters.is_companion, "benchmark_app")],
    has_running_means=True,
    read_run=live.read,
    stage=stage_demo,
    model_files=live.weights_file,
    operation=operators.operation,
    own_categories=operators.CATEGORIES,
    advise=advice.advise,
    remedies=advice.REMEDIES,
    tuner=tuning.TUNER,
    how_to_capture=advice.HOW_TO_CAPTURE,
)
