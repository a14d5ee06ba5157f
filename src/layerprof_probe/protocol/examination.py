"""What layerprof asks about a model's values, and what it is told."""

from __future__ import annotations

from dataclasses import dataclass, field

from .notes import Note

EXAMINATION, INPUTS = "examination.json", "inputs.npz"


def outputs_file(example: int) -> str:
    return f"outputs-{example}.npz"


@dataclass(frozen=True)
class Candidate:
    """A place in each model that may hold the same result of an aligned row."""

    row: int
    #: A row whose layers do not run one after another has a result for each stretch of them.
    stretch: int
    reference: str
    other: str
    #: Whether the names alone say that the two are the same tensor. Otherwise the values must say so.
    is_sure: bool


@dataclass(frozen=True)
class Examination:
    #: The .npz files to run. With none, the model's own inputs.
    examples: list[str] = field(default_factory=list)
    #: For the other model: the places whose tensors to keep in the folder.
    places: list[str] = field(default_factory=list)
    #: For the reference: that folder, the pairs to try, and how close the worst output is.
    other_folder: str | None = None
    candidates: list[Candidate] = field(default_factory=list)
    output_sqnr_db: float | None = None
    #: How many of the examples to tap, and in how many pieces.
    tapped: int = 1
    pieces: int = 1


@dataclass(frozen=True)
class RowError:
    row: int
    #: None where a side's values are not finite.
    sqnr_db: float | None
    local_sqnr_db: float | None
    #: The local error's median over the channels.
    channel_sqnr_db: float | None
    #: The sides that have NaN there, or infinity that the other lacks: "A", "B" or both.
    not_finite: str = ""


@dataclass
class Examined:
    #: Whether the runtime can give its values at all.
    is_supported: bool = True
    #: A second plain run against the first, and a tapped run against a plain one.
    repeat_sqnr_db: float | None = None
    tapped_sqnr_db: float | None = None
    #: The first place whose value changes from run to run.
    first_unsteady: str | None = None
    rows: list[RowError] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
