"""What a page must not show, since pages are posted in public: absolute paths, and the names of machines."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from ..._model.labels import labels
from ..._model.manifest import Manifest
from ..._model.paths import absolute_folders
from ..._model.recording import Recording
from ..._model.table import Table

#: Text to take out, with what to put in its place, in the order to do that.
Replacements = Mapping[str, str]
#: In a range's name. That may also be a graph node's, which looks like a path, so the usual roots tell them apart.
_FOLDER = (
    r"(?:\B/(?:home|Users|root|mnt|media|data|opt|srv|var|tmp|usr|scratch|work|workspace|nfs|lustre|gpfs|fsx|content)"
    r"|\b[A-Z]:)(?:[/\\][^\s/\\'\"]+)+[/\\]"
)


def of_values(values: Iterable[Any]) -> dict[str, str]:
    """A folder at the root, such as /data/, cannot be told from the start of a graph node's name."""
    folders = {
        each for each in absolute_folders([*values, Path.home() / "file"]) if each.count("/") != 2 or each == "/root/"
    }
    return {folder: "…/" for folder in sorted(folders, key=len, reverse=True) if len(folder) > 1}


def of_manifests(manifests: Iterable[Manifest]) -> dict[str, str]:
    listed = list(manifests)
    values = [value for each in listed for value in (each.model, *each.settings.values())]
    return of_values(values) | {f"{each.host} (": "a machine (" for each in listed if each.host}


def of_recordings(recordings: Sequence[Recording]) -> dict[str, str]:
    named = (label for each in recordings for label in labels(each, _FOLDER))
    folders = sorted({folder for label in named for folder in re.findall(_FOLDER, label)}, key=len, reverse=True)
    return dict.fromkeys(folders, "…/") | of_manifests(each.manifest for each in recordings)


def with_numbered_machines(table: Table, hosts: Iterable[str | None]) -> Table:
    """A machine needs a name only to be told from the others."""
    known = sorted({host for host in hosts if host})
    numbers = {host: f"machine {number}" for number, host in enumerate(known, 1)} if len(known) > 1 else {}
    host = pl.col("host").replace_strict(numbers, default=None, return_dtype=pl.String)
    return replace(table, frame=table.frame.with_columns(host))


def hidden(text: str, replacements: Replacements) -> str:
    for private, public in replacements.items():
        text = text.replace(private, public)
    return text
