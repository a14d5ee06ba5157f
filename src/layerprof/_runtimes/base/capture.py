"""What the probe left in its folder, as a runtime's live reader sees it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from layerprof_probe.protocol.messages import Pass, Result, Step

from ..._decode.source import Source
from ..._model.manifest import Manifest
from ..._model.trace import Trace

Recorded = TypeVar("Recorded")
#: The first of these that a run has gives the shapes.
SHAPES_PASSES = (Pass.SHAPES, Pass.KERNELS, Pass.MEMORY)


@dataclass(frozen=True)
class Capture:
    folder: Path
    result: Result
    manifest: Manifest

    def source(self, name: str) -> Source:
        return Source(self.folder / name)

    def steps(self, *passes: Pass) -> list[Step]:
        return [step for step in self.result.steps if step.pass_ in passes]

    def recorded(self, shape: type[Recorded]) -> Recorded:
        return msgspec.convert(self.result.recorded, shape)


@dataclass(frozen=True)
class PassTrace:
    pass_: Pass
    trace: Trace
    #: The probe's record of each step in the trace, in order.
    steps: list[Step]
