"""PyTorch: a bare timer around each module, and the profiler in passes of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from ..adapter import Adapter, Step
from ..models import Live
from ..native_output import STDERR, redirected
from ..request import Request
from . import libraries, wrappers
from .prepare import prepare


class PyTorch(Adapter):
    repeated: tuple[str, ...] = ("latency", "layers", "operators")
    single: tuple[str, ...] = ("memory", "shapes")

    def __init__(self, request: Request, live: Live | None, folder: Path, cleanup: ExitStack) -> None:
        super().__init__(request, folder, cleanup)
        self.subject = prepare(request, live, cleanup, self.notes)
        self.on_gpu = self.subject.device.type == "cuda"
        if self.on_gpu:
            # A host timer sees only launches, so the layers' times come from the profiler's kernels.
            self.repeated = ("latency", "layers")
        elif libraries.available():
            self.single = (*self.single, "kernels")
        self.printed: list[Any] = []
        self.modules = wrappers.modules_of(self.subject.model)
        self.timers: list[int] = []
        self.shapes: list[dict[str, Any]] = []
        self.traces: dict[str, list[str]] = defaultdict(list)

    def instrument(self, name: str) -> AbstractContextManager[Step]:
        if name == "latency":
            return nullcontext(self._step)
        return self._timed() if name == "layers" and not self.on_gpu else self._traced(name)

    def finish(self) -> dict[str, Any]:
        return {
            "runtime": "pytorch",
            "runtime_version": torch.__version__,
            "device": self.subject.device.type,
            "device_name": torch.cuda.get_device_name(self.subject.device) if self.on_gpu else None,
            "threads": torch.get_num_threads(),
            "batch_size": self.subject.batch,
            "inputs": self.subject.call.describe(),
            "modules": wrappers.describe(self.modules),
            "timers": self.timers,
            "timer_cost": wrappers.timer_cost() if self.timers else None,
            "shapes": self.shapes,
            "printed": self.printed,
            "traces": self.traces,
        }

    def _step(self) -> None:
        call = self.subject.call
        self.subject.model(*call.args, **call.kwargs)
        if self.on_gpu:
            torch.cuda.synchronize(self.subject.device)

    def _wrapped(self, wrap: wrappers.Wrap) -> AbstractContextManager[None]:
        return wrappers.wrapped([module for _, module in self.modules], wrap)

    @contextmanager
    def _timed(self) -> Iterator[Step]:
        wrap = wrappers.timing(self.timers)
        with self._wrapped(wrap):
            yield wrap(self._step, -1)

    @contextmanager
    def _traced(self, name: str) -> Iterator[Step]:
        def step() -> None:
            with wrappers.span("ProfilerStep#0"):
                self._step()

        # torch.profiler's own wrapper imports the compiler, which takes seconds.
        profiler = torch.autograd.profiler.profile(
            use_kineto=True,
            use_device="cuda" if self.on_gpu and name == "layers" else None,
            record_shapes=name == "shapes",
            profile_memory=name == "memory",
        )
        with ExitStack() as stack:
            stack.enter_context(redirected(STDERR, self.folder / "profiler.log"))
            stack.enter_context(self._wrapped(wrappers.shaping(self.shapes) if name == "shapes" else wrappers.marking))
            if name == "kernels":
                stack.enter_context(libraries.recording(self.printed))
            stack.enter_context(profiler)
            if name == "shapes":
                # The profiler sees no outputs. The execution trace does, and leaves dispatch as it is.
                observer = torch.profiler.ExecutionTraceObserver()
                observer.register_callback(str(self.folder / "outputs.json"))
                stack.callback(observer.unregister_callback)
                observer.start()
            yield step
        file = f"{name}-{len(self.traces[name])}.json"
        profiler.export_chrome_trace(str(self.folder / file))
        self.traces[name].append(file)


def open_adapter(request: Request, live: Live | None, folder: Path, cleanup: ExitStack) -> Adapter:
    return PyTorch(request, live, folder, cleanup)
