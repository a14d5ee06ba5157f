"""The functions that a recipe has copies of. Each stands alone, and imports what it needs."""

from __future__ import annotations

from pathlib import Path


def convert(source: Path, target: Path) -> None:
    """Saves it in OpenVINO's own format, with its weights as they are."""
    import openvino

    openvino.save_model(openvino.Core().read_model(source), target, compress_to_fp16=False)
