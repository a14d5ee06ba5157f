"""What JAX and TensorFlow share in a script: a profiler that writes XSpaces, and calls that return early."""

from __future__ import annotations

import queue
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...protocol.messages import Pass
from ...script.device_time import Device
from ...script.lock_wait import PromptLock, wake_on_time
from ..base import Context, Recorder

#: The names of events in a trace: a step; and the instant at which the phase that follows begins.
STEP_MARK, PHASE_MARK = "layerprof step", "layerprof phase "


class CallsRecorder(Recorder):
    """The layers' pass has its steps in a row, and waits for each call in them, so that its work lies within it."""

    takes_turns = False

    def __init__(self, context: Context, is_on_cpu: bool) -> None:
        self.context, self.slows_later_steps = context, not is_on_cpu
        self.traces: list[str] = []

    @abstractmethod
    def tracing(self, folder: Path) -> AbstractContextManager[object]: ...

    @abstractmethod
    def event(self, name: str) -> AbstractContextManager[object]: ...

    @contextmanager
    def recording(self, pass_: Pass) -> Iterator[None]:
        folder = self.context.folder / f"trace-{len(self.traces)}"
        with self.tracing(folder):
            self.uses_profiler = True
            try:
                yield
            finally:
                self.uses_profiler = False
        self.traces += [str(file.relative_to(self.context.folder)) for file in folder.rglob("*.xplane.pb")]

    def marking_step(self) -> AbstractContextManager[object]:
        return self.event(STEP_MARK)

    def mark_phase(self, phase: str) -> None:
        if self.uses_profiler:
            with self.event(PHASE_MARK + phase):
                pass


@dataclass
class _Result:
    done: threading.Event = field(default_factory=threading.Event)
    reached_ns: int = 0

    def note_ready(self) -> None:
        self.reached_ns = self.reached_ns or time.perf_counter_ns()


class WaitedResults(Device):
    """A runtime with no events of its own. A thread waits for a small result of each call, and notes the time."""

    may_share_cores = True

    def __init__(self, wait: Callable[[Any], object]) -> None:
        self._wait, self._lock = wait, PromptLock()
        self._latest = _Result()
        self._latest.done.set()
        self._queue: queue.SimpleQueue[tuple[Any, _Result] | None] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="layerprof", daemon=True).start()

    def follow(self, value: Any) -> None:
        self._lock.ask()
        self._latest = _Result()
        self._queue.put((value, self._latest))

    def note_latest_is_ready(self) -> None:
        """For when the script has waited for it. The script then has the core, and our thread would be late."""
        self._latest.note_ready()

    def wait(self) -> None:
        self._latest.done.wait()

    def close(self) -> None:
        self._queue.put(None)
        self._lock.close()

    def mark(self) -> object:
        return self._latest

    def reached_ns(self, marks: Sequence[Any]) -> list[int]:
        self.wait()
        return [mark.reached_ns for mark in marks]

    def _run(self) -> None:
        wake_on_time()
        while entry := self._queue.get():
            # The script meets the same error when it uses the result.
            with suppress(Exception):
                self._wait(entry[0])
            entry[1].note_ready()
            entry[1].done.set()
