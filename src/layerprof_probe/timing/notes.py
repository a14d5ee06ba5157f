"""Notes on how many steps were run."""

from __future__ import annotations

from ..protocol.notes import note


@note
def warm_up_cut(planned: int, steps: int) -> str:
    return f"The model is slow, so warm-up was cut from {planned} steps to {steps}."


@note
def runs_cut(planned: int, runs: int) -> str:
    return f"The model is slow, so it had {runs} runs, not {planned}. --runs sets the number."
