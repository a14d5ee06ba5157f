"""Sessions of ONNX Runtime."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ...protocol.errors import Refusal, first_line, out_of_memory
from . import CPU_PROVIDER, device_of
from .settings import Settings

CUDA_PROVIDER, WEIGHTS = "CUDAExecutionProvider", "weights.bin"


@dataclass
class Model:
    file: Path
    settings: Settings
    #: The one that runs its steps. A profiler cannot be switched on later, so a recorder puts a twin here.
    session: Any


def set_outputs(options: Any, trace: Path | None, optimised: Path | None) -> None:
    options.enable_profiling = trace is not None
    options.optimized_model_filepath = str(optimised or "")
    if trace:
        options.profile_file_prefix = str(trace)
    if optimised:
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", WEIGHTS)


def open_session(
    file: Path,
    settings: Settings,
    trace: Path | None = None,
    optimised: Path | None = None,
    keeps_weights: bool = False,
) -> Any:
    """`optimised` is where to save the graph as it will run."""
    options = settings.session_options()
    set_outputs(options, trace, optimised)
    # Only this finds the CUDA libraries that pip installed.
    if device_of(settings.provider) == "cuda" and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()
    providers: list[Any] = [(settings.provider, settings.provider_options)]
    if device_of(settings.provider) == "cuda" and settings.provider != CUDA_PROVIDER:
        providers.append((CUDA_PROVIDER, {"device_id": settings.provider_options.get("device_id", "0")}))
    try:
        session = ort.InferenceSession(str(file), options, providers=providers, enable_fallback=False)
    except Exception as error:
        if out_of_memory(error):
            raise
        # A provider that compiles the graph, as TensorRT does, cannot save it.
        if optimised and settings.provider != CPU_PROVIDER:
            return open_session(file, settings, trace)
        where = "" if settings.provider == CPU_PROVIDER else f" on {settings.provider}"
        raise Refusal(
            f"ONNX Runtime cannot load {file}{where}: {first_line(error)}. Check that the file is whole, that any "
            "external data lies beside it, and that ONNX Runtime is recent enough for it."
        ) from None
    if optimised and not keeps_weights:
        optimised.with_name(WEIGHTS).unlink(missing_ok=True)
    if settings.provider not in session.get_providers():
        raise Refusal(f"ONNX Runtime could not start {settings.provider}. Check its driver and libraries.")
    session.disable_fallback()
    return session
