"""The tables that a profile stores. docs/format.md says what each column holds."""

from enum import StrEnum
from typing import Any

import polars as pl

Shapes = pl.List(pl.List(pl.Int64))
Names = pl.List(pl.String)


class SpanKind(StrEnum):
    """Outermost first: of two spans with the same start and length, the earlier kind is the parent."""

    #: A range that the user or the framework marked.
    ANNOTATION = "annotation"
    MODULE = "module"
    OPERATOR = "operator"
    LAUNCH = "launch"
    KERNEL = "kernel"
    COPY = "copy"
    MEMSET = "memset"


class LayerKind(StrEnum):
    MODULE = "module"
    OPERATOR = "operator"
    #: Backward work, under the name of the forward layer that caused it.
    GRADIENT = "gradient"
    #: A call that compiled code makes.
    COMPILED = "compiled"
    NODE = "node"
    #: Device work that was launched straight from a range of the user's.
    RANGE = "range"
    KERNEL = "kernel"
    #: Device work that no layer can claim.
    UNATTRIBUTED = "unattributed"
    #: All the layers of a type.
    TOTAL = "total"


class LoopKind(StrEnum):
    STEPS = "steps"
    #: Calls of models between the steps, and those in an inner loop of every step.
    CALLS = "calls"
    INNER_CALLS = "inner calls"
    RARE = "rare"


DEVICE_KINDS = (SpanKind.KERNEL, SpanKind.COPY, SpanKind.MEMSET)
SpanKinds = pl.Enum(SpanKind)

#: What makes a layer the same layer in another step, pass or process.
LAYER_KEY = ["phase", "kind", "name", "type", "occurrence"]

SCHEMAS: dict[str, dict[str, Any]] = {
    "steps": {
        "step": pl.Int32,
        "pass": pl.String,
        "process": pl.Int32,
        "rank": pl.Int32,
        "warmup": pl.Boolean,
        "complete": pl.Boolean,
        # Null for a step that counts, unless it is warm-up or not complete.
        "excluded_because": pl.String,
        # Where steps repeat and a pass did not take them in a row: the step's position in the period.
        "period_position": pl.Int32,
        "start_ns": pl.Int64,
        "duration_ns": pl.Int64,
        "first_token_ns": pl.Int64,
        "peak_bytes": pl.Int64,
        "phase": pl.String,
        "requests": pl.Int64,
        "query_tokens": pl.Int64,
        "key_tokens": pl.Int64,
        "query_key_pairs": pl.Int64,
    },
    "bursts": {"process": pl.Int32, "turn": pl.Int32, "example": pl.Int32, "duration_ns": pl.Int64, "steps": pl.Int32},
    "layers": {
        "layer": pl.Int32,
        "name": pl.String,
        "type": pl.String,
        "kind": pl.String,
        "phase": pl.String,
        "occurrence": pl.Int32,
        "parent": pl.String,
        "number": pl.Int64,
        "count": pl.Int64,
        "sources": Names,
        "modules": Names,
        "inserted": pl.Boolean,
        "runtime_name": pl.String,
        "device": pl.String,
        "dtype": pl.String,
        "input_shapes": Shapes,
        "output_shapes": Shapes,
        "output_bytes": pl.Int64,
        "parameter_bytes": pl.Int64,
        "signature": pl.Int32,
        "location": pl.String,
    },
    "timings": {
        "step": pl.Int32,
        "layer": pl.Int32,
        "start_ns": pl.Int64,
        "host_ns": pl.Int64,
        "timer_ns": pl.Int64,
        "device_ns": pl.Int64,
        "busy_ns": pl.Int64,
        "kernels": pl.Int32,
        "calls": pl.Int32,
    },
    "gaps": {"step": pl.Int32, "module": pl.String, "calls": pl.Int32, "host_ns": pl.Int64, "timer_ns": pl.Int64},
    "ranges": {
        "step": pl.Int32,
        "name": pl.String,
        "kind": pl.String,
        "calls": pl.Int32,
        "duration_ns": pl.Int64,
        "self_ns": pl.Int64,
        "location": pl.String,
        "within": pl.String,
        "hottest_line": pl.String,
        "host_ns": pl.Int64,
        "launched_ns": pl.Int64,
    },
    "loop": {
        "rank": pl.Int32,
        "name": pl.String,
        "kind": pl.String,
        "calls": pl.Int64,
        "total_ns": pl.Int64,
        "function": pl.String,
        "location": pl.String,
        "recurs": pl.Boolean,
    },
    "lines": {"location": pl.String, "code": pl.String},
    "modules": {"name": pl.String, "type": pl.String, "parameter_bytes": pl.Int64},
    "spans": {
        "span": pl.Int32,
        "step": pl.Int32,
        "kind": SpanKinds,
        "name": pl.Categorical,
        "lane": pl.Categorical,
        "start_ns": pl.Int64,
        "duration_ns": pl.Int64,
        "parent": pl.Int32,
        "launched_by": pl.Int32,
        "layer": pl.Int32,
        "call": pl.Int32,
        "device": pl.Categorical,
    },
    "messages": {
        "span": pl.Int32,
        "collective": pl.String,
        "bytes": pl.Int64,
        "group": pl.String,
        "group_size": pl.Int64,
    },
    "calls": {
        "call": pl.Int32,
        "input_shapes": Shapes,
        "input_types": Names,
        "output_shapes": Shapes,
        "output_types": Names,
        "attributes": pl.String,
        "runtime": pl.String,
    },
    "memory": {
        "step": pl.Int32,
        "layer": pl.Int32,
        "allocator": pl.String,
        "allocated_bytes": pl.Int64,
        "peak_bytes": pl.Int64,
        "in_use_bytes": pl.Int64,
        "retained_bytes": pl.Int64,
        "live_at_peak_bytes": pl.Int64,
        "retained_at_peak_bytes": pl.Int64,
        "host_temp_bytes": pl.Int64,
        "device_temp_bytes": pl.Int64,
        "host_persistent_bytes": pl.Int64,
        "device_persistent_bytes": pl.Int64,
        "buffer_bytes": pl.Int64,
        "allocator_peak_bytes": pl.Int64,
        "allocator_in_use_bytes": pl.Int64,
    },
    "counters": {"launch": pl.Int32, "kernel": pl.String, "name": pl.String, "value": pl.Float64},
    "totals": {"name": pl.String, "kind": SpanKinds, "calls": pl.Int64, "duration_ns": pl.Int64},
}

#: Any other table that a file lacks is empty, so that a release can add tables and still open older files.
REQUIRED_TABLES = ("steps", "layers", "timings")

#: For each column that refers to a row of another table, that table. A table's own id is its row number.
REFERENCES = {
    "step": "steps",
    "layer": "layers",
    "span": "spans",
    "launched_by": "spans",
    "call": "calls",
    "signature": "calls",
}


def conform(frame: pl.DataFrame, schema: dict[str, Any]) -> pl.DataFrame:
    """Exactly the schema's columns, in its order and types. Those that are absent are unknown, so null."""
    absent = [pl.lit(None, dtype).alias(name) for name, dtype in schema.items() if name not in frame.columns]
    if not frame.width:
        return pl.DataFrame(schema=schema)
    return frame.with_columns(absent).select(pl.col(name).cast(dtype) for name, dtype in schema.items())


def numbered(frame: pl.DataFrame, name: str) -> pl.DataFrame:
    """The frame with its row numbers as a column."""
    return frame.with_columns(pl.int_range(pl.len(), dtype=pl.Int32).alias(name))


def is_recomputed() -> pl.Expr:
    """Of layers: whether a forward one ran again in the backward pass."""
    # A whole phase that could not be divided is named in brackets.
    is_module = (pl.col("kind") == LayerKind.MODULE) & ~pl.col("name").str.starts_with("(")
    is_modules_operator = (pl.col("kind") == LayerKind.OPERATOR) & (pl.col("parent") != "")
    return (pl.col("phase") == "backward") & (is_module | is_modules_operator)
