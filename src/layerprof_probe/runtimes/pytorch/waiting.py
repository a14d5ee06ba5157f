"""Times layers on a device that has no tracer, by waiting for it around each of them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Collection
from typing import Any

import torch

from . import accelerator, private_api
from .patches import Function
from .wrappers import Calls

EMPTY_WAITS = 21


class Waits:
    def __init__(self, devices: Collection[Any], calls: Calls) -> None:
        self._devices, self._calls = devices, calls

    def timing(self, call: Function, index: int) -> Function:
        """Earlier work is waited for before the timer starts, so that it is not this call's."""

        def finished(*args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            accelerator.wait(self._devices)
            return result

        timed = self._calls.timing(finished, index)

        def started(*args: Any, **kwargs: Any) -> Any:
            if accelerator.is_capturing():
                return call(*args, **kwargs)
            accelerator.wait(self._devices)
            return timed(*args, **kwargs)

        return started

    def wait(self) -> None:
        if not accelerator.is_capturing():
            accelerator.wait(self._devices)

    def least_ns(self) -> int:
        """What the smallest kernel reads as, with its launch and its wait."""
        number, times = torch.zeros(1, device=next(iter(self._devices))), []
        for _ in range(EMPTY_WAITS):
            start = time.perf_counter_ns()
            number.zero_()
            self.wait()
            times.append(time.perf_counter_ns() - start)
        return round(statistics.median(times))


class AfterEachOperator(private_api.DispatchMode):
    """While it is entered, an operator returns only when the device has run it, in the backward pass too."""

    def __init__(self, waits: Waits) -> None:
        super().__init__()
        self._waits = waits

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or else PyTorch imports its compiler at the first operator, which takes seconds."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        if not getattr(operator, "is_view", False):
            self._waits.wait()
        return result
