"""The events and subjects of a graph runtime, where each execution of a node is an operator and, mostly, a layer."""

from typing import Any

import polars as pl

from ..._model.schema import LayerKind, SpanKind, SpanKinds, conform, numbered
from ..._model.trace import SUBJECTS, only_declared

#: `node` is the `runtime_name` or the `name` of the node that launched it.
KERNELS: dict[str, Any] = {
    **dict.fromkeys(("name", "node", "lane", "device", "stream"), pl.String),
    **dict.fromkeys(("start_ns", "duration_ns"), pl.Int64),
}
_DEFAULTS = {
    "is_layer": True,
    "holds": False,
    "kind": LayerKind.NODE,
    "phase": "forward",
    "call": None,
    "runtime_name": None,
}


def events_and_subjects(nodes: pl.DataFrame, kernels: pl.DataFrame | None = None) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`nodes` has `name`, `type`, `lane`, `start_ns` and `duration_ns`. Each is the subject of its row number.

    It may have a `call`, `holds`, and any other column of a subject.
    """
    absent = (pl.lit(value).alias(name) for name, value in _DEFAULTS.items() if name not in nodes)
    nodes = numbered(nodes.with_columns(absent), "subject")
    events = nodes.select(
        "lane",
        "start_ns",
        "duration_ns",
        "holds",
        "call",
        "subject",
        kind=pl.lit(SpanKind.OPERATOR, SpanKinds),
        name="type",
        order="subject",
        correlation="subject",
    )
    if kernels is not None and kernels.height:
        events = pl.concat([events, _tied(conform(kernels, KERNELS), nodes)], how="diagonal_relaxed")
    return events, only_declared(nodes, SUBJECTS)


def _tied(kernels: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """A kernel names its node but not the execution: that is the last one to have begun before the kernel did."""
    began = nodes.select("start_ns", node=pl.coalesce("runtime_name", "name"), correlation="subject").sort("start_ns")
    tied = kernels.sort("start_ns").join_asof(began, on="start_ns", by="node", check_sortedness=False)
    word = pl.col("name").str.to_lowercase().str.extract(r"^(?:\[?cuda )?(memcpy|memset)")
    kind = word.replace_strict({"memcpy": "copy", "memset": "memset"}, default="kernel").cast(SpanKinds)
    return tied.drop("node").with_columns(kind=kind)
