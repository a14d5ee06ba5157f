"""What layerprof asks about a model's values, and what it is told."""

from __future__ import annotations

from dataclasses import dataclass, field

from .notes import Note

#: The file of the inputs that a model came with.
INPUTS = "inputs.npz"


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
    #: The .npz files to run.
    examples: list[str]
    #: Where the other model leaves its tensors for the reference.
    tensors_folder: str
    #: For the other model: the places whose tensors to keep.
    places: list[str] = field(default_factory=list)
    #: For the reference: the pairs to try, and how close the worst output is.
    candidates: list[Candidate] = field(default_factory=list)
    output_sqnr_db: float | None = None
    #: In how many pieces to hold the tensors.
    pieces: int = 1
    #: For the reference: the rows whose effect on the outputs is wanted.
    effect_rows: list[int] = field(default_factory=list)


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
    #: The SQNR of the outputs' worst part, when only this local error is added to the reference.
    effect_db: float | None = None
    #: Filled in by layerprof: the names to give the quantiser, to leave the row in float. Its own come first.
    float_nodes: list[str] = field(default_factory=list)


@dataclass
class Examined:
    #: A second plain run against the first, and a tapped run against a plain one.
    repeat_sqnr_db: float | None = None
    tapped_sqnr_db: float | None = None
    #: The first place whose value changes from run to run.
    first_unsteady: str | None = None
    rows: list[RowError] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


#: Equal tensors have no error to divide by, and get this. Rounding in float32 alone gives about 140.
EQUAL_DB = 300.0
#: Two runs this close are the same but for the order of a sum.
SAME_DB = 90.0
