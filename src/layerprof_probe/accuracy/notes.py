"""Warnings from reading a model's tensors."""

from __future__ import annotations

from ..protocol.notes import warning


@warning
def tensors_unreadable(error: str) -> str:
    return f"Its tensors could not be read, so layers have no errors: {error}."


@warning
def tensor_folder_full() -> str:
    return "The temporary folder filled up, so later layers have no errors. Set TMPDIR."
