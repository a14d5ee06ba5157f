"""A model's outputs on an example, and whether they are the same in every run."""

from __future__ import annotations

from pathlib import Path

from ..inputs import shared_inputs
from ..protocol.errors import Refusal, first_line, out_of_memory
from ..protocol.examination import INPUTS, SAME_DB
from ..protocol.values import Steadiness
from ..runtimes.base import Arrays, Workload
from .error import agreement_db


def outputs_on(workload: Workload, file: str, reference: str | None = None, name: str | None = None) -> Arrays:
    """`reference` is the file of another model's outputs on the example, and `name` what the user calls the example."""
    example = shared_inputs.read(file)
    try:
        workload.use(example)
        return workload.outputs_along(reference) if reference else workload.outputs()
    except Exception as error:
        is_own_input = name is None and Path(file).name == INPUTS
        if out_of_memory(error) or is_own_input:
            raise
        reason = str(error) if isinstance(error, Refusal) else f"{first_line(error)}."
        raise Refusal(f"The model does not accept the example {name or file}: {reason}") from None


def steadiness(workload: Workload, file: str, name: str | None) -> Steadiness:
    def two_runs_db() -> float:
        first, second = (outputs_on(workload, file, name=name) for _ in range(2))
        return agreement_db([first], [second])

    sqnr_db = two_runs_db()
    if sqnr_db >= SAME_DB:
        return Steadiness(sqnr_db)
    layers = workload.random_layers()
    return Steadiness(sqnr_db, layers, is_seeded=workload.fix_seed() and two_runs_db() >= SAME_DB)
