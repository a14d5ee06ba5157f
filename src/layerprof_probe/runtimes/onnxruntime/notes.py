"""Notes and warnings about ONNX Runtime models."""

from __future__ import annotations

from ...protocol.notes import warning


@warning
def session_is_one_layer(session: str, why: str) -> str:
    return f"The session {session} is one layer, since {why}. Use layerprof run on it."
