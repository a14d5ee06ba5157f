"""XSP's two tables, with its headers, shape notation, rounding and order."""

import polars as pl

from ..._model.columns import XSP_LAYERS, XSP_TYPES, known_sum
from ..._model.recording import Recording
from ..._model.table import Table
from ..._runtimes import runtime
from .layers import OCCURRENCES, all_layers, share, single_layers

_ALLOCATED = pl.coalesce("buffer_bytes", "output_bytes")


def xsp_layers(recording: Recording) -> Table:
    def side(name: str, what: str) -> pl.Expr:
        # A run on a CPU has no device, so where the host's figure is known the device's is 0.
        none = name == "device" and recording.manifest.is_live and not recording.manifest.on_accelerator
        return pl.col(f"host_{what}_bytes") * 0 if none else pl.col(f"{name}_{what}_bytes")

    values = [
        pl.col("index"),
        pl.col("name"),
        pl.col("type"),
        _first_input() if runtime(recording.manifest.runtime).xsp_shows_input else _outputs(),
        _rounded(pl.col("duration_us"), 3),
        _ALLOCATED,
        pl.coalesce("allocator_peak_bytes", "peak_bytes"),
        pl.coalesce("allocator_in_use_bytes", "in_use_bytes"),
        pl.col("allocator"),
        *(side(name, what) for what in ("temp", "persistent") for name in ("host", "device")),
    ]
    frame = single_layers(recording).select(**dict(zip(XSP_LAYERS, values, strict=True)))
    return Table.of("xsp-layers", frame, XSP_LAYERS, ["layer_name", "layer_duration (us)", *XSP_LAYERS])


def xsp_types(recording: Recording) -> Table:
    totals = (
        all_layers(recording)
        .group_by("type")
        .agg(count=OCCURRENCES, duration_us=known_sum(pl.col("duration_us")), size=known_sum(_ALLOCATED))
    )
    values = [
        pl.col("type"),
        pl.col("count"),
        _rounded(share("count"), 2),
        _rounded(pl.col("duration_us"), 2),
        _rounded(share("duration_us"), 2),
        pl.col("size"),
        _rounded(share("size"), 2),
    ]
    frame = totals.sort(pl.col("type").str.to_lowercase(), "type").select(**dict(zip(XSP_TYPES, values, strict=True)))
    return Table.of("xsp-types", frame, XSP_TYPES, ["type", "occurrences", "duration (us)", XSP_TYPES[4], *XSP_TYPES])


def _rounded(values: pl.Expr, decimals: int) -> pl.Expr:
    """Halves go away from zero. The first rounding removes the binary error that would hide an exact half."""
    whole = (values * 10**decimals).round(5).round(0, mode="half_away_from_zero")
    return (whole / 10**decimals).round(decimals)


def _outputs() -> pl.Expr:
    one = pl.format("[{}]", pl.element().cast(pl.List(pl.String)).list.join(" "))
    return pl.format("[{}]", pl.col("output_shapes").list.eval(one).list.join(" "))


def _first_input() -> pl.Expr:
    return pl.format("[{}]", pl.col("input_shapes").list.first().cast(pl.List(pl.String)).list.join(","))
