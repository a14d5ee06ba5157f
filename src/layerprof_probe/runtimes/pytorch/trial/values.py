"""Keeps a trial's losses, gradients and outputs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ....protocol.trials import Sampled, StepValues
from ....script.patching import Function, patched
from ....trial.trial import Trial
from .. import accelerator, private_api, tensors
from . import streams
from .changes import Changes

#: The values that are kept of each tensor, and the most outputs of one step.
SAMPLE, MOST_OUTPUTS = 128, 16
#: Steps through a tensor, and divides none of its sizes.
_STRIDE = 2_654_435_761


class Values:
    def __init__(self, trial: Trial, changes: Changes) -> None:
        self._trial, self._changes = trial, changes
        #: Reading a loss would wait for its device, so they are read at the end.
        self._losses: list[tuple[StepValues, Any]] = []
        self._names: dict[int, str] = {}
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()
        self._before_update: dict[int, Any] = {}
        self._devices: list[Any] = []
        self._hooks = ExitStack()

    def start(self) -> None:
        trial = self._trial
        streams.seed(trial.for_good)
        if trial.request.forces_streams:
            streams.force(trial.for_good, self._note_draws)
        self._changes.start()
        trial.observer.around_model = self._call
        trial.synchronise, trial.before_saving = lambda: accelerator.wait(self._devices), self._read_losses
        trial.device_peak_bytes = lambda: accelerator.peak_bytes(self._devices[0]) if self._devices else None
        end_changes = trial.when_checked

        def end_checks() -> None:
            self._hooks.close()
            end_changes()

        trial.when_checked = end_checks
        self._hooks.enter_context(register_optimizer_step_pre_hook(self._before_step))
        self._hooks.enter_context(register_optimizer_step_post_hook(self._after_step))
        trial.for_good.enter_context(patched(torch.autograd, "backward", self._keeping_loss))

    def _note_draws(self) -> None:
        self._trial.loader_draws = True

    def _call(self, module: Any, run: Callable[[], Any]) -> Any:
        trial = self._trial
        if not trial.is_checking:
            return self._changes.call(module, run)
        before = self._random_state(module)
        result = self._changes.call(module, run)
        trial.model_draws |= before != self._random_state(module)
        if module not in self._models:
            self._models.add(module)
            self._names = {id(weight): name for name, weight in module.named_parameters()} | self._names
        outputs = trial.steps[-1].outputs
        for tensor in tensors.within(result):
            if len(outputs) < MOST_OUTPUTS and not tensor.is_nested and not tensor.is_meta:
                outputs[f"output {len(outputs)}"] = _sampled(tensor)
        return result

    def _random_state(self, module: Any) -> list[bytes]:
        self._devices = accelerator.among([*self._devices, *(each.device for each in module.parameters())])
        states = [torch.get_rng_state(), *map(accelerator.random_state, self._devices)]
        return [bytes(state.tolist()) for state in states]

    def _keeping_loss(self, original: Function) -> Function:
        def backward(losses: Any, *args: Any, **kwargs: Any) -> Any:
            if not is_dynamo_compiling() and isinstance(losses, torch.Tensor) and losses.numel() == 1:
                private_api.uncompiled(self._keep_loss, losses)
            return original(losses, *args, **kwargs)

        private_api.never_compile(backward)
        return backward

    def _keep_loss(self, loss: Any) -> None:
        if not accelerator.is_capturing():
            step = self._trial.steps[-1]
            step.losses.append(0.0)
            self._losses.append((step, loss.detach().clone()))

    def _read_losses(self) -> None:
        for step, _ in self._losses:
            step.losses.clear()
        for step, loss in self._losses:
            step.losses.append(float(loss))

    def _weights(self, optimizer: Any) -> Iterator[tuple[str, Any]]:
        weights = (each for group in optimizer.param_groups for each in group["params"])
        for place, weight in enumerate(weights):
            if weight.grad is not None:
                yield self._names.get(id(weight), f"weight {place}"), weight

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if len(self._trial.steps) == 1 and not is_dynamo_compiling() and not accelerator.is_capturing():
            self._before_update = {id(weight): _some_values(weight) for _, weight in self._weights(optimizer)}

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        """With a closure, the gradients are made within the step."""
        if is_dynamo_compiling() or accelerator.is_capturing():
            return
        step = self._trial.steps[-1]
        for name, weight in self._weights(optimizer):
            unique = name if name not in step.gradients else f"{name} ({len(step.gradients)})"
            step.gradients[unique] = _sampled(weight.grad)
            if (before := self._before_update.pop(id(weight), None)) is not None:
                step.updates[unique] = _sampled(_some_values(weight) - before)


def _some_values(tensor: Any) -> Any:
    """The same ones in any layout."""
    dense = (tensor.to_dense() if tensor.is_sparse else tensor).detach()
    dense = dense.dequantize() if dense.is_quantized else dense
    dense = torch.view_as_real(dense.resolve_conj()) if dense.is_complex() else dense
    count = dense.numel()
    places = list(range(count)) if count <= SAMPLE else [each * _STRIDE % count for each in range(SAMPLE)]
    return dense.reshape(-1)[places].cpu().double()


def _sampled(tensor: Any) -> Sampled:
    whole = tensor.detach().coalesce().values() if tensor.is_sparse else tensor.detach()
    whole = whole.dequantize() if whole.is_quantized else whole
    norm = torch.linalg.vector_norm(whole if whole.is_complex() else whole.float())
    return Sampled(float(norm), _some_values(tensor).tolist())
