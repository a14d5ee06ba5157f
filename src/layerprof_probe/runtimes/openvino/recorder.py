"""OpenVINO's counters, in a twin of the compiled model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ...protocol.messages import Pass
from ..base import Context, Recorder
from . import Counter, Recorded, graphs
from .notes import output_shapes_changed

if TYPE_CHECKING:
    from .workload import OpenVinoWorkload

#: A larger model is not compiled twice at once: the plain one is dropped before the twin is made.
LARGE_BYTES = 256 * 2**20
_MICROSECOND = timedelta(microseconds=1)


class OpenVinoRecorder(Recorder):
    def __init__(self, context: Context, workload: OpenVinoWorkload) -> None:
        self._notes, self._workload = context.notes, workload
        self._output_shapes: set[str] = set()
        self._counters: dict[str, Counter] = {}
        self.takes_turns = graphs.weight_bytes(workload.model) <= LARGE_BYTES
        self._twin: Any = None
        if self.takes_turns:
            self._open_twin()

    def _open_twin(self) -> None:
        self._compiled = self._workload.compile(has_counters=True)
        self._twin = self._compiled.create_infer_request()
        # A first run prepares the kernels.
        with self.recording(Pass.LAYERS), self.marking_step():
            self._workload.step()

    @contextmanager
    def recording(self, pass_: Pass) -> Iterator[None]:
        if self._twin is None:
            self._workload.runner = None
            self._open_twin()
        plain, self._workload.runner = self._workload.runner, self._twin
        try:
            yield
        finally:
            self._workload.runner = plain

    @contextmanager
    def marking_step(self) -> Iterator[None]:
        """The counters are means that cannot be reset, so they are read after every run."""
        yield
        self._output_shapes.add(str([tensor.shape for tensor in self._twin.output_tensors]))
        latest: dict[str, Any] = {}
        # The nodes that were fused into another follow it, and may have its name.
        for entry in self._twin.profiling_info:
            latest.setdefault(entry.node_name, entry)
        for name, entry in latest.items():
            counter = self._counters.setdefault(name, Counter(entry.node_type, []))
            counter.means_us.append(entry.real_time // _MICROSECOND)

    def finish(self) -> Recorded:
        workload = self._workload
        if len(self._output_shapes) > 1:
            self._notes.append(output_shapes_changed())
        shapes = [workload.feed[slot.name].shape for slot in workload.slots]
        operations, nodes = graphs.as_read(workload.model, shapes), graphs.as_run(self._compiled)
        return Recorded(str(workload.file.absolute()), operations, nodes, self._counters)
