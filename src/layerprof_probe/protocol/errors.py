"""How the probe says no, and how it reads a framework's errors."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence

WEIGHTS_ONLY = (
    "holds weights (a state dict) but not the model that uses them. Name the model's class, or a function that builds "
    "it, as FILE.py:NAME. Load the weights there, or give their file with --weights."
)

_NO_MEMORY = re.compile(
    r"MemoryError|\bOOM\b|(?i:out.of.memory|bad_alloc|bad allocation|(can't|cannot|failed to|unable to) allocate)"
)
#: A traceback's frames with their code, folders, and the names of files, any of which a user may have called `oom`.
_NOT_THE_MESSAGE = re.compile(
    r'^  File ".*(\n    .*)*'
    r"""|[/\\][^\n'":]{0,400}[/\\][^\s'":]*|[^\s'":]{0,255}[/\\][^\s'":]*"""
    r"|[\w-]{1,255}\.[a-z]+\b",
    re.MULTILINE,
)


class Refusal(Exception):
    """The request cannot be met. The message names the cause and the remedy."""


def suggestion(name: str, names: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, names, n=1)
    return f" Did you mean {close[0]}?" if close else ""


def first_line(error: BaseException) -> str:
    """A framework's message, short enough to quote inside one of ours."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().splitlines()
    return lines[0][:400].rstrip(". ") if lines else type(error).__name__


def out_of_memory(error: object) -> bool:
    """Whether an error, or the text of one, is any framework's way of saying so."""
    return _NO_MEMORY.search(_NOT_THE_MESSAGE.sub(" ", f"{type(error).__name__}\n{error}")) is not None


def asked_bytes(error: BaseException) -> int | None:
    """The size of an allocation that failed, as its error gives it."""
    found = re.search(r"(?i)allocate:? (\d[\d.]*) ?(bytes|[KMGTP]i?B|B)\b", str(error))
    return round(float(found[1]) * 1024 ** ("KMGTP".find(found[2][0].upper()) + 1)) if found else None
