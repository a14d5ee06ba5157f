"""PyTorch's profiler, from switching it on to a file."""

from __future__ import annotations

import gzip
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import get_ident, main_thread
from typing import Any

import torch

from ...script.lock_wait import is_alone
from ..shared.native_output import STDERR, redirected, without_line
from . import accelerator, open_ranges, private_api

#: A larger file is compressed, to about a twentieth.
PLAIN_FILE_BYTES = 6 * 2**20
#: A tracer may lose its first kernels, so it is tried on several.
TRIAL_KERNELS = 50
#: Enough for a thread to finish a call of some microseconds, even if it has to wait for a core.
LEAVING_SECONDS = 0.1
#: Kineto prints this if it first starts in a worker thread. It is about traces that a daemon asks for.
_FALSE_ALARM = b"ERROR: External init callback must run in same thread"
_LOG_LEVEL, _ERRORS_ONLY = "KINETO_LOG_LEVEL", 2


@dataclass(frozen=True)
class Wanted:
    input_shapes: bool = False
    #: Where to write the operators' outputs, which only the execution trace has.
    outputs: Path | None = None
    memory: bool = False
    #: The devices whose kernels to record.
    kernels_of: Sequence[Any] = ()
    #: It then records no memory.
    all_threads: bool = False


def can_follow_threads() -> bool:
    return _configuration(profile_all_threads=True) is not None


def _configuration(**options: bool) -> Any:
    """None where this PyTorch lacks one of the options."""
    with suppress(TypeError):
        return private_api.ExperimentalConfig(**options)
    return None


def has_tracer(device: Any, folder: Path, log: Path | None) -> bool:
    """Only a trial tells: a tracer may be listed, start, and record no kernel."""
    listed = {activity.name.lower() for activity in torch.profiler.supported_activities()}
    is_plug_in = device.type == private_api.plug_in_device()
    if device.type not in listed and not (is_plug_in and "privateuse1" in listed):
        return False
    file = folder / "trial.json"
    try:
        profiler = Profiler(Wanted(kernels_of=[device]), log)
    except RuntimeError:
        return False
    launch_trial_kernels(device)
    profiler.stop()
    profiler.save(file)
    return re.search(rb'"cat":\s*"kernel"', file.read_bytes()) is not None


def launch_trial_kernels(device: Any) -> None:
    numbers = torch.zeros(8, device=device)
    for _ in range(TRIAL_KERNELS):
        torch.add(numbers, 1)
    accelerator.wait([device])


class OwnProfile(torch.autograd.profiler.profile):
    """Can be told from the user's. torch.profiler's own wrapper imports the compiler, which takes seconds."""


class Profiler:
    """It is on from when it is made. With no log, stderr is the user's, and is left alone."""

    #: Whether one has traced CUDA in this process. CUPTI then stays attached (PyTorch issue 146604).
    has_attached_cupti = False
    _has_started = False

    def __init__(self, wanted: Wanted, log: Path | None) -> None:
        self._log, self._stack, self._devices = log, ExitStack(), wanted.kernels_of
        self.thread = get_ident()
        device_type = wanted.kernels_of[0].type if wanted.kernels_of else None
        if device_type == "cuda" and torch.version.cuda and os.environ.get("TEARDOWN_CUPTI") != "1":
            Profiler.has_attached_cupti = True
        threads = {"profile_all_threads": True} if wanted.all_threads else {}
        self._profile = OwnProfile(
            use_kineto=True,
            use_device=device_type,
            record_shapes=wanted.input_shapes,
            profile_memory=wanted.memory,
            experimental_config=_configuration(trace_only=True, **threads) or _configuration(**threads),
        )
        with self._quiet():
            if log is None and (wanted.memory or wanted.outputs):
                self._stack.enter_context(_without_native_warnings())
            may_complain = log is None and not Profiler._has_started and self.thread != main_thread().ident
            Profiler._has_started = True
            with without_line(STDERR, _FALSE_ALARM) if may_complain else nullcontext():
                self._profile.__enter__()
            self._stack.callback(self._disable)
            if wanted.outputs:
                observer = torch.profiler.ExecutionTraceObserver()
                observer.register_callback(str(wanted.outputs))
                self._stack.callback(_remove, observer)
                observer.start()
            self._stack.enter_context(open_ranges.ended_with_run())

    def stop(self) -> None:
        # PyTorch waits for the current device only, and would lose the others' last kernels.
        accelerator.wait(self._devices)
        with self._quiet():
            self._stack.close()

    def _disable(self) -> None:
        """Only its own thread can end a run, and Kineto crashes at exit if one is on. But a new run cancels it."""
        if get_ident() == self.thread:
            self._profile.__exit__(None, None, None)
        else:
            # PyTorch 2.6 raises here, and exits cleanly all the same.
            with suppress(RuntimeError), OwnProfile(use_kineto=True):
                pass

    def save(self, file: Path) -> None:
        with self._quiet():
            self._profile.export_chrome_trace(str(file))

    def _quiet(self) -> AbstractContextManager[object]:
        return redirected(STDERR, self._log) if self._log else _least_logging()


def _remove(execution_trace: Any) -> None:
    """It is called in every thread's operators, and is freed without a wait for those that are still in it."""
    execution_trace.stop()
    if not is_alone():
        time.sleep(LEAVING_SECONDS)
    execution_trace.unregister_callback()


@contextmanager
def _least_logging() -> Iterator[None]:
    """Kineto reads this once, as it first starts. Below 6 it prints a line for each start and stop."""
    is_ours = _LOG_LEVEL not in os.environ
    os.environ.setdefault(_LOG_LEVEL, "6")
    try:
        yield
    finally:
        if is_ours:
            del os.environ[_LOG_LEVEL]


@contextmanager
def _without_native_warnings() -> Iterator[None]:
    """PyTorch warns of each execution trace, and of frees of older blocks. Python has no switch for that."""
    level = private_api.native_log_level()
    before, level.value = level.value, max(level.value, _ERRORS_ONLY)
    try:
        yield
    finally:
        level.value = before


def compress_if_large(file: Path) -> None:
    """Under the same name: readers go by content."""
    if file.stat().st_size > PLAIN_FILE_BYTES:
        packed = file.with_suffix(".gz")
        with file.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as target:
            shutil.copyfileobj(source, target)
        packed.replace(file)
