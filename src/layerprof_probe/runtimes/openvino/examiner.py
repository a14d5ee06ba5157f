"""A model's outputs. Its layers are not tapped, since making a tensor an output changes what OpenVINO fuses."""

from __future__ import annotations

from ...inputs import shared_inputs
from ..base import Arrays, Context, Examiner
from .loading import port_name
from .workload import OpenVinoWorkload


class OpenVinoExaminer(Examiner):
    def __init__(self, context: Context) -> None:
        self._context, self._workload = context, OpenVinoWorkload(context)

    def inputs(self) -> Arrays:
        return self._workload.feed

    def outputs(self, example: Arrays) -> Arrays:
        workload = self._workload
        feed = shared_inputs.for_graph(example, workload.slots, self._context.request.batch, self._context.notes)
        named = zip(map(port_name, workload.model.outputs), workload.run(feed))
        return {name: value for name, value in named if value.dtype.kind in "fiub"}
