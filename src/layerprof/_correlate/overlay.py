"""Lays what several recorders had of a script over the turns of its loop."""

from collections.abc import Sequence

import polars as pl

from layerprof_probe.protocol.messages import Pass

from .._model.columns import known_sum
from .._model.recording import Recording
from .._model.schema import SCHEMAS, conform, numbered
from .merge import keep_steps, merge


def overlay(turns: Recording, parts: Sequence[Recording]) -> Recording:
    """`turns` has the steps and the ranges. A part's step counts only within a counted turn of its pass."""
    if not parts:
        return turns
    whole = merge(parts)
    own, theirs = conform(turns["steps"], SCHEMAS["steps"]), whole["steps"]
    place = own["start_ns"].search_sorted(theirs["start_ns"].fill_null(0), side="right").cast(pl.Int32) - 1
    around = own[place.clip(0)]
    is_counted = ~theirs["warmup"] & theirs["complete"]
    is_within = is_counted & (place >= 0) & (around["pass"] == theirs["pass"]) & ~around["warmup"]
    # A recorder may take its memory from a run of its own.
    is_apart = is_counted & ~is_within & (theirs["pass"] == Pass.MEMORY)
    turn = pl.select(
        pl.when(is_within).then(place).when(is_apart).then(own.height + is_apart.cum_sum().cast(pl.Int32) - 1)
    ).to_series()
    whole = keep_steps(whole, pl.lit(turn.is_not_null()))

    def moved(table: str) -> pl.DataFrame:
        return whole[table].with_columns(step=turn.gather(whole[table]["step"])).drop_nulls("step")

    peaks = moved("steps").group_by("step").agg(pl.col("peak_bytes").max())
    # A turn whose layers are not counted must not count as one in which no layer ran.
    lossy = place.filter(~theirs["complete"] & ~theirs["warmup"] & (around["pass"] == theirs["pass"]))
    own = own.with_columns(pl.col("complete") & ~pl.col("step").is_in(lossy.implode()))
    steps = numbered(pl.concat([own, theirs.filter(is_apart)]), "step").update(peaks, on="step")
    return whole.replace(
        steps=steps,
        ranges=turns["ranges"],
        spans=moved("spans"),
        memory=moved("memory"),
        timings=_summed(moved("timings"), "layer"),
        gaps=_summed(moved("gaps"), "module"),
    )


def _summed(samples: pl.DataFrame, subject: str) -> pl.DataFrame:
    """A model may run several times in a turn."""
    totals = (
        pl.col(name).min() if name == "start_ns" else known_sum(pl.col(name)).alias(name)
        for name in samples.columns
        if name not in ("step", subject)
    )
    return samples.group_by("step", subject).agg(totals).sort("step", subject)
