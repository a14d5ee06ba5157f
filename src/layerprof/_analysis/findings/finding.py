"""A finding, as data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from layerprof_probe.protocol.notes import Note

from ..._model.topics import FindingKind

#: The arguments of the sentences in `text/evidence.py` that are names of ranges.
_RANGE_ROLES = ("range_name", "inner_range")
#: Those that can be names of layers. An operator outside modules is named by its type.
_LAYER_ROLES = ("layer", "layer_type", "slow_type", "types")
#: A lower precision adds casts and may cost accuracy, so plain waste of the same size comes first.
_WEIGHTS = {
    FindingKind.WHERE_THE_TIME_IS: 1 / 8,
    FindingKind.DOMINANT_LAYER: 1 / 8,
    FindingKind.FLOAT32_PRODUCTS: 1 / 3,
}


class NamedLayer(NamedTuple):
    name: str
    #: Layers of several phases share a name. None stands for the slowest of them.
    phase: str | None = None
    #: The `layer` of those with this name that the finding is about, slowest first. With none, the slowest stands.
    members: Sequence[int] = ()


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
    #: What following the advice should win, where a measurement gives a basis for that.
    gain_us: float | None = None
    location: str | None = None
    #: False where nothing is known that would help.
    has_remedy: bool = True

    @property
    def priority_us(self) -> float:
        """With no basis for a gain, a fault counts for half of its bound, and mere size for far less."""
        if self.gain_us is not None:
            return self.gain_us
        return (self.cost_us or 0) * (_WEIGHTS.get(self.kind, 1 / 2) if self.has_remedy else 1 / 100)

    @property
    def subjects(self) -> dict[str, list[str]]:
        """The names that it is about, by their role."""
        return self.evidence.subjects | {"layers": list(dict.fromkeys(layer.name for layer in self.layers))}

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
