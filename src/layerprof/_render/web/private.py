"""What a page must not show, since pages are posted in public: absolute paths, and the names of machines."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..._model.manifest import Manifest
from ..._model.paths import absolute_folders

#: Text to take out, with what to put in its place, in the order to do that.
Replacements = Mapping[str, str]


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


def hidden(text: str, replacements: Replacements) -> str:
    for private, public in replacements.items():
        text = text.replace(private, public)
    return text
