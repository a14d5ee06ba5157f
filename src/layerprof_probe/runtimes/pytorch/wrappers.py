"""Instruments modules by wrapping `forward`. Hooks cost several times more, and turn off fused fast paths."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from . import MARK, CallShapes, Instrument, tensors

Function = Callable[..., Any]
Wrap = Callable[[Function, int], Function]

#: Marks a span in the profiler's trace. The private one is several times cheaper than record_function.
span = getattr(torch._C._profiler, "_RecordFunctionFast", torch.profiler.record_function)
#: Children that only hold a module's weights: it is still a leaf.
WEIGHT_HOLDERS = {"parametrizations", "_packed_params", "_all_weight_values"}


def user_path(path: str) -> str:
    """Without the level that torch.compile adds."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


def modules_of(model: Any) -> list[tuple[str, Any]]:
    return [(path, module) for path, module in model.named_modules() if WEIGHT_HOLDERS.isdisjoint(path.split("."))]


def describe(modules: Sequence[tuple[str, Any]]) -> list[Instrument]:
    """Each module's path, type and own parameters. A tied weight counts for the first module that has it."""
    seen: set[int] = set()
    described = []
    for path, module in modules:
        leaf = WEIGHT_HOLDERS.issuperset(name for name, _ in module.named_children())
        own = [weight for weight in module.parameters(recurse=leaf) if id(weight) not in seen]
        seen.update(map(id, own))
        # A custom model with no children would be one row that explains nothing, so its operators are the layers.
        if not path and not type(module).__module__.startswith("torch.nn."):
            leaf = False
        described.append(
            Instrument(
                path=getattr(module, "layerprof_path", user_path(path)),
                type=getattr(module, "layerprof_type", type(module).__name__),
                leaf=leaf,
                parameter_bytes=sum(map(tensors.size_bytes, own)) or _packed_bytes(module),
            )
        )
    return described


def _packed_bytes(module: Any) -> int | None:
    """A quantised module has no parameters: its weights are packed, and some kinds cannot be looked into."""
    if hasattr(module, "_all_weight_values"):
        return None
    return (
        sum(tensors.size_bytes(x) for _, x in tensors.find(module.state_dict()))
        if hasattr(module, "_packed_params")
        else 0
    )


@contextmanager
def wrapped(modules: Sequence[Any], wrap: Wrap) -> Iterator[None]:
    """Shadow each module's `forward` on the instance, and put back exactly what was there. None keeps an index free."""
    chosen = [
        (index, module, vars(module).get("forward"))
        for index, module in enumerate(modules)
        if hasattr(module, "forward")
    ]
    try:
        for index, module, _ in chosen:
            # Libraries read the signature of `forward` to decide what to pass it.
            vars(module)["forward"] = functools.update_wrapper(wrap(module.forward, index), module.forward, updated=())
        yield
    finally:
        for _, module, own in chosen:
            if own is None:
                vars(module).pop("forward", None)
            else:
                vars(module)["forward"] = own


def timing(log: list[int]) -> Wrap:
    """Appends end, start and index to `log` for each call."""
    clock, extend = time.perf_counter_ns, log.extend

    def wrap(forward: Function, index: int) -> Function:
        def timed(*args: Any, **kwargs: Any) -> Any:
            start = clock()
            try:
                return forward(*args, **kwargs)
            finally:
                extend((clock(), start, index))

        return timed

    return wrap


def marking(forward: Function, index: int) -> Function:
    """Puts each call in the profiler's trace, around its operators."""
    label = f"{MARK}{index}"

    def marked(*args: Any, **kwargs: Any) -> Any:
        with span(label):
            return forward(*args, **kwargs)

    return marked


def shaping(log: list[CallShapes]) -> Wrap:
    """Marks each call, and appends its tensors' shapes to `log` in the order in which calls begin."""

    def wrap(forward: Function, index: int) -> Function:
        marked = marking(forward, index)

        def shaped(*args: Any, **kwargs: Any) -> Any:
            call = CallShapes([tensors.shape(x) for _, x in tensors.find((args, kwargs))])
            log.append(call)
            result = marked(*args, **kwargs)
            outputs = list({id(x): x for _, x in tensors.find(result)}.values())
            # A generated kernel returns nothing: it writes to buffers among its arguments.
            if outputs:
                call.output_shapes = [tensors.shape(x) for x in outputs]
                call.output_bytes = sum(map(tensors.size_bytes, outputs))
                call.dtype = str(outputs[0].dtype).replace("torch.", "")
            return result

        return shaped

    return wrap


def timer_cost() -> tuple[int, int]:
    """Nanoseconds that timing adds to one call: inside the interval that it measures, and outside it.

    The whole is measured on small real modules, since empty ones keep the timer's code in cache and read too low.
    """
    layers = [layer for _ in range(100) for layer in (torch.nn.Linear(16, 16), torch.nn.Tanh())]
    chain, x = torch.nn.Sequential(*layers), torch.ones(1, 16)
    log: list[int] = []

    def second_step_ns() -> int:
        chain(x)
        start = time.perf_counter_ns()
        chain(x)
        return time.perf_counter_ns() - start

    extra = []
    with torch.no_grad():
        for _ in range(15):
            plain = second_step_ns()
            with wrapped(layers, timing(log)):
                extra.append((second_step_ns() - plain) / len(layers))
    whole = max(0, round(statistics.median(extra)))
    log.clear()
    empty = timing(log)(lambda x: x, 0)
    for _ in range(1000):
        empty(x)
    inside = min(whole, round(statistics.median(end - start for end, start in zip(log[::3], log[1::3]))))
    return inside, whole - inside
