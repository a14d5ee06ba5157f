"""JAX: a compiled function, run plain and under XLA's profiler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..base import Context, Live, Package, Spec, Workload
from . import functions

if TYPE_CHECKING:
    from ...script.observer import Observer

#: The name of the program by which a script's results are waited for.
OWN_PROGRAM = "layerprof_result"
#: XLA sizes its CPU thread pools by the first of these that is set.
THREAD_VARIABLES = ("PJRT_NPROC", "NPROC")
#: A kernel in a command buffer is traced without its instruction (xprof issue 3070).
FLAGS_VARIABLE, NO_COMMAND_BUFFERS = "XLA_FLAGS", "--xla_gpu_enable_command_buffer="


@dataclass(frozen=True)
class Recorded:
    #: A file of XSpace for each time that the profiler was on.
    traces: list[str]


def _open(context: Context, live: Live | None) -> Workload:
    from .workload import FunctionWorkload

    assert live
    return FunctionWorkload(context, live)


def _watch(observer: Observer) -> None:
    from .watcher import Watcher

    Watcher(observer).start()


SPEC = Spec(
    name="jax",
    packages=(
        Package("jax", "pip install jax (the extra layerprof[jax])", "JAX", ("jax",)),
        Package("flax", "pip install flax"),
    ),
    class_packages=functions.PACKAGES,
    claims=functions.is_of_jax,
    thread_variables=THREAD_VARIABLES[:1],
    flags={FLAGS_VARIABLE: NO_COMMAND_BUFFERS},
    open=_open,
    watch=_watch,
)
