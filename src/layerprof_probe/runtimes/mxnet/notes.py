"""Notes and warnings about MXNet models."""

from __future__ import annotations

from ...protocol.notes import note


@note
def parameters_file_chosen(file: str) -> str:
    return f"The parameters are those of {file}."
