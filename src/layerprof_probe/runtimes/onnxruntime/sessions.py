"""Sessions of ONNX Runtime, with the request's device and threads."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ...errors import Refusal, first_line, out_of_memory
from ...runtime import Context

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


@dataclass
class Model:
    file: Path
    #: The one that runs its steps. A profiler cannot be switched on later, so a recorder puts a twin here.
    session: Any


def open_session(file: Path, context: Context, trace: str = "", optimised: str = "", optimise: bool = True) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = context.request.threads or 0
    # Otherwise one session's idle threads spin on the cores that the other is being timed on.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if trace:
        options.enable_profiling = True
        options.profile_file_prefix = str(context.folder / trace)
    if optimised:
        options.optimized_model_filepath = str(context.folder / optimised)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.bin")
    provider = PROVIDERS[context.request.device or "cpu"]
    if provider not in ort.get_available_providers():
        raise Refusal("This ONNX Runtime has no CUDA support. Install onnxruntime-gpu, or use --device cpu.")
    try:
        session = ort.InferenceSession(str(file), options, providers=[provider])
    except Exception as error:
        if out_of_memory(error):
            raise
        raise Refusal(
            f"ONNX Runtime cannot load {file}: {first_line(error)}. Check that the file is whole, that any "
            "external data lies beside it, and that ONNX Runtime is recent enough for it."
        ) from None
    if provider not in session.get_providers():
        raise Refusal("ONNX Runtime could not start CUDA. Check the driver and cuDNN, or use --device cpu.")
    session.disable_fallback()
    return session
