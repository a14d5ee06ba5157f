"""The private attributes of a session that the probe uses. Written for ONNX Runtime 1.20 to 1.32."""

from __future__ import annotations

from pathlib import Path
from typing import Any


def model_source(session: Any) -> Path | bytes:
    """The file or the bytes that it was made from."""
    if session._model_path:
        return Path(session._model_path).absolute()
    return bytes(session._model_bytes)


def copy_of_options(session: Any) -> Any:
    """Each reading of this attribute gives a new copy of the options that the session runs with."""
    return session._sess.session_options


def run_unwatched(session: Any, outputs: list[str], feed: dict[str, Any]) -> None:
    """Runs it without the Python method, which is patched while a script is recorded."""
    session._sess.run(outputs, feed, None)
