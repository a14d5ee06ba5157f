"""PyTorch's profiler, from switching it on to a file."""

from __future__ import annotations

import gzip
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..shared.native_output import STDERR, redirected
from . import private_api

#: A larger file is compressed, to about a twentieth.
PLAIN_FILE_BYTES = 6 * 2**20
_LOG_LEVEL, _ERRORS_ONLY = "KINETO_LOG_LEVEL", 2


@dataclass(frozen=True)
class Wanted:
    input_shapes: bool = False
    #: Where to write the operators' outputs, which only the execution trace has.
    outputs: Path | None = None
    memory: bool = False
    kernels: bool = False
    #: It then records no memory.
    all_threads: bool = False


def can_follow_threads() -> bool:
    return _configuration(profile_all_threads=True) is not None


def _configuration(**options: bool) -> Any:
    """None where this PyTorch lacks one of the options."""
    with suppress(TypeError):
        return private_api.ExperimentalConfig(**options)
    return None


class OwnProfile(torch.autograd.profiler.profile):
    """Can be told from the user's. torch.profiler's own wrapper imports the compiler, which takes seconds."""


class Profiler:
    """It is on from when it is made. With no log, stderr is the user's, and is left alone."""

    def __init__(self, wanted: Wanted, log: Path | None) -> None:
        self._log, self._stack = log, ExitStack()
        threads = {"profile_all_threads": True} if wanted.all_threads else {}
        self._profile = OwnProfile(
            use_kineto=True,
            use_device="cuda" if wanted.kernels else None,
            record_shapes=wanted.input_shapes,
            profile_memory=wanted.memory,
            experimental_config=_configuration(trace_only=True, **threads) or _configuration(**threads),
        )
        with self._quiet():
            if log is None and (wanted.memory or wanted.outputs):
                self._stack.enter_context(_without_native_warnings())
            self._stack.enter_context(self._profile)
            if wanted.outputs:
                observer = torch.profiler.ExecutionTraceObserver()
                observer.register_callback(str(wanted.outputs))
                self._stack.callback(observer.unregister_callback)
                observer.start()

    def stop(self) -> None:
        with self._quiet():
            self._stack.close()

    def save(self, file: Path) -> None:
        with self._quiet():
            self._profile.export_chrome_trace(str(file))

    def _quiet(self) -> AbstractContextManager[object]:
        return redirected(STDERR, self._log) if self._log else _least_logging()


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
