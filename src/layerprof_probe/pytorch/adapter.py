"""PyTorch: a bare timer around each module, and the profiler in passes of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..adapter import Adapter, Step
from ..models import Live
from ..native_output import STDERR, redirected
from ..request import Refusal, Request
from . import libraries, wrappers
from .compiled import Compiler, is_compiled
from .prepare import prepare
from .workloads import PHASES, WORKLOADS


class PyTorch(Adapter):
    repeated: tuple[str, ...] = ("latency", "layers", "operators")
    single: tuple[str, ...] = ("memory", "shapes")

    def __init__(self, request: Request, live: Live | None, folder: Path, cleanup: ExitStack) -> None:
        super().__init__(request, folder, cleanup)
        self.subject = prepare(request, live, cleanup, self.notes)
        self.modules = wrappers.modules_of(self.subject.model)
        self.untouched: set[str] = set()
        self.compiler = self._compiler()
        self.workload = WORKLOADS[request.mode](self.subject, request, cleanup, self.notes)
        self.on_gpu = self.subject.device.type == "cuda"
        if self.on_gpu:
            # A host timer sees only launches, so the layers' times come from the profiler's kernels.
            self.repeated = ("latency", "layers")
        elif libraries.available():
            self.single = (*self.single, "kernels")
        self.printed: list[Any] = []
        self.timers: list[int] = []
        self.shapes: list[dict[str, Any]] = []
        self.traces: dict[str, list[str]] = defaultdict(list)
        #: Markers of the phases, while a pass has them.
        self.marks: dict[str, Step] = {}
        if self.compiler:
            self.compiler.first_step(self._step)
            if not self.compiler.sites:
                self.notes.append(
                    "This compiler did not say where its kernels came from, so layers have no module paths."
                )

    def instrument(self, name: str) -> AbstractContextManager[Step]:
        if name == "latency":
            return nullcontext(self._step)
        return self._timed() if name == "layers" and not self.on_gpu else self._traced(name)

    def step_facts(self) -> dict[str, int]:
        return self.workload.step_facts

    def finish(self) -> dict[str, Any]:
        sites = self.compiler.sites if self.compiler else []
        return {
            "runtime": "pytorch",
            "runtime_version": torch.__version__,
            "device": self.subject.device.type,
            "device_name": torch.cuda.get_device_name(self.subject.device) if self.on_gpu else None,
            "threads": torch.get_num_threads(),
            "batch_size": self.subject.batch,
            "inputs": self.subject.call.describe(),
            "modules": [*wrappers.describe(self.modules), *({"phase": name} for name in PHASES), *sites],
            "compilation": self.compiler and self.compiler.facts(),
            **self.workload.facts(),
            "timers": self.timers,
            "timer_cost": wrappers.timer_cost() if self.timers else None,
            "shapes": self.shapes,
            "printed": self.printed,
            "traces": self.traces,
        }

    def _compiler(self) -> Compiler | None:
        model = self.subject.model
        roots = [""] if self.request.compile else [path for path, module in self.modules if is_compiled(module)]
        if not roots:
            return None
        if self.request.mode == "generate":
            raise Refusal(
                "Generation compiles again for each new length, so it cannot be profiled compiled. Use one or "
                "the other."
            )
        compiler = Compiler(model, self.cleanup)
        if self.request.compile and not is_compiled(model):
            self.subject = replace(self.subject, model=torch.compile(model))
        # A wrapper inside compiled code would be traced into its graph.
        self.untouched = {
            path for path, _ in self.modules if any(not root or f"{path}.".startswith(f"{root}.") for root in roots)
        }
        return compiler

    def _step(self) -> None:
        self.workload.step(self._mark)
        if self.on_gpu:
            torch.cuda.synchronize(self.subject.device)

    def _mark(self, phase: str) -> None:
        if self.marks:
            self.marks[phase]()

    @contextmanager
    def _wrapped(self, wrap: wrappers.Wrap) -> Iterator[None]:
        """Modules, then phases, then compiled sites have consecutive indexes."""
        modules = [None if path in self.untouched else module for path, module in self.modules]
        with ExitStack() as stack:
            stack.enter_context(wrappers.wrapped(modules, wrap))
            self.marks = {name: wrap(lambda: None, len(modules) + place) for place, name in enumerate(PHASES)}
            stack.callback(self.marks.clear)
            if self.compiler:
                stack.enter_context(self.compiler.wrapped(wrap, len(modules) + len(PHASES)))
            yield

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
