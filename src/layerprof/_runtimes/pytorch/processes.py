"""Tells apart the ranks that were merged into one trace."""

import polars as pl

from ..._model.trace import on_device


def with_processes(events: pl.DataFrame, ranks: list[str]) -> pl.DataFrame:
    """`ranks` are the host's processes that are ranks. Each event gets its place among them as its `process`."""
    pid = pl.col("lane").cast(pl.String).str.extract(r"^(.*?)/")
    own = pid.replace_strict(ranks, range(len(ranks)), default=0, return_dtype=pl.Int64)
    events = events.with_row_index("row").with_columns(process=pl.when(~on_device).then(own))
    launches = events.filter(~on_device).select("correlation", "process").drop_nulls().unique()
    work = events.filter(on_device).select("row", "correlation", pl.col("device").cast(pl.String))
    matches = work.join(launches, on="correlation")
    # Each rank counts its correlation ids from the same start, so one that several have says nothing.
    sure = matches.filter(pl.len().over("row") == 1)
    owners = dict(sure.group_by("device").agg(pl.col("process").mode().min()).rows())
    devices = sorted(work["device"].unique(), key=lambda name: (len(name), name))
    for place, device in enumerate(devices):
        owners.setdefault(device, place * len(ranks) // len(devices))
    found = work.join(sure.select("row", "process"), on="row", how="left")
    found = found.select(
        "row", process=pl.coalesce("process", pl.col("device").replace_strict(owners, return_dtype=pl.Int64))
    )
    return events.update(found, on="row").drop("row")
