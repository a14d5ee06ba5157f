"""Everything measured for one profile: a manifest and a few tables of raw samples."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import polars as pl

from .manifest import Manifest
from .schema import SCHEMAS, conform

Result = TypeVar("Result")


class Recording:
    """Tables are given, or fetched on first use so that listing many profiles reads little of each."""

    def __init__(
        self, manifest: Manifest, fetch: Callable[[str], pl.DataFrame] | None = None, /, **tables: pl.DataFrame
    ) -> None:
        self.manifest = manifest
        self._fetch = fetch or (lambda name: pl.DataFrame(schema=SCHEMAS[name]))
        self._tables = {name: conform(frame, SCHEMAS[name]) for name, frame in tables.items()}
        #: Whether it comes from a .lprof file.
        self.saved = False
        #: Of a script: what else its loop does, each with steps of its own.
        self.activities: list[Recording] = []
        self.derived: dict[object, Any] = {}

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self._tables:
            self._tables[name] = self._fetch(name)
        return self._tables[name]

    def replace(self, **tables: pl.DataFrame) -> "Recording":
        changed = Recording(self.manifest, self.__getitem__, **tables)
        changed.activities = self.activities
        return changed

    def only(self, *names: str) -> "Recording":
        """The named tables, with the steps and layers that they refer to."""
        return Recording(self.manifest, **{name: self[name] for name in ("steps", "layers", *names)})


def derived(compute: Callable[[Recording], Result]) -> Callable[[Recording], Result]:
    """Compute something from a recording once, however many tables need it."""

    @functools.wraps(compute)
    def cached(recording: Recording) -> Result:
        if compute not in recording.derived:
            recording.derived[compute] = compute(recording)
        return recording.derived[compute]

    return cached
