"""The `findings` table: where time could be won, how much, the evidence, and what to change."""

import polars as pl

from ..._model.columns import COLUMNS
from ..._model.recording import Recording, derived
from ..._model.schema import LayerKind
from ..._model.table import Table
from ..measures.times import clock_is_too_coarse
from ..text import advice, evidence
from . import arithmetic, memory, repeated_work, structure, whole_loop, whole_step
from .diagnosis import Diagnosis
from .finding import Finding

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
#: From the whole step inward, and from the particular to the general. Time that one has claimed is not another's.
RULES = [
    whole_step.too_many_threads,
    whole_step.anomaly_detection,
    whole_step.outside_models,
    whole_step.data_in_graph,
    whole_step.communication,
    whole_step.idle_device,
    whole_step.optimizer,
    whole_step.dense_gradients,
    repeated_work.recomputation,
    repeated_work.no_cache,
    repeated_work.converted_weights,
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


@derived
def diagnose(recording: Recording) -> list[Finding]:
    """Memory that runs out, then time, with the likeliest win first, and then what else takes memory."""
    if recording.manifest.has_only_memory:
        return memory.urgent(recording)
    diagnosis = Diagnosis(recording)
    if not _why_unknown(recording):
        has_only_totals = (recording["layers"]["kind"] == LayerKind.TOTAL).any()
        if not has_only_totals:
            for rule in RULES:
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
    if recording.manifest.launch_times:
        return evidence.ONLY_HOST_TIMES
    if clock_is_too_coarse(recording):
        return evidence.TOO_QUICK
    return ""


def _why_nothing(recording: Recording) -> str:
    if (recording["layers"]["kind"] == LayerKind.UNATTRIBUTED).any():
        return evidence.NO_ATTRIBUTED_KERNELS
    return evidence.NO_LAYER_TIMES
