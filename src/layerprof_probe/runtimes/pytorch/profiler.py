"""PyTorch's profiler, from switching it on to a file."""

from __future__ import annotations

import gzip
import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._C._profiler import _ExperimentalConfig

from ...native_output import STDERR, redirected

#: A larger file is compressed, to about a twentieth.
PLAIN_FILE_BYTES = 6 * 2**20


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
        return _ExperimentalConfig(**options)  # type: ignore[arg-type]
    return None


class Profiler:
    """It is on from when it is made."""

    def __init__(self, wanted: Wanted, log: Path) -> None:
        self._log, self._stack = log, ExitStack()
        threads = {"profile_all_threads": True} if wanted.all_threads else {}
        # torch.profiler's own wrapper imports the compiler, which takes seconds.
        self._profile = torch.autograd.profiler.profile(
            use_kineto=True,
            use_device="cuda" if wanted.kernels else None,
            record_shapes=wanted.input_shapes,
            profile_memory=wanted.memory,
            experimental_config=_configuration(trace_only=True, **threads) or _configuration(**threads),
        )
        with redirected(STDERR, log):
            self._stack.enter_context(self._profile)
            if wanted.outputs:
                observer = torch.profiler.ExecutionTraceObserver()
                observer.register_callback(str(wanted.outputs))
                self._stack.callback(observer.unregister_callback)
                observer.start()

    def stop(self) -> None:
        with redirected(STDERR, self._log):
            self._stack.close()

    def save(self, file: Path) -> None:
        with redirected(STDERR, self._log):
            self._profile.export_chrome_trace(str(file))


def compress_if_large(file: Path) -> None:
    """Under the same name: readers go by content."""
    if file.stat().st_size > PLAIN_FILE_BYTES:
        packed = file.with_suffix(".gz")
        with file.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as target:
            shutil.copyfileobj(source, target)
        packed.replace(file)
