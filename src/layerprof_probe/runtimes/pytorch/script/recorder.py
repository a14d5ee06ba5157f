"""The recorder, for models that are found as the script goes, and for steps that may have to be dropped."""

from __future__ import annotations

from collections.abc import Iterator, MutableSequence, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from threading import get_ident
from typing import Any

from ....protocol.messages import PHASES, Pass
from ...base import Context
from .. import Instrument, Recorded, open_ranges, private_api
from ..compiled import Compiler
from ..memory.inspector import INSPECTOR
from ..notes import cupti_stays_attached, script_has_own_profiler
from ..patches import Function, Wrap, threads_inside
from ..profiler import Profiler, launch_trial_kernels
from ..recorder import TorchRecorder
from .roots import Roots


class ScriptRecorder(TorchRecorder):
    # A script's steps are told apart by their calls, which the observer has.
    surveys = False
    is_bound_to_thread = True

    def __init__(self, context: Context, roots: Roots) -> None:
        super().__init__(context, [], roots.devices, None)
        self._roots, self._log = roots, None
        self.lines.has_outer_frames = True
        self._known = (0, 0, 0)
        self._is_forgotten = False
        self._called: set[int] = set()
        self._counted: set[str] = set()
        self.calls.see_outputs = self._note_outputs

    def _note_outputs(self, index: int, outputs: list[Any]) -> None:
        if path := self._instruments[index].path:
            INSPECTOR.note_outputs(path, outputs)

    def mark_phase(self, phase: str) -> None:
        """Gradients of the step before may be dropped at any time before the backward pass."""
        if self._pass is Pass.MEMORY and phase in ("forward", "prefill", "backward") and phase not in self._counted:
            self._counted.add(phase)
            self._roots.count_lasting(phase)
        super().mark_phase(phase)

    @property
    def times_operators(self) -> bool:  # type: ignore[override]
        return super().times_operators and not self._roots.has_own_profiler

    @property
    def _has_compiled_code(self) -> bool:
        """A script may compile any function, and not only a module."""
        return private_api.has_compiled()

    @property
    def single(self) -> tuple[Pass, ...]:  # type: ignore[override]
        """A CPU's kernels are left out, since its libraries print them to the script's stdout."""
        if self._roots.has_own_profiler:
            return ()
        return (Pass.SHAPES, Pass.MEMORY) if self._shapes_keep_tensors else (Pass.MEMORY,)

    @property
    def uses_profiler(self) -> bool:  # type: ignore[override]
        return self._profiler is not None

    def has(self, pass_: Pass) -> bool:
        return super().has(pass_) and not (self.devices and self._roots.has_own_profiler)

    def warm_tracer(self) -> None:
        if self._profiler:
            launch_trial_kernels(self.devices[0])

    def _save_piece(self) -> None:
        if self._profiler and self._profiler.thread != get_ident():
            # The step was cut short, so nothing is lost.
            self._profiler.stop()
            self._profiler = None
        else:
            super()._save_piece()

    def must_wait(self, pass_: Pass) -> bool:
        needs_profiler = pass_ is not Pass.LAYERS or bool(self.devices)
        return needs_profiler and open_ranges.is_left_from_earlier_run()

    def watching(self) -> AbstractContextManager[None]:  # type: ignore[override]
        self._catch_up()
        return super().watching()

    @contextmanager
    def recording(self, pass_: Pass) -> Iterator[None]:
        self._catch_up()
        self._is_forgotten = False
        kept: tuple[MutableSequence[Any], ...] = (
            self.timers,
            self.outputs,
            self.calls.shapes,
            self.traces[pass_.value],
        )
        lengths = list(map(len, kept))
        self.calls.marked.clear()
        self._counted.clear()
        with super().recording(pass_), self._replays_timed(pass_):
            yield
        if self._is_forgotten:
            for listed, length in zip(kept, lengths):
                del listed[length:]
        else:
            self._called.update(self.calls.marked, self.timers[lengths[0] + 2 :: 3])

    @contextmanager
    def _replays_timed(self, pass_: Pass) -> Iterator[None]:
        """A replay calls no module, so with no tracer it is one layer."""
        number = self._roots.replay_number
        if pass_ is Pass.LAYERS and self._waits and number is not None:
            self._roots.time_replay = self._waits.timing(lambda replay: replay(), number + len(PHASES))
        try:
            yield
        finally:
            self._roots.time_replay = None

    def forget(self) -> None:
        self._is_forgotten = True

    def finish(self) -> Recorded:
        recorded = super().finish()
        called = [index - len(PHASES) for index in self._called if index >= len(PHASES)]
        if self._roots.has_own_profiler:
            self.context.notes.append(script_has_own_profiler())
        if self._has_tracer and Profiler.has_attached_cupti:
            self.context.notes.append(cupti_stays_attached())
        instruments = [*recorded.instruments[: len(PHASES)], *self._roots.named_instruments(called)]
        traces = {name: files for name, files in recorded.traces.items() if files}
        return replace(recorded, instruments=instruments, traces=traces)

    @property
    def _follows_threads(self) -> bool:
        """A profiler of all threads crashes if it stops while one of them is in an operator."""
        return False

    def _can_trace_outputs(self) -> bool:
        """The execution trace is of all threads, and the others' tensors have not been seen."""
        return super()._can_trace_outputs() and not self._roots.has_concurrent_calls

    def _in_step(self, wrap: Wrap) -> Wrap:
        """A script's other threads have work of their own, often with the same modules."""

        def wrap_own(call: Function, index: int) -> Function:
            recorded = wrap(call, index)

            def choose(*args: Any, **kwargs: Any) -> Any:
                thread = get_ident()
                is_own = thread == self.calls.thread or threads_inside.get(thread) or private_api.is_autograd_thread()
                return (recorded if is_own else call)(*args, **kwargs)

            return choose

        return wrap_own

    def _sites(self) -> Sequence[Instrument]:
        return ()

    def _site_indexes(self, compiler: Compiler) -> Sequence[int]:
        return [number + len(PHASES) for number in self._roots.site_numbers()]

    def _calibrate(self) -> None:
        """A step may be dropped because a tracer has begun, which must not see our modules."""
        if not self._is_forgotten:
            super()._calibrate()

    def _catch_up(self) -> None:
        """With new models, and with those that were freed, whose ids others may now have."""
        self.calls.thread, self.compiler = get_ident(), self._roots.compiler
        if self._known != (known := (self._roots.version, len(self._roots.modules), len(self._roots.site_numbers()))):
            self._known = known
            self._follow(self._roots.instruments(), self._roots.modules)
