"""Makes OpenVINO's form of an ONNX graph."""

from __future__ import annotations

from ...protocol.errors import Refusal, out_of_memory
from ...protocol.transforms import Call
from ..base import Job
from ..shared import recipes
from . import recipe_steps
from .failures import reason


def build(job: Job) -> Call:
    try:
        return recipes.run(recipe_steps.convert, job.source, job)
    except RuntimeError as error:
        if out_of_memory(error):
            raise
        raise Refusal(f"OpenVINO cannot read it: {reason(error)}.") from None
