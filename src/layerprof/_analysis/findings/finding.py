"""A finding, as data."""

from dataclasses import dataclass
from typing import NamedTuple

from layerprof_probe.protocol.notes import Note

from ..._model.topics import FindingKind

#: The arguments of the sentences in `text/evidence.py` that are names of ranges.
_RANGE_ROLES = ("range_name", "inner_range")
#: Those that can be names of layers. An operator outside modules is named by its type.
_LAYER_ROLES = ("layer", "layer_type", "slow_type", "types")


class NamedLayer(NamedTuple):
    name: str
    #: Layers of several phases share a name. None stands for the slowest of them.
    phase: str | None = None


@dataclass(frozen=True)
class Finding:
    kind: FindingKind
    evidence: Note
    advice: str
    #: The command that would test the advice, if there is one.
    trial: str | None
    layers: list[NamedLayer]
    #: The share of a step, or of the peak memory, that could be won.
    stake_pct: float
    cost_us: float | None = None
    cost_bytes: int | None = None

    @property
    def subjects(self) -> dict[str, list[str]]:
        """The names that it is about, by their role."""
        return self.evidence.subjects | {"layers": [layer.name for layer in self.layers]}

    @property
    def figures(self) -> dict[str, float]:
        return self.evidence.figures

    @property
    def ranges(self) -> list[str]:
        return self._named_as(_RANGE_ROLES)

    @property
    def layers_in_evidence(self) -> list[str]:
        return self._named_as(_LAYER_ROLES)

    def _named_as(self, roles: tuple[str, ...]) -> list[str]:
        return [name for role in roles for name in self.subjects.get(role, [])]
