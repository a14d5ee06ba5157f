"""Notes that several runtimes make."""

from __future__ import annotations

from ...protocol.notes import note


@note
def demo_model() -> str:
    return "The demo is MobileNet v1 at 160×160, with random weights."


@note
def random_weights() -> str:
    return "The weights are random."
