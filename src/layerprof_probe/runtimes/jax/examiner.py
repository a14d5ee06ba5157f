"""A JAX function's outputs. Its layers are inside a compiled program, where their values cannot be seen."""

from __future__ import annotations

from ..base import Arrays, Context, Examiner, Live
from .call import named_arrays, on_host
from .workload import FunctionWorkload


class FunctionExaminer(Examiner):
    def __init__(self, context: Context, live: Live) -> None:
        self._workload = FunctionWorkload(context, live)
        self._inputs = on_host(self._workload.call.inputs())

    def inputs(self) -> Arrays:
        return self._inputs

    def outputs(self, example: Arrays) -> Arrays:
        result = self._workload.result_for(self._workload.fitted(example))
        outputs = on_host(named_arrays("output", result))
        return {name: array for name, array in outputs.items() if array.dtype.kind in "fiub"}
