"""What the probe left in its folder, and how each pass's trace is laid over the steps that the probe timed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from .._correlate.merge import keep_steps
from .._correlate.steps import plain_steps
from .._model.manifest import Manifest
from .._model.recording import Recording
from .._readers.source import Source

#: Passes that are timed from outside only, and so have no trace.
PLAIN_PASSES = ["latency", "native"]


@dataclass(frozen=True)
class Capture:
    folder: Path
    result: dict[str, Any]
    manifest: Manifest

    def source(self, name: str) -> Source:
        return Source(self.folder / name)

    def steps(self, *passes: str) -> list[dict[str, Any]]:
        return [step for step in self.result["steps"] if step["pass"] in passes]

    def plain(self) -> Recording:
        return Recording(self.manifest, steps=plain_steps(pl.DataFrame(self.steps(*PLAIN_PASSES))))


def aligned(recording: Recording, timed: list[dict[str, Any]]) -> Recording:
    """The trace's steps become the timed ones, in order, and move onto the probe's clock.

    Only the spans of counted steps are kept. A trace that stopped early has fewer steps.
    """
    traced = recording["steps"]
    probe = pl.DataFrame(timed[: traced.filter("complete").height]).rename({"start_ns": "began", "duration_ns": "took"})
    steps = pl.concat([traced.drop(probe.columns, strict=False), probe], how="horizontal_extend").with_columns(
        pl.col("pass").fill_null(timed[-1]["pass"]), pl.col("warmup").fill_null(True)
    )
    shift = steps.select((pl.col("began") - pl.col("start_ns")).fill_null(0)).to_series()

    def moved(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(pl.col("start_ns") + shift.gather(frame["step"]))

    steps = moved(steps).with_columns(duration_ns=pl.coalesce("took", "duration_ns"))
    recording = recording.replace(steps=steps, spans=moved(recording["spans"]), timings=moved(recording["timings"]))
    return keep_steps(recording, ~pl.col("warmup"))
