"""How the probe says no, and how it reads a framework's errors."""

from __future__ import annotations

import re

WEIGHTS_ONLY = (
    "holds weights (a state dict) but not the model that uses them. Name the model's class, or a function that builds "
    "it, as FILE.py:NAME. Load the weights there, or give their file with --weights."
)


class Refusal(Exception):
    """The request cannot be met. The message names the cause and the remedy."""


def first_line(error: BaseException) -> str:
    """A framework's message, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:400].rstrip(". ") if lines else type(error).__name__


def out_of_memory(error: object) -> bool:
    """Whether an error, or the text of one, is any framework's way of saying so."""
    words = r"MemoryError|out.of.memory|\bOOM\b|bad_alloc|bad allocation|(can't|cannot|failed to|unable to) allocate"
    return re.search(words, f"{type(error).__name__} {error}", re.IGNORECASE) is not None
