"""Redirects what a framework's C++ code prints, which Python's own redirection cannot reach."""

from __future__ import annotations

import os
import sys
import tempfile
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


@contextmanager
def without_line(descriptor: int, start: bytes) -> Iterator[None]:
    """All else that is printed meanwhile comes out afterwards."""
    with tempfile.TemporaryFile() as held:
        try:
            with redirected_to(descriptor, held.fileno()):
                yield
        finally:
            held.seek(0)
            with open(descriptor, "wb", closefd=False) as stream:
                stream.writelines(line for line in held if not line.startswith(start))
