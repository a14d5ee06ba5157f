"""A model's outputs on an example."""

from __future__ import annotations

from pathlib import Path

from ..inputs import shared_inputs
from ..protocol.errors import Refusal, first_line, out_of_memory
from ..protocol.examination import INPUTS
from ..runtimes.base import Arrays, Workload


def save_outputs(workload: Workload, example: str, file: str) -> None:
    shared_inputs.write(file, outputs_on(workload, example))


def outputs_on(workload: Workload, file: str) -> Arrays:
    example = shared_inputs.read(file)
    try:
        workload.use(example)
        return workload.outputs()
    except Refusal:
        raise
    except Exception as error:
        if out_of_memory(error) or Path(file).name == INPUTS:
            raise
        raise Refusal(f"The model does not accept the example {file}: {first_line(error)}.") from None
