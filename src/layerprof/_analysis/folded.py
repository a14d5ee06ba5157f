"""The `folded` table: repeated blocks, such as `layers.0` to `layers.31`, as one row for each of their layers."""

import re
from collections.abc import Sequence

import polars as pl

from .._model.columns import COLUMNS
from .._model.recording import Recording
from .._model.table import Table
from .layers import single_layers

FOLDED_COLUMNS = [
    "index",
    "name",
    "type",
    "phase",
    "blocks",
    "duration_us",
    "share_pct",
    "mean_us",
    "least_us",
    "most_us",
    "odd_block",
    "output_shapes",
    "allocated_bytes",
    "flops",
]
ODD_RATIO, ODD_US = 1.5, 20


def folded(recording: Recording) -> Table:
    """Layers fold if their names differ only in numbers, and they have the same type and shapes."""
    time = pl.col("duration_us")
    is_odd = (pl.len() > 2) & (time.max() > ODD_RATIO * time.median()) & (time.max() - time.median() > ODD_US)
    frame = (
        single_layers(recording)
        .group_by(
            "phase",
            "kind",
            "type",
            "occurrence",
            "input_shapes",
            "output_shapes",
            pattern=pl.col("name").str.replace_all(r"\d+", "0"),
            maintain_order=True,
        )
        .agg(
            *(COLUMNS[name].combined() for name in ("duration_us", "share_pct", "allocated_bytes", "flops")),
            pl.col("index").first(),
            names="name",
            blocks=pl.len(),
            mean_us=time.mean(),
            least_us=time.min(),
            most_us=time.max(),
            odd_block=pl.when(is_odd).then(pl.col("name").sort_by("duration_us").last()),
        )
    )
    frame = frame.with_columns(name=pl.Series(list(map(_range_name, frame["names"].to_list())), dtype=pl.String))
    return Table.of(
        "folded",
        frame,
        FOLDED_COLUMNS,
        ["name", "duration_us", "blocks", "least_us", "most_us", "share_pct", "odd_block", "type"],
    )


def _range_name(names: Sequence[str | None]) -> str | None:
    """`h.0.mlp` to `h.5.mlp` give `h.{0-5}.mlp`."""
    if len(names) == 1 or None in names:
        return names[0]
    parts = zip(*(re.split(r"(\d+)", name or "") for name in names), strict=True)
    ordered = (sorted(set(part), key=lambda digits: (len(digits), digits)) for part in parts)
    return "".join(part[0] if len(part) == 1 else f"{{{part[0]}-{part[-1]}}}" for part in ordered)
