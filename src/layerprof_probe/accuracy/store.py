"""Tapped tensors, kept on disk so that only one is in memory at a time."""

from __future__ import annotations

import hashlib
import shutil
from pathlib import Path
from typing import Any

from ..loading.packages import require

SPARE_BYTES = 2**29


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.is_full = False

    def within(self, name: str) -> Store:
        (self._folder / name).mkdir(exist_ok=True)
        return Store(self._folder / name)

    def put(self, place: str, example: int, array: Any) -> None:
        self.is_full |= shutil.disk_usage(self._folder).free < array.nbytes + SPARE_BYTES
        if not self.is_full:
            require("numpy").save(self._file(place, example), array)

    def get(self, place: str, example: int) -> Any | None:
        file = self._file(place, example)
        return require("numpy").load(file) if file.exists() else None

    def _file(self, place: str, example: int) -> Path:
        name = hashlib.sha256(place.encode(errors="surrogateescape")).hexdigest()[:32]
        return self._folder / f"tensor-{name}-{example}.npy"
