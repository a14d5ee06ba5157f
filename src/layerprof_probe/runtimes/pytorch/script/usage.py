"""Notes how a script sets PyTorch up, and on which lines, so that advice can fit it and name the line to change."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils import checkpoint

from .... import machine
from ....loading.frames import users_line
from ....protocol.messages import LoaderUse, Role, Usage
from ....script.patching import Function
from ....script.worker_sampling import Cost, WorkersSamples
from .. import ANOMALY_DETECTION, CUDNN_BENCHMARK, LIBRARY_CHECKPOINTING, TF32, accelerator, private_api

MOST_MODELS, MOST_BATCHES = 8, 50
_HUGGING_FACE = "transformers.modeling_utils"


@dataclass
class _Loader:
    use: LoaderUse
    line: str | None
    samples: WorkersSamples
    costs: deque[Cost] = field(default_factory=lambda: deque(maxlen=MOST_BATCHES))
    #: In this epoch. The last request of one gets no batch.
    requests: int = 0
    most_requests: int = 0


class UsageLog:
    def __init__(self) -> None:
        self._usage = Usage()
        #: The lines that made loaders and optimizers.
        self._made_at: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
        #: By their line and their dataset, since a script may make one anew in each epoch.
        self._loaders: dict[Hashable, _Loader] = {}
        self._key_of_iterator: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()
        self._batch: tuple[Hashable, Cost] | None = None
        self._optimizer_size = -1
        self._met: weakref.WeakSet[Any] = weakref.WeakSet()

    def start(self, patch: Callable[[Any, str, Function], None], on_import: Callable[[str, Function], None]) -> None:
        patch(torch.utils.data.DataLoader, "__init__", self._making)
        patch(torch.optim.Optimizer, "__init__", self._making)
        patch(torch.amp.autocast, "__enter__", self._autocast)
        patch(torch, "set_num_threads", self._noting(Role.THREADS))
        for switch in (torch.autograd.set_detect_anomaly, torch.autograd.detect_anomaly):
            patch(switch, "__init__", self._noting(Role.ANOMALY_DETECTION, is_kept=True))
        patch(checkpoint, private_api.CALLED_BY_CHECKPOINT, self._noting(Role.CHECKPOINTING, is_kept=True))

        def patch_hugging_face() -> None:
            noting = self._noting(Role.CHECKPOINTING, switch=LIBRARY_CHECKPOINTING)
            patch(sys.modules[_HUGGING_FACE].PreTrainedModel, "gradient_checkpointing_enable", noting)

        on_import(_HUGGING_FACE, patch_hugging_face)

    def _note(self, role: Role) -> None:
        if line := users_line(sys._getframe()):
            self._usage.lines[role] = line

    def _noting(self, role: Role, is_kept: bool = False, switch: str | None = None) -> Function:
        """With `is_kept`, the first line stays."""

        def handler(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            if not is_kept or role not in self._usage.lines:
                self._note(role)
            if switch:
                self.note_switch(switch)
            return original(*args, **kwargs)

        return handler

    def note_switch(self, name: str) -> None:
        if name not in self._usage.switches:
            self._usage.switches.append(name)

    def _making(self, original: Function, made: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._made_at[made] = users_line(sys._getframe())
        return original(made, *args, **kwargs)

    def _autocast(self, original: Function, block: Any, /) -> Any:
        if self._usage.mixed_type is None and (dtype := private_api.autocast_type(block)):
            self._usage = replace(self._usage, mixed_type=dtype)
            self._note(Role.MIXED_PRECISION)
        return original(block)

    def meet_scaler(self, scaler: Any) -> None:
        if scaler.is_enabled() and not self._usage.scales_loss:
            self._usage = replace(self._usage, scales_loss=True)

    def meet_backward(self) -> None:
        if torch.is_anomaly_enabled():
            self.note_switch(ANOMALY_DETECTION)

    def meet_model(self, module: Any, name: str) -> None:
        if module in self._met:
            return
        self._met.add(module)
        has_weights = next(module.parameters(), None) is not None
        if has_weights and name not in self._usage.models and len(self._usage.models) < MOST_MODELS:
            self._usage.models.append(name)

    def meet_optimizer(self, optimizer: Any) -> None:
        """The one with the most weights stands for all."""
        if optimizer in self._met or not isinstance(optimizer, torch.optim.Optimizer):
            return
        self._met.add(optimizer)
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        if (size := sum(each.numel() for each in weights)) <= self._optimizer_size:
            return
        has_fused = "fused" in inspect.signature(type(optimizer).__init__).parameters
        is_dense = not any(each.grad is not None and each.grad.is_sparse for each in weights)
        can_fuse = has_fused and is_dense and not optimizer.defaults.get("fused")
        self._optimizer_size = size
        self._usage = replace(self._usage, optimizer=type(optimizer).__name__, can_fuse=can_fuse)
        if line := self._made_at.get(optimizer):
            self._usage.lines[Role.OPTIMIZER] = line

    def optimizers(self) -> list[tuple[str, Any]]:
        return [(type(each).__name__, each) for each in self._met if isinstance(each, torch.optim.Optimizer)]

    def begin_epoch(self, loader: Any, iterator: Any, samples: WorkersSamples) -> None:
        line = self._made_at.get(loader)
        # One helper may make the loaders of several datasets.
        key = (line, id(loader.dataset))
        known = self._loaders.get(key)
        use = LoaderUse(
            loader.num_workers,
            isinstance(loader.dataset, torch.utils.data.IterableDataset),
            bool(loader.pin_memory),
            bool(loader.persistent_workers),
            loader.prefetch_factor,
            known.use.epochs + 1 if known else 1,
        )
        self._loaders[key] = replace(known, use=use, requests=0) if known else _Loader(use, line, samples)
        self._key_of_iterator[iterator] = key

    def begin_batch(self, iterator: Any) -> None:
        key = self._key_of_iterator.get(iterator) if iterator is not None else None
        self._batch = (key, Cost.now()) if key else None

    def end_batch(self) -> dict[Hashable, int]:
        """Returns the time that was waited, by its loader's key."""
        if self._batch is None:
            return {}
        (key, began), self._batch = self._batch, None
        cost = began.until_now()
        loader = self._loaders[key]
        loader.costs.append(cost)
        loader.requests += 1
        loader.most_requests = max(loader.most_requests, loader.requests)
        return {key: cost.elapsed_ns}

    def facts(self, devices: list[Any], loader_key: Hashable) -> Usage:
        usage = replace(self._usage, lines=dict(self._usage.lines), switches=list(self._usage.switches))
        if ANOMALY_DETECTION not in usage.switches:
            usage.lines.pop(Role.ANOMALY_DETECTION, None)
        if _has_lower_precision():
            usage.switches.append(TF32)
        if torch.backends.cudnn.benchmark:
            usage.switches.append(CUDNN_BENCHMARK)
        free_bytes = accelerator.free_bytes(devices[0]) if devices else machine.free_memory_bytes()
        usage = replace(usage, free_bytes=free_bytes)
        loader = self._loaders.get(loader_key)
        if loader is None:
            return usage
        if loader.line:
            usage.lines[Role.LOADER] = loader.line
        costs = sorted(loader.samples.costs() if loader.use.workers else loader.costs)
        # The slowest fifth may have been profiled, and the quickest may be an epoch's end.
        middle = costs[len(costs) // 5 : len(costs) - len(costs) // 5]
        means = [sum(each) // len(middle) for each in zip(*middle)] or [None, None]
        length = max(1, loader.most_requests - 1) if loader.use.epochs > 1 else None
        use = replace(loader.use, batch_ns=means[0], batch_cpu_ns=means[1], epoch_batches=length)
        return replace(usage, loader=use)


def _has_lower_precision() -> bool:
    """From PyTorch 2.9, asking in this way raises if the script has set it in the newer one."""
    try:
        return bool(torch.get_float32_matmul_precision() != "highest")
    except RuntimeError:
        return True
