"""Tells a file's format from its content, and reads it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .._model.manifest import Manifest
from .._model.recording import Recording
from . import xsp
from .source import Source


class Format(NamedTuple):
    name: str
    #: Whether the file is of this format. If it is, and is broken, `read` says how.
    recognises: Callable[[Source], bool]
    read: Callable[[Source, Manifest], Recording]


FORMATS = [Format("xsp-table", xsp.recognises, xsp.read)]


def read(source: Source) -> Recording:
    for each in FORMATS:
        if each.recognises(source):
            return each.read(source, Manifest(origin=each.name, model=source.path.name))
    raise source.broken(_why_not(source.head))


def _why_not(head: bytes) -> str:
    if not head.strip():
        return "is empty. Check that whatever wrote it had finished."
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the file itself. Fetch it with: git lfs pull"
    return "is not a profile, trace or table that layerprof reads. To profile a model, use layerprof run."


def is_companion(file: Path) -> bool:
    return False


def as_one(recordings: list[Recording]) -> Recording | None:
    return None
