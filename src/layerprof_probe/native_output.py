"""Redirects what a framework's C++ code prints, which Python's own redirection cannot reach."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STDOUT, STDERR = 1, 2


@contextmanager
def redirected(descriptor: int, file: Path) -> Iterator[None]:
    (sys.stdout if descriptor == STDOUT else sys.stderr).flush()
    saved = os.dup(descriptor)
    try:
        with file.open("ab") as target:
            os.dup2(target.fileno(), descriptor)
        yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)
