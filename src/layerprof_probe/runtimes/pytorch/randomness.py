"""The random numbers that a model draws: PyTorch's, NumPy's and Python's."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from . import accelerator, patches
from .modules import modules_of, user_path


@contextmanager
def seeded(seed: int, devices: Sequence[Any]) -> Iterator[None]:
    """Afterwards the generators are as they were, since they may be the user's."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]), accelerator.seeded(devices, seed):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)


def drawing_modules(model: Any, devices: Sequence[Any], run: Callable[[], object]) -> list[str]:
    """Those in whose own code a generator moves on during `run`. The model itself goes by its class."""
    found: dict[str, None] = {}
    running = [type(model).__name__]
    state, plain = _state(devices), patches.plain_call()

    def look() -> None:
        nonlocal state
        before, state = state, _state(devices)
        if state != before:
            found[running[-1]] = None

    def route(path: str) -> patches.Function:
        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            look()
            running.append(path or running[0])
            try:
                return plain(module, *args, **kwargs)
            finally:
                look()
                running.pop()

        return call

    paths = {id(module): getattr(module, "layerprof_path", user_path(path)) for path, module in modules_of(model)}
    with patches.calls_routed({key: route(path) for key, path in paths.items()}):
        run()
    look()
    return list(found)


def _state(devices: Sequence[Any]) -> list[Any]:
    of_torch = [torch.get_rng_state(), *map(accelerator.random_state, devices)]
    of_numpy: Any = np.random.get_state()
    return [random.getstate(), of_numpy[1].tobytes(), of_numpy[2:], *(each.numpy().tobytes() for each in of_torch)]
