"""The `findings` table: where time could be won, how much, the evidence, and what to change."""

from collections.abc import Callable

import polars as pl

from ..._model.columns import COLUMNS
from ..._model.recording import Recording, derived
from ..._model.schema import LayerKind
from ..._model.table import Table
from ..._model.topics import Missing
from ..measures.contents import lacks
from ..measures.times import clock_is_too_coarse
from ..text import advice, evidence, missing
from . import arithmetic, attention, memory, repeated_work, structure, whole_loop, whole_step
from .code_in_layers import code_in_layers
from .diagnosis import Diagnosis
from .finding import Finding
from .other_threads import other_threads

FINDING_COLUMNS = [
    "finding",
    "layers",
    "cost_us",
    "advice",
    "evidence",
    "cost_bytes",
    "stake_pct",
    "gain_us",
    "location",
]
#: Every finding about time needs these.
ALWAYS_NEEDED = {Missing.DEVICE_ACTIVITY, Missing.WHOLE_STEPS}
_STEADY, _OPERATORS = {Missing.STEADY_STATE}, {Missing.OPERATORS}
#: Each with what else it needs. They go from the whole step inward, and from the particular to the general. Time that
#: one has claimed is not another's.
RULES: dict[Callable[[Diagnosis], None], set[Missing]] = {
    whole_step.too_many_threads: set(),
    whole_step.anomaly_detection: set(),
    whole_step.outside_models: _STEADY | _OPERATORS,
    other_threads: set(),
    whole_step.hidden_code: _STEADY | _OPERATORS,
    whole_step.pauses: _STEADY | _OPERATORS,
    whole_step.data_in_graph: _STEADY,
    whole_step.communication: _STEADY,
    whole_step.idle_device: _STEADY,
    whole_step.optimizer: _OPERATORS,
    whole_step.dense_gradients: _OPERATORS,
    whole_step.leave_out_optimizer: set(),
    code_in_layers: _OPERATORS,
    repeated_work.recomputation: _OPERATORS,
    repeated_work.no_cache: {Missing.SHAPES},
    repeated_work.converted_weights: {Missing.SHAPES},
    structure.compilation: set(),
    structure.fallbacks: set(),
    arithmetic.emulated: set(),
    arithmetic.quantisation: _OPERATORS,
    attention.unfused_attention: _OPERATORS,
    structure.conversions: _OPERATORS,
    structure.overhead: _STEADY | _OPERATORS,
    arithmetic.decoding: set(),
    arithmetic.float32_products: set(),
    arithmetic.dominant: _STEADY | _OPERATORS,
    structure.unfused_operators: _OPERATORS,
    arithmetic.below_roof: _STEADY | {Missing.SHAPES},
}


@derived
def diagnose(recording: Recording) -> list[Finding]:
    """Memory that runs out, then time, with the likeliest win first, and then what else takes memory."""
    if recording.manifest.has_only_memory:
        return memory.urgent(recording)
    diagnosis = Diagnosis(recording)
    if not _why_unknown(recording):
        has_only_totals = (recording["layers"]["kind"] == LayerKind.TOTAL).any()
        if has_only_totals:
            whole_step.data_in_totals(diagnosis)
        else:
            for rule, needs in RULES.items():
                if needs.isdisjoint(lacks(recording)):
                    rule(diagnosis)
        arithmetic.where_the_time_is(diagnosis)
    whole_loop.other_activities(diagnosis, diagnose)
    diagnosis.findings.sort(key=lambda each: (_is_slight(each), -each.priority_us))
    memory.workspace(diagnosis)
    memory.activations(diagnosis)
    return [*memory.urgent(recording), *diagnosis.findings]


def findings(recording: Recording) -> Table:
    listed = diagnose(recording)
    frame = pl.DataFrame(
        [_row(each) for each in listed], schema={name: COLUMNS[name].dtype for name in FINDING_COLUMNS}
    )
    brief = ["finding", "gain_us", "cost_us", "stake_pct", "evidence", "advice"]
    lack = "" if listed or recording.manifest.has_only_memory else _why_unknown(recording) or _why_nothing(recording)
    commands = {advice.with_trial(each.advice, each.trial): (each.advice, each.trial) for each in listed if each.trial}
    return Table("findings", frame, brief, lack, commands)


def _row(finding: Finding) -> dict[str, object]:
    return {
        "finding": finding.kind.value,
        "layers": finding.subjects["layers"],
        "cost_us": finding.cost_us,
        "advice": advice.with_trial(finding.advice, finding.trial),
        "evidence": finding.evidence.text,
        "cost_bytes": finding.cost_bytes,
        "stake_pct": finding.stake_pct,
        "gain_us": finding.gain_us,
        "location": finding.location,
    }


def _is_slight(finding: Finding) -> bool:
    """It must not come before "where the time is", which may have no bound."""
    return bool(finding.cost_us) and finding.stake_pct < structure.SWARM_PCT


def _why_unknown(recording: Recording) -> str:
    if ALWAYS_NEEDED.intersection(lacks(recording)):
        return missing.why_no_findings(recording)
    if clock_is_too_coarse(recording):
        return evidence.TOO_QUICK
    return ""


def _why_nothing(recording: Recording) -> str:
    has_times = recording["timings"].height > 0
    if Missing.OPERATORS in lacks(recording) or (has_times and lacks(recording)):
        return missing.why_no_findings(recording)
    return "No cause has a notable share of the time." if has_times else evidence.NO_LAYER_TIMES
