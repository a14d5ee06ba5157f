"""Makes a trial's changes, each as the edit that the user would make."""

from __future__ import annotations

import inspect
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.utils import _pytree, checkpoint

from ....loading.frames import users_line
from ....script.patching import Function, patched
from ....trial.trial import Trial
from .. import (
    AUTOCAST,
    AUTOCAST_TYPE,
    CHANNELS_LAST,
    COMPILE,
    CUDNN_BENCHMARK,
    FUSED,
    LOADER,
    NO_ANOMALY_DETECTION,
    NO_CHECKPOINTING,
    TF32,
    THREADS,
    private_api,
)

_CHECKPOINT_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")


class Changes:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._asked = trial, trial.request.changes
        self._changed: weakref.WeakSet[Any] = weakref.WeakSet()
        #: What makes a change draw the plain script's random numbers, for as long as values are checked.
        self._while_checked = ExitStack()
        self._must_compile_again = False

    def start(self) -> None:
        actions: dict[str, Callable[[Any], None]] = {
            LOADER: lambda asked: self._give_arguments(torch.utils.data.DataLoader, asked["line"], asked["arguments"]),
            FUSED: self._fuse,
            THREADS: self._set_threads,
            AUTOCAST_TYPE: self._change_autocast,
            TF32: lambda _: torch.set_float32_matmul_precision("high"),
            NO_ANOMALY_DETECTION: lambda _: self._patch(torch, "set_anomaly_enabled", lambda original: _nothing),
            NO_CHECKPOINTING: lambda _: self._patch(checkpoint, "checkpoint", lambda original: _called_directly),
        }
        for name, asked in self._asked.items():
            # A loader may have several changes, each under a name that begins alike.
            if action := actions.get(LOADER if name.startswith(LOADER) else name):
                action(asked)
        self._trial.when_checked = self._end_checks

    def call(self, module: Any, run: Callable[[], Any]) -> Any:
        """An outermost call of a module."""
        weight = next(module.parameters(), None)
        if weight is None:
            return run()
        if module not in self._changed:
            self._changed.add(module)
            self._change_model(module)
        if AUTOCAST not in self._asked:
            return run()
        with torch.autocast(weight.device.type, getattr(torch, self._asked[AUTOCAST])):
            return _pytree.tree_map_only(torch.Tensor, _in_float32, run())

    def _change_model(self, module: Any) -> None:
        is_checked = self._trial.is_checking
        if CUDNN_BENCHMARK in self._asked:
            torch.backends.cudnn.benchmark = True
        if CHANNELS_LAST in self._asked:
            module.to(memory_format=torch.channels_last)
            if is_checked:
                self._while_checked.enter_context(patched(torch.nn.functional, "dropout", _on_contiguous))
        if COMPILE in self._asked:
            private_api.compile_in_place(module)
            if is_checked and self._asked[COMPILE]["model_draws"]:
                self._while_checked.enter_context(private_api.with_eager_random_numbers())
                self._must_compile_again = True

    def _end_checks(self) -> None:
        self._while_checked.close()
        if self._must_compile_again:
            private_api.reset_compiler()

    def _patch(self, owner: Any, name: str, wrap: Callable[[Function], Function]) -> None:
        self._trial.for_good.enter_context(patched(owner, name, wrap))

    def _give_arguments(self, kind: type, line: str, arguments: dict[str, Any]) -> None:
        """To those that are made at one line, which is known by the end of its file's path."""

        def wrap(original: Function) -> Function:
            signature = inspect.signature(original)

            def make(*args: Any, **kwargs: Any) -> Any:
                if not (users_line(sys._getframe()) or "").replace("\\", "/").endswith(line.rpartition("../")[2]):
                    return original(*args, **kwargs)
                bound = signature.bind(*args, **kwargs)
                bound.apply_defaults()
                bound.arguments.update(arguments)
                if arguments.get("num_workers") == 0:
                    bound.arguments["prefetch_factor"] = None
                return original(*bound.args, **bound.kwargs)

            return make

        self._patch(kind, "__init__", wrap)

    def _fuse(self, asked: dict[str, str]) -> None:
        self._give_arguments(getattr(torch.optim, asked["optimizer"]), asked["line"], {"fused": True, "foreach": None})

    def _set_threads(self, threads: int) -> None:
        torch.set_num_threads(threads)
        process = os.getpid()

        def wrap(original: Function) -> Function:
            # A loader's workers set their own.
            return lambda count: original(threads if os.getpid() == process else count)

        self._patch(torch, "set_num_threads", wrap)

    def _change_autocast(self, dtype: str | None) -> None:
        def wrap(original: Function) -> Function:
            def make(block: Any, *args: Any, **kwargs: Any) -> None:
                original(block, *args, **kwargs)
                private_api.change_autocast(block, dtype and getattr(torch, dtype))

            return make

        self._patch(torch.amp.autocast, "__init__", wrap)


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


def _called_directly(function: Function, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **{name: value for name, value in kwargs.items() if name not in _CHECKPOINT_OPTIONS})


def _in_float32(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor


def _on_contiguous(dropout: Function) -> Function:
    """Dropout fills its mask in the order of memory."""

    def dropped(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
        if input.is_contiguous() or input.dim() != 4 or not input.is_contiguous(memory_format=torch.channels_last):
            return dropout(input, p, training, inplace)
        return dropout(input.contiguous(), p, training).contiguous(memory_format=torch.channels_last)

    return dropped
