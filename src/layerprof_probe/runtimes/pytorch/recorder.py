"""Records PyTorch's modules with a bare timer, and its operators, memory and shapes with the profiler."""

from __future__ import annotations

import itertools
import sys
import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from ...protocol.messages import OUTSIDE, PHASES, Pass
from ...script.patching import patched
from ..base import Context, Recorder, Work
from . import (
    BEGIN,
    END,
    PAUSE,
    RESUME,
    STEP_INDEX,
    STOP,
    TIMERS,
    Instrument,
    Recorded,
    libraries,
    open_ranges,
    patches,
    private_api,
    survey,
    wrappers,
)
from .calibration import Calibration
from .compiled import Compiler
from .lines import Lines
from .modules import describe
from .notes import cupti_was_attached, layers_were_waited_for, library_kernels_skipped
from .patches import Wrap
from .profiler import Profiler, Wanted, can_follow_threads, compress_if_large, has_tracer
from .waiting import AfterEachOperator, Waits

#: After this many calls of modules, the profiler is emptied at the next token, so that its memory stays bounded.
CALLS_IN_A_PIECE = 2500
#: With this operator, recording shapes keeps tensors alive to the end of the step (PyTorch 2.13).
_FORWARD_GRADIENTS = b'"aten::_make_dual"'


class TorchRecorder(Recorder):
    """Phases, then modules, then compiled sites have consecutive indexes."""

    surveys = True

    def __init__(
        self, context: Context, modules: Sequence[tuple[str, Any]], devices: Sequence[Any], compiler: Compiler | None
    ) -> None:
        """`devices` are the accelerators in use."""
        self.context, self.devices, self.compiler = context, devices, compiler
        # A host timer sees only launches, so on a device the layers' times come from the profiler's kernels. A tracer
        # may stay attached, and slow every later step.
        self.takes_turns = not devices
        if devices and Profiler.has_attached_cupti:
            context.notes.append(cupti_was_attached())
        self.calls, self.lines = wrappers.Calls(), Lines()
        #: Whether the devices' kernels are recorded. None until the layers' pass has tried.
        self._has_tracer: bool | None = None
        #: For devices that have no tracer.
        self._waits: Waits | None = None
        self.timers = array("q")
        self.printed: list[tuple[int, str]] = []
        self.traces: dict[str, list[str]] = defaultdict(list)
        self.outputs: list[str] = []
        self.work: list[Work] = []
        self._routes: dict[Wrap, dict[int, patches.Function]] = {}
        #: The modules whose `forward` is called directly.
        self._direct: set[int] = set()
        # A module inside compiled code is never called.
        called = {
            number: each for number, (path, each) in enumerate(modules) if not (compiler and compiler.covers(path))
        }
        self._follow(describe(modules), called)
        self._log: Path | None = context.folder / "profiler.log"
        #: The instrument of each phase, while a pass is on.
        self._phases: dict[str, Callable[[], None]] = {}
        self._pass: Pass | None = None
        self._profiler: Profiler | None = None
        self._wanted = Wanted()
        self._file_numbers = itertools.count()
        self._calls_before_piece = 0
        self._has_long_steps = self._shapes_keep_tensors = False
        #: None until a step has been watched.
        self._has_nested_tensors: bool | None = None

    def _follow(self, instruments: Sequence[Instrument], modules: Mapping[int, Any]) -> None:
        """`modules` are those that may be called, by their instrument's place. None is kept alive."""
        self._instruments = [*(Instrument(phase=name) for name in PHASES), *instruments]
        self._reachable = WeakValueDictionary({number + len(PHASES): each for number, each in modules.items()})
        self._index_calls()

    def _index_calls(self) -> None:
        #: By its id, the index of each module that is reached through `Module.__call__`.
        self._indexes = {id(each): index for index, each in self._reachable.items() if index not in self._direct}
        self._routes.clear()

    @property
    def times_operators(self) -> bool:  # type: ignore[override]
        # Compiled code would be compiled again, or run uncompiled, if each operator were waited for.
        return not self.devices or (self._waits is not None and not self._has_compiled_code)

    @property
    def _has_compiled_code(self) -> bool:
        return self.compiler is not None

    @property
    def single(self) -> tuple[Pass, ...]:  # type: ignore[override]
        """One step gives shapes, memory and kernels. The shapes are taken apart only where they must be."""
        last = Pass.KERNELS if self._can_see_libraries and not self._has_long_steps else Pass.MEMORY
        return (Pass.SHAPES, last) if self._follows_threads or self._shapes_keep_tensors else (last,)

    @property
    def _follows_threads(self) -> bool:
        return bool(self.calls.elsewhere) and can_follow_threads()

    @property
    def _can_see_libraries(self) -> bool:
        return not self.devices and libraries.available()

    @contextmanager
    def watching(self) -> Iterator[None]:
        watch = survey.Watch()
        with watch.on(self._reachable, self._in_step):
            yield
        self._direct |= watch.direct
        self._has_nested_tensors = bool(self._has_nested_tensors) or watch.has_nested_tensors
        self._index_calls()
        self.work = [watch.work()]

    def recording(self, pass_: Pass) -> AbstractContextManager[None]:
        self._pass, self.work = pass_, []
        if pass_ is Pass.SURVEY and self.devices:
            return self.watching()
        if pass_ is not Pass.LAYERS:
            return self._profiled(pass_)
        if not self.devices:
            return self._timed()
        if self._has_tracer is None:
            self._try_tracer()
        return self._wrapped(self._waits.timing) if self._waits else self._profiled(pass_)

    def _try_tracer(self) -> None:
        self._has_tracer = has_tracer(self.devices[0], self.context.folder, self._log)
        if not self._has_tracer:
            self._waits = Waits(self.devices, self.calls)
            self.context.notes.append(layers_were_waited_for(self.devices[0].type, self._waits.least_ns()))

    def marking_step(self) -> AbstractContextManager[object]:
        if self._profiler:
            return self._marked_step()
        return self._timed_step() if self._pass is Pass.LAYERS else nullcontext()

    def mark_phase(self, phase: str) -> None:
        is_full = len(self.calls.marked) - self._calls_before_piece > CALLS_IN_A_PIECE
        # Only between tokens is no module's call open. On a device, each new start would lose kernels.
        is_due = phase == "decode" and self._profiler and is_full and not self._wanted.kernels_of
        if is_due and not open_ranges.would_outlast_run():
            self._next_piece()
        if self._phases:
            self._phases[phase]()
            self.lines.change_phase(is_outside_models=phase == OUTSIDE)

    def mark_batch(self) -> None:
        self.lines.change_phase(is_outside_models=True)

    def finish(self) -> Recorded:
        if self._has_long_steps and self._can_see_libraries:
            self.context.notes.append(library_kernels_skipped())
        with (self.context.folder / TIMERS).open("wb") as file:
            self.timers.tofile(file)
        return Recorded(
            [*self._instruments, *self._sites()],
            self.traces,
            self.outputs,
            self._calibration.cost_ns() if self.timers and not self.devices else (0, 0),
            self.calls.shapes,
            self.printed,
            sorted(self.calls.elsewhere),
            has_waited=self._waits is not None,
            lines=list(self.lines.numbers),
        )

    @contextmanager
    def _wrapped(self, wrap: Wrap, left_out: Collection[int] = ()) -> Iterator[None]:
        """`left_out` has the indexes of modules that are reached in another way."""
        if wrap not in self._routes:
            self._routes[wrap] = {key: wrap(patches.plain_call(), index) for key, index in self._indexes.items()}
        routes = {key: route for key, route in self._routes[wrap].items() if self._indexes[key] not in left_out}
        direct = {index: self._reachable[index] for index in self._direct if index in self._reachable}
        with ExitStack() as stack:
            if routes or not left_out:
                stack.enter_context(patches.calls_routed(routes))
            stack.enter_context(patches.forwards_wrapped(direct, self._in_step(wrap)))
            self._phases = {name: wrap(lambda: None, index) for index, name in enumerate(PHASES)}
            stack.callback(self._phases.clear)
            if self.compiler:
                stack.enter_context(self.compiler.wrapped(self._in_step(wrap), self._site_indexes(self.compiler)))
            yield

    def _in_step(self, wrap: Wrap) -> Wrap:
        """For calls that `Module.__call__` does not see, and so cannot sort. Here every thread works for the step."""
        return wrap

    def _sites(self) -> Sequence[Instrument]:
        """Those that are not among the instruments already."""
        return self.compiler.sites if self.compiler else ()

    def _site_indexes(self, compiler: Compiler) -> Sequence[int]:
        return range(len(self._instruments), len(self._instruments) + len(compiler.sites))

    @contextmanager
    def _timed(self) -> Iterator[None]:
        called = {index: each for index, each in self._reachable.items() if index not in self._direct}
        plain = {index: each for index, each in called.items() if patches.is_only_forward(each)}
        with self._wrapped(self.calls.timing, set(plain)), self.calls.forwards_timed(plain):
            del called, plain
            yield
        self._calibrate()

    @cached_property
    def _calibration(self) -> Calibration:
        return Calibration()

    def _calibrate(self) -> None:
        self._calibration.sample()

    @contextmanager
    def _timed_step(self) -> Iterator[None]:
        readings = self.calls.timers
        start = time.perf_counter_ns()
        yield
        end = time.perf_counter_ns()
        indexes = readings[2::3]
        self.work.append(Work(hash(tuple(sorted(indexes))), frozenset(indexes)))
        if not self.timers:
            self.untimed_share = 1 - self._in_leaves_ns(readings) / max(1, end - start)
        self.timers.extend((*readings, end, start, STEP_INDEX))
        readings.clear()

    def _in_leaves_ns(self, readings: list[int]) -> int:
        parents = {index for index, each in enumerate(self._instruments) if not each.leaf}
        calls = zip(readings[::3], readings[1::3], readings[2::3])
        return sum(end - start for end, start, index in calls if index not in parents)

    @contextmanager
    def _marked_step(self) -> Iterator[None]:
        _mark(BEGIN)
        self.lines.mark_caller()
        yield
        _mark(END)

    @contextmanager
    def _profiled(self, pass_: Pass) -> Iterator[None]:
        has_shapes, has_memory = pass_ is self.single[0], pass_ in (Pass.MEMORY, Pass.KERNELS)
        has_outputs = has_shapes and self._can_trace_outputs()
        if has_outputs:
            self.outputs.append(f"outputs-{next(self._file_numbers)}.json")
        self._wanted = Wanted(
            input_shapes=has_shapes or pass_ in (Pass.LAYERS, Pass.OPERATORS, Pass.SURVEY),
            outputs=self.context.folder / self.outputs[-1] if has_outputs else None,
            memory=has_memory,
            kernels_of=self.devices if pass_ is Pass.LAYERS else (),
            all_threads=self._follows_threads and not has_memory,
        )
        self.calls.wants_shapes, self._calls_before_piece = True, 0
        self.calls.marked.clear()
        with ExitStack() as stack:
            stack.enter_context(self._wrapped(self.calls.shaping if has_shapes else self.calls.marking))
            if pass_ is Pass.KERNELS:
                stack.enter_context(libraries.recording(self.printed))
            if pass_ is Pass.OPERATORS and self._waits:
                self._waits.wait()
                stack.enter_context(AfterEachOperator(self._waits))
            stack.enter_context(_stops_marked())
            self._start_profiler()
            try:
                with self.lines.tracing() if has_shapes else nullcontext():
                    yield
            finally:
                self._save_piece()
        pieces, parts = self.work, frozenset(self.calls.marked)
        self.work = [Work(hash(tuple(each.fingerprint for each in pieces)), parts, sum(each.size for each in pieces))]

    def _can_trace_outputs(self) -> bool:
        """The execution trace can crash on a nested tensor, as a TransformerEncoder makes from a padded batch."""
        if self._has_nested_tensors is None:
            return not any(getattr(module, "use_nested_tensor", False) for module in self._reachable.values())
        return not self._has_nested_tensors

    def _start_profiler(self) -> None:
        self._profiler = Profiler(self._wanted, self._log)

    def _next_piece(self) -> None:
        _mark(PAUSE)
        self._save_piece()
        self._has_long_steps, self._calls_before_piece = True, len(self.calls.marked)
        # Later tokens repeat the shapes of the first ones.
        if self._pass is self.single[0]:
            self._wanted, self.calls.wants_shapes = replace(self._wanted, outputs=None, input_shapes=False), False
        self._start_profiler()
        _mark(RESUME)

    def _save_piece(self) -> None:
        profiler, self._profiler = self._profiler, None
        assert profiler and self._pass
        profiler.stop()
        name = f"{self._pass}-{next(self._file_numbers)}.json"
        file = self.context.folder / name
        profiler.save(file)
        if self._pass in (Pass.OPERATORS, Pass.SURVEY, Pass.LAYERS):
            content = file.read_bytes()
            self._shapes_keep_tensors |= _FORWARD_GRADIENTS in content
            if self._pass is not Pass.LAYERS and self.surveys:
                self.work.append(survey.of_trace(content, frozenset()))
        if self._pass is Pass.SURVEY:
            file.unlink()
        else:
            compress_if_large(file)
            self.traces[self._pass.value].append(name)


def _stops_marked() -> AbstractContextManager[object]:
    """The profiler records an operator that checkpointing interrupts as if it had run."""
    stop = getattr(sys.modules.get("torch.utils.checkpoint"), "_StopRecomputationError", None)
    return patched(stop, "__init__", lambda _: lambda *args: _mark(STOP)) if stop else nullcontext()


def _mark(name: str) -> None:
    """An instant. A span could not outlast a piece, nor end inside another."""
    with private_api.span(name):
        pass
