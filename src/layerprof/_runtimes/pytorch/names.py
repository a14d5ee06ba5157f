"""What PyTorch's names for its events say about them, in whichever tool's trace they appear."""

import polars as pl

from layerprof_probe.runtimes.pytorch import OPTIMIZER, STEP_MARK

from ..._model.schema import SpanKind
from ..._model.trace import named

_ENGINE = "autograd::engine::evaluate_function: "
_GRADIENT = rf"^{_ENGINE}|Backward\d*$|AccumulateGrad$"
_FLAGS = {
    "is_frame": r"^(forward$|fallback_function$|Torch-Compiled Region|## Call Compiled|CompiledFunction|CompiledFxGraph"
    r"|TorchDynamo|Pregraph |AOTDispatcher )",
    "is_collective": r"^(c10d::|record_param_comms|nccl:|gloo:)",
    "is_accumulation": r"AccumulateGrad$",
    "is_optimizer": OPTIMIZER,
}


def flags(events: pl.DataFrame) -> dict[str, pl.Expr]:
    """The flags of a trace's events that follow from their `name` and `kind`."""
    is_gradient = (pl.col("kind") == SpanKind.OPERATOR) & named(events, _GRADIENT)
    return {flag: named(events, pattern) for flag, pattern in _FLAGS.items()} | {"is_gradient": is_gradient}


def layer_types(events: pl.DataFrame) -> dict[str, str]:
    names = events["name"].unique().cast(pl.String)
    return {name: name.removeprefix(_ENGINE) for name in names.filter(names.str.starts_with(_ENGINE))}


def steps(events: pl.DataFrame) -> pl.DataFrame:
    marks = events.filter(pl.col("kind") == SpanKind.ANNOTATION)
    columns = [name for name in ("start_ns", "duration_ns", "lane", "process") if name in marks]
    return marks.filter(named(marks, STEP_MARK)).select(columns)
