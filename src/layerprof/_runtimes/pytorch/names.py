"""What PyTorch's names for its events say about them, in whichever tool's trace they appear."""

import re

import polars as pl

from layerprof_probe.runtimes.pytorch import DATA_LOADER, OPTIMIZER, STEP_MARK

from ..._model.schema import SpanKind
from ..._model.trace import named
from . import serving

_ENGINE = "autograd::engine::evaluate_function: "
_GRADIENT = rf"^{_ENGINE}|Backward\d*$|AccumulateGrad$"
_FLAGS = {
    "is_frame": r"^(forward$|fallback_function$|Torch-Compiled Region|## Call Compiled|CompiledFunction|CompiledFxGraph"
    rf"|{_ENGINE}CompiledFunction|TorchDynamo|Pregraph |AOTDispatcher )|" + "|".join([STEP_MARK, *serving.MARKS]),
    "is_collective": r"^(c10d::|record_param_comms|[nxh]ccl:|gloo:)"
    r"|^(symm_mem|vllm|sglang|sgl_kernel|aiter|_C_custom_ar)::\w*(all_?reduce|all_gather|reduce_scatter|all_to_all)",
    "wraps_collective": r"^(vllm|sglang)::",
    "is_custom_gradient": r"CppNode<",
    "is_accumulation": r"AccumulateGrad$",
    "is_optimizer": OPTIMIZER,
    "is_data": DATA_LOADER,
}
START_UP = {
    "autotuning": r"Autotuner\.(benchmark|autotune)|[Bb]enchmarker\.benchmark|coordinate_descent_tuning",
    "compiling": r"\(dynamo_timed\)$|^(entire_frame|backend)_compile$",
}
#: Operators in which the host waits until the device has caught up.
WAITS = r"^aten::(item|_local_scalar_dense|is_nonzero|nonzero)$"
#: By device, what runs only where a model is on it.
ONLY_ON = {
    "mps": r"(^aten::_?|_)mps(_|$)",
    "rocm": r"^aten::miopen_",
    "cuda": r"^aten::_?cudnn_(conv|batch_norm|rnn|grid|ctc)|^nccl:|^triton_|^aten::_thnn_fused"
    r"|^aten::_(scaled_dot_product_)?(efficient|cudnn|flash)_attention(_forward|_backward)?$",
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
    for pattern in serving.MARKS:
        if (served := marks.filter(named(marks, pattern))).height:
            return served.select(columns).hstack(serving.facts(served["name"].cast(pl.String)))
    return marks.filter(named(marks, STEP_MARK)).select(columns)


def is_old_range(name: str) -> bool:
    """Before PyTorch 1.12, the user's ranges were filed with the operators."""
    return not re.search(f"::|^detach_?$|^triton_|{_GRADIENT}|{_FLAGS['is_frame']}|{_FLAGS['is_collective']}", name)
