"""Notes and warnings about ONNX Runtime models."""

from __future__ import annotations

from ...protocol.notes import warning


@warning
def session_is_one_layer(session: str, why: str) -> str:
    return f"The session {session} is one layer, since {why}. Use layerprof run on it."


@warning
def layer_errors_need_onnx() -> str:
    return "Layers have no errors, since the model's environment lacks the onnx package. Install it: pip install onnx"
