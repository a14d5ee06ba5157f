"""Traces that were cut by time, with no step marks, and so hold different numbers of calls."""

from collections.abc import Sequence

import polars as pl

from ..._model.recording import Recording

_KEY = ["phase", "kind", "name", "type"]
_PER_CALL = ["duration_us", "raw_us", "flops", "allocated_bytes"]


def calls_differ(sides: Sequence[Recording], layers: Sequence[pl.DataFrame]) -> bool:
    """Whether most of the time is in layers that are called again and again, and not as often on both sides."""
    if any(side.manifest.marks_steps for side in sides):
        return False
    a, b = (frame.group_by(_KEY).agg(pl.len(), pl.col("duration_us").sum()) for frame in layers)
    both = a.join(b, on=_KEY, nulls_equal=True)
    return 2 * both.filter(pl.col("len") != pl.col("len_right"))["duration_us"].sum() > a["duration_us"].sum()


def per_call(layers: pl.DataFrame) -> pl.DataFrame:
    """One row for all the calls of a layer on one set of shapes."""
    shapes = pl.col("input_shapes").list.eval(pl.element().cast(pl.List(pl.String)).list.join("×")).list.join(", ")
    rows = layers.with_columns(shapes=shapes).group_by(*_KEY, "shapes", maintain_order=True)
    means = rows.agg(pl.exclude(_PER_CALL).first(), pl.col(_PER_CALL).mean(), calls=pl.len().cast(pl.Int64))
    name = pl.concat_str(
        "name", pl.format("({})", pl.col("shapes").replace("", None)), separator=" ", ignore_nulls=True
    )
    return means.with_columns(pl.col("allocated_bytes").round().cast(pl.Int64), name=name, occurrence=0)
