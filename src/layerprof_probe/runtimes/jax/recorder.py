"""XLA's profiler."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

import jax

from ...protocol.errors import Refusal, first_line
from ...protocol.messages import Pass
from ..base import Context, Recorder
from ..shared.xla_script import STEP_MARK
from . import Recorded

if TYPE_CHECKING:
    from .workload import FunctionWorkload


class TraceRecorder(Recorder):
    def __init__(self, context: Context, workload: FunctionWorkload) -> None:
        self._folder, self._workload = context.folder, workload
        self._traces: list[str] = []
        # An accelerator's tracer is slow to start, and may leave its hooks in the driver.
        self.takes_turns = workload.device.platform == "cpu"

    @contextmanager
    def recording(self, pass_: Pass) -> Iterator[None]:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        # The HLO is that of every program in the process, so it is written again only if there are new ones.
        options.enable_hlo_proto = not self._traces or self._workload.recompiles > 0
        folder = self._folder / f"trace-{len(self._traces)}"
        try:
            jax.profiler.start_trace(folder, profiler_options=options)
        except RuntimeError as error:
            raise Refusal(f"JAX's profiler did not start: {first_line(error)}. Stop any other trace first.") from None
        try:
            yield
        finally:
            jax.profiler.stop_trace()
        self._traces += [str(file.relative_to(self._folder)) for file in folder.rglob("*.xplane.pb")]

    def marking_step(self) -> AbstractContextManager[object]:
        return jax.profiler.TraceAnnotation(STEP_MARK)

    def finish(self) -> Recorded:
        return Recorded(self._traces)
