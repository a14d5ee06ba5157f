"""Decides whether an output may take the place of a file that exists. Every write asks here."""

import os
import re
from collections.abc import Collection
from enum import Enum
from pathlib import Path

from .._decode.source import Source
from .._model.errors import InputError
from .._model.schema import SCHEMAS

MANIFEST = "manifest.json"
_TABLES = [f"{name}.parquet".encode() for name in SCHEMAS]
_PAGE_START = re.compile(rb'(?is)<!doctype html>.{0,1024}<meta name="generator" content="layerprof')
_EXPORT_START = re.compile(rb'\{[^\[]{0,100}"writer":"layerprof"')
_TUNING_START = re.compile(rb'\{\s*"layerprof_tuning"')


class Output(Enum):
    PROFILE = "a profile", (".lprof",)
    PAGE = "a report", (".html", ".htm")
    EXPORT = "an export", (".json",)
    TUNING = "a tuning", (".json",)

    def __init__(self, title: str, suffixes: tuple[str, ...]) -> None:
        self.title, self.suffixes = title, suffixes


def written_as(source: Source) -> Output | None:
    """Which of layerprof's outputs a file is, by its content."""
    start = source.magic
    if start.startswith(b"PK"):
        # Its first member's name, since a profile may be damaged further on, or be a member of some other archive.
        first = start[30 : 30 + int.from_bytes(start[26:28], "little")]
        has_manifest = first == MANIFEST.encode() and any(word in start for word in (b"format_version", *_TABLES))
        return Output.PROFILE if has_manifest or first in _TABLES else None
    if _PAGE_START.match(start):
        return Output.PAGE
    if _TUNING_START.match(start):
        return Output.TUNING
    return Output.EXPORT if _EXPORT_START.match(start) else None


def check(path: Path, kind: Output, read: Collection[Path] = ()) -> None:
    """Refuses a path that cannot be written, or must not be. Ask before a long measurement too.

    `read` has the files that the output is made from.
    """
    check_folder(path.parent, path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if why := _why_kept(path, kind, read):
        raise InputError(f"Cannot write {path}: it would replace {why}. Choose another name, or move that file away.")


def check_folder(folder: Path, output: Path) -> None:
    absolute = folder.absolute()
    nearest = next((each for each in (absolute, *absolute.parents) if each.exists()), Path(absolute.anchor))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write {output}: {nearest} is not a folder that can be written to. Write elsewhere.")


def _why_kept(path: Path, kind: Output, read: Collection[Path]) -> str | None:
    if not path.exists():
        return None
    # /dev/stdout is a link, which may lead to a plain file.
    if not path.is_file() or path.absolute().parent == Path("/dev"):
        return "a device or a pipe"
    if any(each.exists() and path.samefile(each) for each in read):
        return "a file that is being read"
    if not os.access(path, os.W_OK):
        return "a file that is read-only"
    if not path.stat().st_size:
        return None
    existing = Source(path)
    if earlier := written_as(existing):
        return None if earlier is kind else f"{earlier.title} with {kind.title}"
    return "a file that layerprof did not write"
