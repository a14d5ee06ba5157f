"""Every table of one profile, by the name that users ask for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._model.columns import XSP_LAYERS, XSP_TYPES
from ..._model.errors import InputError, MissingData, unknown
from ..._model.recording import Recording
from ..._model.schema import LayerKind
from ..._model.table import Table
from .. import findings
from . import (
    collectives,
    counters,
    device,
    folded,
    holders,
    idle,
    kernels,
    layers,
    loop,
    memory,
    modules,
    operators,
    ranges,
    roofline,
    shapes,
    summary,
    xsp,
)


class Entry(NamedTuple):
    build: Callable[[Recording], Table]
    columns: Sequence[str]
    #: What it has one row for, in the words of the reference page.
    rows: str


TABLES = {
    "summary": Entry(summary.summary, summary.SUMMARY_COLUMNS, "profile"),
    "layers": Entry(layers.layers, layers.LAYER_COLUMNS, "layer, in the order of execution"),
    "types": Entry(layers.types, layers.TYPE_COLUMNS, "type of layer"),
    "modules": Entry(modules.modules, modules.MODULE_COLUMNS, "node of the name tree"),
    "folded": Entry(folded.folded, folded.FOLDED_COLUMNS, "layer of a repeated block"),
    "phases": Entry(roofline.phases, roofline.PHASE_COLUMNS, "phase"),
    "loop": Entry(loop.loop, loop.LOOP_COLUMNS, "activity in the recorded stretch of a script's loop"),
    "ranges": Entry(ranges.ranges, ranges.RANGE_COLUMNS, "named stretch of the user's code, per step"),
    "operators": Entry(operators.operators, operators.OPERATOR_COLUMNS, "operator name, with totals"),
    "kernels": Entry(kernels.kernels, kernels.KERNEL_COLUMNS, "launch"),
    "kernel-names": Entry(kernels.by_name, kernels.NAME_COLUMNS, "kernel name, with totals"),
    "device-time": Entry(device.device_time, device.DEVICE_COLUMNS, "step of each rank, on an accelerator"),
    "devices": Entry(device.devices, device.EACH_DEVICE_COLUMNS, "step of each rank on each of its devices"),
    "idle": Entry(
        idle.idle, idle.IDLE_COLUMNS, "cause of a device's idle time and the range that it falls in, per step"
    ),
    "collectives": Entry(
        collectives.collectives, collectives.COLLECTIVE_COLUMNS, "kind of collective and rank, with totals"
    ),
    "shapes": Entry(shapes.shapes, shapes.SHAPE_COLUMNS, "operator and its input shapes, with totals"),
    "memory": Entry(memory.memory, memory.MEMORY_COLUMNS, "layer"),
    "holders": Entry(holders.holders, holders.HOLDER_COLUMNS, "holder of memory at the peak, or when it ran out"),
    "growth": Entry(holders.growth, holders.GROWTH_COLUMNS, "holder whose memory grows"),
    "roofline": Entry(roofline.roofline, roofline.ROOFLINE_COLUMNS, "layer"),
    "counters": Entry(counters.counters, counters.COUNTER_COLUMNS, "hardware counter of each kernel"),
    "findings": Entry(findings.findings, findings.FINDING_COLUMNS, "finding"),
    "xsp-layers": Entry(xsp.xsp_layers, XSP_LAYERS, "layer, as in XSP's Layer Information"),
    "xsp-types": Entry(xsp.xsp_types, XSP_TYPES, "type, as in XSP's Layer Aggregated Information"),
}


OF_MEMORY = ("holders", "growth", "findings", "summary")


def table(recording: Recording, name: str) -> Table:
    check(name)
    check_measured(recording)
    if recording.manifest.has_only_memory and name not in OF_MEMORY:
        raise MissingData(
            f"{recording.manifest.model} has memory, and no steps. Its tables are {', '.join(OF_MEMORY)}."
        )
    return TABLES[name].build(recording)


def check(name: str) -> None:
    if name not in TABLES:
        raise unknown("table", name, [*TABLES, "sweep"])


def check_measured(recording: Recording) -> None:
    if recording.manifest.pairing and not recording["steps"].height:
        raise InputError(
            f"{recording.manifest.model} was compared with --only, so it has no layers. For the comparison, give both "
            "profiles to layerprof diff."
        )
    if (cell := recording.manifest.cell) and cell.status != "ok":
        batch = f" at batch {recording.manifest.batch_size}" if recording.manifest.batch_size else ""
        raise InputError(f"{recording.manifest.model}{batch} was not measured ({cell.status}): {cell.reason}")


def default(recording: Recording) -> str:
    if recording.manifest.has_only_memory:
        return "holders"
    if recording["totals"].height and not recording["layers"].height:
        return "ranges"
    return "types" if (recording["layers"]["kind"] == LayerKind.TOTAL).any() else "layers"
