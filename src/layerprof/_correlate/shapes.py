"""Gives layers the shapes of their calls."""

import polars as pl

from .._model.recording import Recording
from .._model.schema import LayerKind, numbered
from .._model.signatures import Signatures


def with_shapes(runs: pl.DataFrame, spans: pl.DataFrame, signatures: Signatures) -> pl.DataFrame:
    """An operator's run takes its shapes from its call. Those that the source states are kept."""
    if not signatures.distinct:
        return runs
    facts = signatures.layer_facts()
    runs = runs.with_columns(spans["call"].gather(runs["span"]))
    of_run = [column.gather(runs["call"]) for column in facts]
    # A layer's backward work is several operators, so no one's shapes are the layer's.
    known = [pl.when(pl.col("kind") != LayerKind.GRADIENT).then(pl.lit(each)).alias(each.name) for each in of_run]
    return runs.with_columns(
        pl.coalesce(each.name, new) if each.name in runs else new for each, new in zip(of_run, known, strict=True)
    )


def with_module_inputs(recording: Recording, signatures: Signatures) -> Recording:
    """A trace has no shapes for a module, so it shows those that its first operator with any was given."""
    layers = recording["layers"]
    if not signatures.distinct or not (layers["kind"] == LayerKind.MODULE).any():
        return recording
    facts = numbered(signatures.layer_facts(), "call").filter(pl.col("input_shapes").list.len() > 0)
    calls = recording["spans"].select("span", "step", "layer", "call").join(facts.select("call"), on="call")
    firsts = calls.group_by("step", "layer").agg(pl.col("call").sort_by("span").first())
    usual = firsts.group_by("layer").agg(pl.col("call").mode().min()).join(facts, on="call")
    usual = usual.join(layers.filter(kind=LayerKind.MODULE), on="layer", how="semi")
    return recording.replace(layers=layers.update(usual.select("layer", "input_shapes", "dtype"), on="layer"))
