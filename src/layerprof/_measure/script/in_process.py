"""Records a block of code, or a function, in this process."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from layerprof_probe.protocol.errors import first_line
from layerprof_probe.protocol.messages import Request, ScriptRequest
from layerprof_probe.protocol.options import Options
from layerprof_probe.protocol.step_counts import RUNS, WARMUP
from layerprof_probe.script.calls import Priority, Signal
from layerprof_probe.script.observer import Observer

from ..._model.errors import InputError, ModelError
from ..._model.recording import Recording
from ..cpu_peaks import with_peaks
from ..results import staged
from ..scratch import temporary_folder
from . import result

#: Its patches are the whole process's.
_only_one = threading.Lock()


@contextmanager
def observing(request: ScriptRequest, runs: int | None = None) -> Iterator[Observer]:
    if not _only_one.acquire(blocking=False):
        raise InputError("A recording is already under way in this process. End it first.")
    try:
        with temporary_folder() as folder:
            staged(Request(), folder)
            observer = Observer(request, folder, runs)
            try:
                observer.start()
                yield observer
            finally:
                observer.finish()
    finally:
        _only_one.release()


def finished(observer: Observer, title: str, may_benchmark: bool = False) -> Recording:
    """A block may be part of a live server, whose cores a benchmark would take."""
    observer.finish()
    return with_peaks(result.read(observer.folder, title), lambda *progress: None, may_benchmark)


def measure_function(function: Callable[..., Any], inputs: Any, options: Options) -> Recording:
    """Each call is a step."""
    name = getattr(function, "__name__", type(function).__name__)
    if others := options.settings().keys() - {"runs", "warmup"}:
        raise InputError(f"{name} runs its models itself, so it takes no {' or '.join(sorted(others))}. Leave it out.")
    named = inputs if isinstance(inputs, Mapping) else {}
    listed = () if inputs is None or isinstance(inputs, Mapping) else inputs if isinstance(inputs, tuple) else (inputs,)
    runs, warmup = options.runs or RUNS, WARMUP if options.warmup is None else options.warmup
    call = Signal("call", Priority.MARK, f"call of {name}")
    with observing(ScriptRequest(skip=warmup + 1), runs) as observer:
        observer.signal(call)
        # Calls that cannot be counted, as under the user's own profiler, would never complete the passes.
        for _ in range(warmup + 4 * runs + 20):
            try:
                function(*listed, **named)
            except Exception as error:
                raise ModelError(f"{name} failed with {type(error).__name__}: {first_line(error)}.") from error
            observer.signal(call)
            if not observer.is_on:
                break
        return finished(observer, name, may_benchmark=True)
