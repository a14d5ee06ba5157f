"""Profiles with times that a test chooses."""

import numpy as np
import polars as pl
import pytest

import layerprof
from layerprof._api.sources import Sources
from layerprof._correlate.steps import plain_steps
from layerprof._model.manifest import Manifest
from layerprof._model.recording import Recording


def measured(times_us, peak=None, names=None, unseen_us=0, **facts):
    """`times_us` has a row for each process and a column for each layer. A step is the sum of its layers.

    A plain step takes `unseen_us` more.
    """
    nanoseconds = (np.atleast_2d(times_us) * 1000).round().astype(np.int64)
    processes, count = nanoseconds.shape
    steps = pl.DataFrame({"process": range(processes), "duration_ns": nanoseconds.sum(axis=1), "peak_bytes": peak})
    steps = pl.concat(steps.with_columns(pl.lit(name).alias("pass")) for name in ("layers", "latency"))
    steps = steps.with_columns(pl.col("duration_ns") + 1000 * unseen_us * (pl.col("pass") == "latency"))
    step, layer = np.indices(nanoseconds.shape).reshape(2, -1)
    names = names or [f"layer{number}" for number in range(count)]
    layers = pl.DataFrame(
        {"layer": range(count), "name": names, "type": "Mystery", "kind": "node", "phase": "forward", "occurrence": 0}
    )
    manifest = Manifest(
        **{"origin": "run", "model": "made up", "device": "cpu", "threads": 1, "separator": "."} | facts
    )
    timings = pl.DataFrame({"step": step, "layer": layer, "host_ns": nanoseconds.ravel()})
    return layerprof.Profile(Sources.of(Recording(manifest, steps=plain_steps(steps), layers=layers, timings=timings)))


def adds_up(rows, a, b):
    for letter, side in (("a", a), ("b", b)):
        # A node that was too quick to time has no time, and then neither has its row.
        untimed = rows.filter(pl.col(f"{letter}_us").is_null())[f"{letter}_layers"]
        assert all(
            side.table().filter(pl.col("name").is_in(row.implode()))["duration_us"].has_nulls() for row in untimed
        )
        timed = side.table().filter(~pl.col("name").is_in(untimed.explode().drop_nulls().implode()))
        assert timed["duration_us"].sum() > 0
        assert rows[f"{letter}_us"].sum() == pytest.approx(timed["duration_us"].sum())
        assert sorted(rows[f"{letter}_layers"].explode().drop_nulls()) == sorted(side.table()["name"])
