"""Divides the time of layers that do several kinds of work. A layer's own category names only one of them."""

import numpy as np
import polars as pl

from ..._correlate import nesting
from ..._model import kernel_names
from ..._model.categories import WHOLE_BLOCK
from ..._model.recording import Recording, derived
from ..._model.schema import LayerKind, SpanKind
from ..._model.trace import named, on_device
from ..._runtimes import runtime
from .layers import all_layers, per_value

#: A layer with this much of its time in its own category is not divided.
NEARLY_ALL = 0.98


def by_category(recording: Recording, layers: pl.DataFrame) -> pl.DataFrame:
    """The layers, with a row for each category in those that mix several."""
    parts = layers.join(_shares(recording), on="layer", how="left", maintain_order="left")
    return parts.with_columns(
        category=pl.coalesce("part", "category"), duration_us=pl.col("duration_us") * pl.col("part_share").fill_null(1)
    ).drop("part", "part_share")


@derived
def _shares(recording: Recording) -> pl.DataFrame:
    """An operator's work goes by the outermost one around it whose name tells its kind, or else by its kernel."""
    spans, layers = recording["spans"], all_layers(recording).select("layer", "kind", "type", "category")
    category = runtime(recording.manifest.runtime).category
    # Such as the user's own modules, and custom operators.
    goes_by_contents = per_value(layers["type"], category) != pl.col("category")
    is_code = pl.col("kind").is_in([LayerKind.MODULE, LayerKind.OPERATOR])
    may_mix = layers.filter((is_code & goes_by_contents) | pl.col("type").str.contains(WHOLE_BLOCK))
    is_inside = pl.col("layer").is_in(may_mix["layer"].implode())
    is_operator = nesting.mask(spans, is_inside & (pl.col("kind") == SpanKind.OPERATOR))
    if not is_operator.any():
        return pl.DataFrame(schema={"layer": pl.Int32, "part": pl.String, "part_share": pl.Float64})
    names = spans["name"].filter(is_operator).unique().drop_nulls().cast(pl.String)
    categories = {name: category(name) for name in names}
    telling = [name for name, each in categories.items() if each != "other"]
    tells = is_operator & nesting.mask(spans, pl.col("name").is_in(telling) & ~named(spans, WHOLE_BLOCK))
    parent = nesting.indexes(spans["parent"])
    outermost = nesting.nearest(parent, tells & (nesting.enclosing(parent, tells) < 0))
    if recording.manifest.on_accelerator:
        timed, time_ns = nesting.mask(spans, is_inside & on_device), spans["duration_ns"].to_numpy()
        outermost = nesting.take(outermost, nesting.indexes(spans["launched_by"]))
    else:
        timed, time_ns = is_operator, nesting.self_ns(spans, is_operator)
    at = np.flatnonzero(timed)
    name = spans["name"].gather(nesting.nullable(outermost[at])).cast(pl.String)
    part = name.replace_strict(categories, default=None, return_dtype=pl.String)
    if recording.manifest.on_accelerator:
        kernels = spans["name"].gather(at).cast(pl.String)
        part = part.fill_null(per_value(kernels, lambda name: category(kernel_names.family(name) or "")))
    times = pl.DataFrame({"layer": spans["layer"].gather(at), "part": part, "ns": time_ns[at]}).join(
        may_mix.select("layer", "category"), on="layer"
    )
    times = times.with_columns(pl.col("part").fill_null("other"))
    shares = times.group_by("layer", "part", "category").agg(pl.col("ns").sum()).filter(pl.col("ns") > 0)
    shares = shares.with_columns(part_share=pl.col("ns") / pl.col("ns").sum().over("layer"))
    own_share = pl.col("part_share").filter(pl.col("part") == pl.col("category")).sum().over("layer")
    return shares.filter(own_share < NEARLY_ALL).select("layer", "part", "part_share").sort("layer", "part")
