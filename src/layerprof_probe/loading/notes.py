"""Notes on how a model was loaded."""

from __future__ import annotations

from ..protocol.notes import warning


@warning
def argument_is_text(given: str, text: str, meant: object) -> str:
    return f"--arg {given} passed the text {text!r}. For Python's {meant}, write {meant}."
