"""The names that a Hugging Face model's configuration gives to its classes."""

from __future__ import annotations

import importlib
import json
from pathlib import Path

from . import hub

CONFIGURATION = "config.json"


def names_of(model: str | None) -> list[str]:
    """In the order of the scores. It is empty where they are not known, and nothing is downloaded to learn them."""
    try:
        by_number = json.loads(_file_of(model).read_bytes())["id2label"] if model else {}
        return [str(by_number[key]) for key in sorted(by_number, key=int)]
    except (OSError, ImportError, ValueError, KeyError, TypeError):
        return []


def _file_of(model: str) -> Path:
    path = Path(model.removeprefix(hub.PREFIX))
    if path.exists():
        return (path if path.is_dir() else path.parent) / CONFIGURATION
    if not model.startswith(hub.PREFIX):
        raise FileNotFoundError(model)
    address, library = hub.parse(model), importlib.import_module("huggingface_hub")
    return Path(library.try_to_load_from_cache(address.repository, CONFIGURATION, revision=address.revision))
