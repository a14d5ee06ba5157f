"""The common path of graph runtimes, where each execution of a node is an operator and, mostly, a layer."""

import polars as pl

from .._model.manifest import Manifest
from .._model.recording import Recording
from .._model.schema import Kind, conform, numbered
from .._model.signatures import Signatures
from . import nesting, steps
from .assemble import TimerCost, assemble

KERNEL_SCHEMA = {"name": pl.String, "node": pl.String, "lane": pl.String, "start_ns": pl.Int64, "duration_ns": pl.Int64}


def from_nodes(
    manifest: Manifest,
    nodes: pl.DataFrame,
    marks: pl.DataFrame | None = None,
    kernels: pl.DataFrame | None = None,
    signatures: Signatures | None = None,
    timer: TimerCost | None = None,
) -> tuple[Recording, pl.DataFrame]:
    """The recording, and `nodes` again with the `step` and `layer` of each.

    `nodes` has `name`, `type`, `lane`, `start_ns` and `duration_ns`. It may have any other column of `layers`, a
    signature's `call`, `is_layer`, and `holds` where others can run inside it. A kernel's `node` is that node's
    `runtime_name` or `name`.
    """
    defaults = {
        "is_layer": True,
        "holds": False,
        "kind": "node",
        "phase": "forward",
        "call": None,
        "runtime_name": None,
    }
    nodes = numbered(
        nodes.with_columns(pl.lit(value).alias(name) for name, value in defaults.items() if name not in nodes), "order"
    )
    spans = nodes.select(
        "lane", "start_ns", "duration_ns", "order", "holds", pl.col("call").cast(pl.Int32),
        kind=pl.lit("operator", Kind), name="type", correlation="order",
    )  # fmt: skip
    if kernels is not None and kernels.height:
        spans = pl.concat([spans, _tied(conform(kernels, KERNEL_SCHEMA), nodes)], how="diagonal_relaxed")
    spans = nesting.link(spans, holds_others=pl.col("holds").fill_null(False))
    step_table, spans = steps.divide(spans, pl.DataFrame() if marks is None else marks)
    nodes = nodes.with_columns(spans.drop_nulls("order").sort("order")["span"])
    if signatures is not None:
        facts = signatures.layer_facts()
        nodes = nodes.with_columns(column.gather(nodes["call"]) for column in facts if column.name not in nodes)
    recording = assemble(manifest, step_table, spans, nodes.filter("is_layer"), timer=timer)
    placed = nodes.with_columns(recording["spans"].select("step", "layer")[nodes["span"]].get_columns())
    return recording if signatures is None else recording.replace(calls=signatures.frame()), placed


def device_kind(name: pl.Expr) -> pl.Expr:
    """What a piece of device work is, for formats that say so only in its name."""
    word = name.str.to_lowercase().str.extract(r"^(?:\[?cuda )?(memcpy|memset)")
    return word.replace_strict({"memcpy": "copy", "memset": "memset"}, default="kernel").cast(Kind)


def _tied(kernels: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """A kernel names its node but not the execution: that is the last one to have begun before the kernel did."""
    began = nodes.select("start_ns", node=pl.coalesce("runtime_name", "name"), correlation="order").sort("start_ns")
    tied = kernels.sort("start_ns").join_asof(began, on="start_ns", by="node", check_sortedness=False)
    return tied.drop("node").with_columns(kind=device_kind(pl.col("name")))
