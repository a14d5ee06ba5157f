"""What a tuning found. It is saved as JSON, and holds no example and no output."""

from dataclasses import dataclass, field
from enum import StrEnum

import msgspec
import polars as pl

from layerprof_probe.protocol.notes import Note

from ..._model.ideas import Edit
from ..._model.table import Table
from ..._model.version import __version__
from ..diff.accuracy import Estimate
from ..diff.speed import Speed

TUNE_COLUMNS = [
    "name", "status", "chosen", "latency_us", "speedup", "speedup_low", "speedup_high", "cosine", "sqnr_db",
    "top1_agreement_pct", "metric", "examples", "held_out", "runtime", "file_bytes", "reason",
    "gradient_error_pct", "loss_error_pct", "extra_bytes", "startup_us", "alters", "location", "edit",
]  # fmt: skip
LAYER_COLUMNS = ["name", "a_us", "b_us", "delta_us", "a_precision", "b_precision", "category"]
ORIGINAL = "original"
_COLUMN_OF_RULE = {"top1": "top1_agreement_pct", "metric": "metric", "sqnr": "sqnr_db"}


class Status(StrEnum):
    OK = "ok"
    REJECTED = "rejected"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class ScriptCosts:
    """What a change to a script does besides changing its speed."""

    #: Of the first step's gradients, or else its outputs, and of the worst step's loss.
    gradient_error_pct: float | None
    loss_error_pct: float | None
    extra_bytes: int | None
    startup_us: float | None
    alters: list[str]


@dataclass(frozen=True)
class Trial:
    name: str
    runtime: str
    status: Status
    reason: Note | None = None
    speedup: Estimate | None = None
    cosine: float | None = None
    sqnr_db: float | None = None
    top1_agreement_pct: float | None = None
    metric: float | None = None
    #: Those that its figures are from, and whether the search never saw them.
    examples: int | None = None
    held_out: bool = False
    file_bytes: int | None = None
    #: Whether it broke a rule and, if so, about the share of its error's power that the rules allow.
    allowed_noise: float | None = None
    #: Whether it was dropped for its speed before it had been judged.
    is_dropped: bool = False
    #: On the first examples, which all variants have run.
    first_sqnr_db: float | None = None
    #: The places, among the search's examples, of those that it changed most.
    worst_examples: list[int] = field(default_factory=list)
    #: Of a change to a script.
    edits: list[Edit] = field(default_factory=list)
    costs: ScriptCosts | None = None


@dataclass(frozen=True)
class LayerPair:
    name: str | None
    a_us: float | None
    b_us: float | None
    delta_us: float | None
    a_precision: str | None
    b_precision: str | None
    category: str | None


@dataclass(frozen=True)
class Winner:
    name: str
    #: Against the original, in fresh processes.
    speed: Speed
    #: What each rule found on the held-out examples, with the rule.
    checks: list[tuple[str, Note]]
    layers: list[LayerPair] = field(default_factory=list)


class Tuning(msgspec.Struct, kw_only=True):
    #: The format's version. It comes first, since the file is known by it.
    layerprof_tuning: int = 1
    layerprof_version: str = __version__
    model: str
    #: What it was measured on.
    machine: str
    rules: list[str]
    original_us: float
    trials: list[Trial]
    winner: Winner | None
    notes: list[Note]
    #: The lines that load the winner, or that change the original into it.
    code: list[str] = []
    recipe: str = ""
    #: The winner's file, and the digest of each file that was written beside this one.
    model_file: str | None = None
    files: dict[str, str] = {}
    is_script: bool = False
    #: The code at each line that the winner changes.
    lines: dict[str, str] = {}

    @property
    def chosen(self) -> str:
        return self.winner.name if self.winner else ORIGINAL


def table(tuning: Tuning) -> Table:
    """In the order in which they were tried."""
    rows = []
    for trial in tuning.trials:
        speedup = trial.speedup and trial.speedup.value
        low, high = (trial.speedup and trial.speedup.interval) or (None, None)
        own: dict[str, object] = {}
        own |= {"speedup": speedup, "speedup_low": low, "speedup_high": high, "status": trial.status.value}
        own |= {"latency_us": speedup and tuning.original_us / speedup, "chosen": trial.name == tuning.chosen}
        own |= {"reason": trial.reason and trial.reason.text}
        if trial.edits:
            own |= vars(trial.costs) if trial.costs else {}
            own |= {"location": trial.edits[0].location, "edit": " ".join(map(_with_location, trial.edits))}
        rows.append({column: (vars(trial) | own).get(column) for column in TUNE_COLUMNS})
    if tuning.is_script:
        brief = ["name", "status", "speedup", "latency_us", "gradient_error_pct", "extra_bytes", "startup_us", "chosen"]
        return Table.of("tune", pl.DataFrame(rows, infer_schema_length=None), TUNE_COLUMNS, brief)
    ruled = [
        column for start, column in _COLUMN_OF_RULE.items() if any(each.startswith(start) for each in tuning.rules)
    ]
    brief = list(
        dict.fromkeys(["name", "status", "speedup", *ruled, "cosine", "top1_agreement_pct", "latency_us", "chosen"])
    )
    return Table.of("tune", pl.DataFrame(rows, infer_schema_length=None), TUNE_COLUMNS, brief)


def _with_location(edit: Edit) -> str:
    return f"{edit.location}: {edit.text}" if edit.location else edit.text


def layers(winner: Winner) -> Table:
    frame = pl.DataFrame([vars(each) for each in winner.layers], schema=LAYER_COLUMNS, infer_schema_length=None)
    return Table.of("tuned layers", frame, LAYER_COLUMNS, LAYER_COLUMNS)
