"""PyTorch's operators and marks among the NVTX ranges of another tool's trace."""

import polars as pl

from layerprof_probe.runtimes.pytorch import OPTIMIZER, STEP_MARK

from ..._model.schema import SpanKind, SpanKinds

#: What PyTorch's emit_nvtx appends to each operator's name.
_SUFFIX = r", (seq|op_id|sizes|input_op_ids|stashed seq) = .*"
_OPERATOR = rf"^(\w+::\w+|.*Backward\d*|.*AccumulateGrad|record_param_comms|(nccl|gloo):\w+|detach_?){_SUFFIX}"


def with_operators(events: pl.DataFrame, is_range: pl.Expr) -> pl.DataFrame:
    """Under emit_nvtx, PyTorch's operators and marks are ranges too."""
    name = pl.col("name")
    kind = (
        pl.when(is_range & name.str.contains(f"{STEP_MARK}|{OPTIMIZER}"))
        .then(pl.lit(SpanKind.ANNOTATION, SpanKinds))
        .when(is_range & name.str.contains(_OPERATOR))
        .then(pl.lit(SpanKind.OPERATOR, SpanKinds))
        .otherwise("kind")
    )
    sequence = name.str.extract(r", seq = ([0-9]{1,18})").cast(pl.Int64) % 2**31
    return events.with_columns(
        kind=kind,
        sequence=pl.when(is_range).then(sequence).cast(pl.Int32),
        name=pl.when(is_range).then(name.str.replace(_SUFFIX, "")).otherwise(name),
    )
