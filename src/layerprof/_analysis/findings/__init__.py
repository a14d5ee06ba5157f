"""The `findings` table: where time could be won, at most how much, the evidence, and what to change."""

from dataclasses import asdict

import polars as pl

from ..._model.columns import COLUMNS
from ..._model.recording import Recording
from ..._model.schema import LayerKind
from ..._model.table import Table
from ..measures.times import clock_is_too_coarse
from . import arithmetic, memory, structure, whole_step
from .arithmetic import NOTABLE_PCT
from .case import Case, Finding

FINDING_COLUMNS = ["finding", "layers", "cost_us", "advice", "evidence", "cost_bytes", "stake_pct"]
_CANNOT_TELL = "This source cannot tell where time goes, since"
#: From the whole step inward, and from the particular to the general. Time that one has claimed is not another's.
RULES = [
    whole_step.too_many_threads,
    whole_step.outside_models,
    whole_step.communication,
    whole_step.idle_device,
    whole_step.optimizer,
    whole_step.dense_gradients,
    structure.compilation,
    structure.fallbacks,
    arithmetic.emulated,
    arithmetic.quantisation,
    structure.unfused_attention,
    structure.conversions,
    structure.overhead,
    arithmetic.decoding,
    arithmetic.float32_products,
    arithmetic.dominant,
    structure.unfused_operators,
    arithmetic.below_roof,
]


def findings(recording: Recording) -> Table:
    case, lack = Case(recording), _why_unknown(recording)
    of_time = [] if lack else _of_time(case)
    rows = [asdict(each) for each in (*of_time, *memory.workspace(case), *memory.activations(case))]
    frame = pl.DataFrame(rows, schema={name: COLUMNS[name].dtype for name in FINDING_COLUMNS})
    brief = ["finding", "cost_us", "stake_pct", "evidence", "advice"]
    return Table("findings", frame, brief, "" if rows else lack or _why_nothing(recording))


def _of_time(case: Case) -> list[Finding]:
    has_only_totals = (case.recording["layers"]["kind"] == LayerKind.TOTAL).any()
    found = [] if has_only_totals else [each for rule in RULES for each in rule(case)]
    found += arithmetic.where_the_time_is(case, is_alone=all(each.stake_pct < NOTABLE_PCT for each in found))
    return sorted(found, key=lambda each: (_is_slight(each), -(each.cost_us or 0)))


def _is_slight(finding: Finding) -> bool:
    """It must not come before "where the time is", which may have no bound."""
    return bool(finding.cost_us) and finding.stake_pct < structure.SWARM_PCT


def _why_unknown(recording: Recording) -> str:
    if recording.manifest.launch_times:
        return f"{_CANNOT_TELL} it has only the host's times. Record the kernels too."
    if clock_is_too_coarse(recording):
        return f"{_CANNOT_TELL} its layers are too quick to time. Use a larger --batch."
    return ""


def _why_nothing(recording: Recording) -> str:
    if (recording["layers"]["kind"] == LayerKind.UNATTRIBUTED).any():
        return f"{_CANNOT_TELL} no kernel is tied to a layer. Record the host's activity too, or see --table kernels."
    return f"{_CANNOT_TELL} it has no layer times. Use layerprof run, or record a trace."
