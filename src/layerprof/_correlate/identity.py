"""Decides which executions are the same layer, and puts the layers in order."""

import polars as pl

from .._model.schema import LAYER_KEY, SCHEMAS, LayerKind, is_recomputed, numbered


def with_occurrence(runs: pl.DataFrame, *within: str) -> pl.DataFrame:
    """Count the executions of each name in a step, so that a reused module or a loop gives one layer for each."""
    count = pl.int_range(pl.len(), dtype=pl.Int32).over("step", *within, *LAYER_KEY[:-1])
    return runs.with_columns(occurrence=count)


def identify(runs: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The layers, and each run's layer. Runs come step by step, in the order of execution.

    The step with the most layers gives the order. A layer that it lacks follows the one that it followed where it ran.
    """
    runs = numbered(runs, "row")
    runs = runs.with_columns(key=pl.col("row").min().over(LAYER_KEY))
    firsts = runs.select("step", "key", "row").unique(["step", "key"], keep="first", maintain_order=True)
    fullest = firsts.group_by("step").len().sort(-pl.col("len").cast(pl.Int64), "step").head(1)
    places = firsts.join(fullest, on="step").select("key", place="row")
    order = (
        firsts.join(places, on="key", how="left", maintain_order="left")
        .with_columns(absent=pl.col("place").is_null(), place=pl.col("place").forward_fill().over("step"))
        .unique("key", keep="first", maintain_order=True)
        .sort("place", "absent", "row")
    )
    layer = runs["key"].replace_strict(order["key"], pl.int_range(order.height, eager=True), return_dtype=pl.Int32)
    facts = [name for name in SCHEMAS["layers"] if name in runs.columns and name != "layer"]
    runs = runs.with_columns(layer=layer)
    if "call" in runs and runs["call"].count():
        # Where shapes vary between steps, the commonest stand for the layer.
        runs = runs.sort(pl.len().over("layer", "call"), descending=True, maintain_order=True)
    layers = runs.group_by("layer").agg(pl.col(facts).drop_nulls().first()).sort("layer")
    return _with_gradients_lines(layers), layer.alias("layer")


def _with_gradients_lines(layers: pl.DataFrame) -> pl.DataFrame:
    """Of the lines that call a layer, one that trains it has more of its time than one that only evaluates it.

    But the gradient of a layer that is computed again comes from that second call, whose line is `backward()`.
    """
    if "location" not in layers or not layers["location"].count():
        return layers
    line = pl.col("location")
    trained, forward = line.filter(kind=LayerKind.GRADIENT).first(), line.filter(phase="forward").first()
    chosen = pl.when(is_recomputed().any()).then(forward).otherwise(trained).over("name", "type", "occurrence")
    return layers.with_columns(location=pl.coalesce(chosen, line))
