"""Ways to checkpoint a model, the one that should save most first."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

from .. import tensors
from .inspector import INSPECTOR

FEWEST_IN_A_SEQUENCE, MOST_TRIED = 4, 3
#: A plan must be expected to keep less than this share of the activations.
MOST_KEPT = 0.9


@dataclass(frozen=True)
class Plan:
    names: list[str]
    how: str
    applied: Callable[[], AbstractContextManager[object]]


def plans(model: Any, step: Callable[[], None]) -> list[Plan]:
    if getattr(model, "is_gradient_checkpointing", False):
        return []
    saved, given = _saved_within(model, step)
    by_type: dict[type, list[tuple[str, Any]]] = defaultdict(list)
    for path, module in model.named_modules():
        is_nested = any(path.startswith(f"{other}.") for other, _ in by_type[type(module)])
        if path and module._modules and module in saved and not is_nested:
            by_type[type(module)].append((path, module))
    kept = {}
    for kind, listed in by_type.items():
        within = [saved[module] for _, module in listed]
        if len(listed) > 1:
            kept[kind] = saved[model] - sum(within) + max(within) + sum(given[module] for _, module in listed)
    best = sorted((kind for kind in kept if kept[kind] < MOST_KEPT * saved[model]), key=kept.__getitem__)
    found = [_of_blocks(by_type[kind]) for kind in best[:MOST_TRIED]]
    if getattr(model, "supports_gradient_checkpointing", False):
        names = [path for path, each in model.named_modules() if _is_own_block(each)] or (
            found[0].names if found else []
        )
        found.insert(0, Plan(names, "Call model.gradient_checkpointing_enable().", lambda: _own_switch(model)))
    sequences = [each for each in model.named_modules() if _is_long_sequence(each[1]) and each[1] in saved]
    if sequences:
        path, sequence = max(sequences, key=lambda each: saved[each[1]])
        found += _of_sequence(path, sequence)
    return found


def _is_own_block(module: Any) -> bool:
    return any(kind.__name__ == "GradientCheckpointingLayer" for kind in type(module).__mro__)


def _is_long_sequence(module: Any) -> bool:
    return type(module).forward is torch.nn.Sequential.forward and len(module) >= FEWEST_IN_A_SEQUENCE


def _saved_within(model: Any, step: Callable[[], None]) -> tuple[Counter[Any], Counter[Any]]:
    """For each module: what is saved for the backward pass during its calls, and the size of its inputs."""
    saved, given = Counter[Any](), Counter[Any]()
    counted = {block.key for each in model.parameters() for block in INSPECTOR.blocks(each)}
    open_modules: list[Any] = []
    # A key could be given out again if its tensor were freed.
    alive = []

    def pack(tensor: Any) -> Any:
        size = sum(block.bytes for block in INSPECTOR.blocks(tensor) if block.key not in counted)
        counted.update(block.key for block in INSPECTOR.blocks(tensor))
        alive.append(tensor.detach())
        saved.update(dict.fromkeys(open_modules, size))
        return alive[-1]

    def enter(module: Any, args: Any) -> None:
        open_modules.append(module)
        saved[module] += 0
        given[module] += sum(map(tensors.size_bytes, tensors.within(args)[:1]))

    def leave(module: Any, args: Any, result: Any) -> None:
        open_modules.pop()

    with ExitStack() as stack:
        for module in (each for each in model.modules() if not isinstance(each, torch.jit.ScriptModule)):
            stack.enter_context(module.register_forward_pre_hook(enter))
            stack.enter_context(module.register_forward_hook(leave))
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor))
        step()
    return saved, given


def _of_blocks(listed: list[tuple[str, Any]]) -> Plan:
    forwards = {each: functools.partial(checkpoint, each.forward, use_reentrant=False) for _, each in listed}
    how = (
        f"Call each {type(listed[0][1]).__name__} as torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)."
    )
    return Plan([path for path, _ in listed], how, lambda: _with_forwards(forwards))


def _of_sequence(path: str, sequence: Any) -> Iterator[Plan]:
    """A segment cannot begin with a layer that works in place, so its neighbours are tried too."""
    root = round(math.sqrt(len(sequence)))
    for segments in dict.fromkeys(max(2, each) for each in (root, root + 1, root - 1)):
        forward = functools.partial(checkpoint_sequential, sequence, segments, use_reentrant=False)
        call = f"checkpoint_sequential({'.'.join(filter(None, ['model', path]))}, {segments}, x, use_reentrant=False)"
        applied = functools.partial(_with_forwards, {sequence: forward})
        yield Plan([path or "the model"], f"Call it as torch.utils.checkpoint.{call}.", applied)


@contextmanager
def _with_forwards(forwards: dict[Any, Any]) -> Iterator[None]:
    before = {module: vars(module).get("forward") for module in forwards}
    for module, forward in forwards.items():
        vars(module)["forward"] = forward
    try:
        yield
    finally:
        for module, own in before.items():
            del vars(module)["forward"]
            if own:
                vars(module)["forward"] = own


@contextmanager
def _own_switch(model: Any) -> Iterator[None]:
    model.gradient_checkpointing_enable()
    try:
        yield
    finally:
        model.gradient_checkpointing_disable()
        if hasattr(model, "_require_grads_hook"):
            model.disable_input_require_grads()
