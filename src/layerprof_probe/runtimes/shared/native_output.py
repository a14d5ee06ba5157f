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
    with file.open("ab") as target, redirected_to(descriptor, target.fileno()):
        yield


@contextmanager
def redirected_to(descriptor: int, target: int) -> Iterator[None]:
    (sys.stdout if descriptor == STDOUT else sys.stderr).flush()
    saved = os.dup(descriptor)
    try:
        os.dup2(target, descriptor)
        yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)
