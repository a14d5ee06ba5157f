"""OpenVINO."""

from ..base.runtime import Format, Runtime
from ..shared.onnx.models import stage_demo
from . import advice, counters, live, operators

RUNTIME = Runtime(
    title="OpenVINO",
    formats=[Format("openvino-log", counters.recognises, counters.read, counters.is_companion, "benchmark_app")],
    read_run=live.read,
    stage=stage_demo,
    model_files=live.weights_file,
    operation=operators.operation,
    own_categories=operators.CATEGORIES,
    advise=advice.advise,
    remedies={
        "too many threads": "Set INFERENCE_NUM_THREADS to {cores}.",
        "memory": "OpenVINO does not report it by layer. For the sizes of outputs, use layerprof run.",
        "roofline": "Use layerprof run on the .xml file, or on the ONNX file with --runtime openvino.",
        "ranges": "layerprof record does not follow OpenVINO's calls, so only the model itself can be profiled.",
    },
)
