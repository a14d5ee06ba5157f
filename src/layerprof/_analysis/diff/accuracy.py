"""How close B's values are to A's, and what follows from that."""

from dataclasses import dataclass, field
from enum import StrEnum

import polars as pl

from layerprof_probe.protocol.examination import SAME_DB, RowError
from layerprof_probe.protocol.notes import Note

from ..._model.table import Table

OUTPUT_COLUMNS = ["name", "cosine", "sqnr_db", "max_abs_error", "top1_agreement_pct"]
#: From this cosine and SQNR, outputs are called close.
CLOSE_COSINE, LEAST_CLOSE_DB = 0.99, 15


class Basis(StrEnum):
    """What the values were compared on."""

    EXAMPLES = "examples"
    GIVEN = "the given inputs"
    OWN = "A's own inputs"
    RANDOM = "random inputs"


@dataclass(frozen=True)
class Output:
    name: str
    cosine: float | None = None
    sqnr_db: float | None = None
    max_abs_error: float | None = None
    top1_agreement_pct: float | None = None

    @property
    def is_close(self) -> bool:
        """A cosine is blind to scale, so the error must be as small as that cosine implies."""
        return (self.cosine or 0) >= CLOSE_COSINE and (self.sqnr_db or 0) >= LEAST_CLOSE_DB


@dataclass
class Accuracy:
    outputs: list[Output] = field(default_factory=list)
    #: Each example's worst output, named by the example's file, since the outputs' figures pool all examples.
    examples: list[Output] = field(default_factory=list)
    rows: list[RowError] = field(default_factory=list)
    #: Why the outputs cannot be trusted to agree, whatever their figures. Any of these breaks an accuracy rule.
    faults: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    basis: Basis | None = None
    example_count: int = 0
    #: Whether a side was a model in the caller's process.
    is_live: bool = False

    def worst(self, figure: str) -> Output | None:
        known = [each for each in self.outputs if getattr(each, figure) is not None]
        return min(known, key=lambda each: getattr(each, figure), default=None)

    @property
    def are_same(self) -> bool:
        return not self.faults and all((each.sqnr_db or 0) >= SAME_DB for each in self.outputs)

    @property
    def are_close(self) -> bool:
        return not self.faults and all(each.is_close for each in self.outputs)

    def table(self) -> Table:
        frame = pl.DataFrame([vars(each) for each in self.outputs], infer_schema_length=None)
        return Table.of("outputs", frame, OUTPUT_COLUMNS, OUTPUT_COLUMNS, "No outputs were compared.")
