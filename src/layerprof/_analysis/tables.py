"""Every table of one profile, by the name that users ask for."""

from collections.abc import Callable

from .._model.errors import InputError, unknown
from .._model.recording import Recording
from .._model.table import Table
from . import counters, device, findings, folded, kernels, layers, memory, modules, operators, roofline, summary, xsp

TABLES: dict[str, Callable[[Recording], Table]] = {
    "summary": summary.summary,
    "layers": layers.layers,
    "types": layers.types,
    "modules": modules.modules,
    "operators": operators.operators,
    "kernels": kernels.kernels,
    "kernel-names": kernels.by_name,
    "device-time": device.device_time,
    "memory": memory.memory,
    "folded": folded.folded,
    "roofline": roofline.roofline,
    "phases": roofline.phases,
    "counters": counters.counters,
    "findings": findings.findings,
    "xsp-layers": xsp.xsp_layers,
    "xsp-types": xsp.xsp_types,
}


def table(recording: Recording, name: str) -> Table:
    check(name)
    check_measured(recording)
    return TABLES[name](recording)


def check(name: str) -> None:
    if name not in TABLES:
        raise unknown("table", name, [*TABLES, "sweep"])


def check_measured(recording: Recording) -> None:
    if (cell := recording.manifest.cell) and cell.status != "ok":
        batch = f" at batch {recording.manifest.batch_size}" if recording.manifest.batch_size else ""
        raise InputError(f"{recording.manifest.model}{batch} was not measured ({cell.status}): {cell.reason}")


def default(recording: Recording) -> str:
    return "types" if (recording["layers"]["kind"] == "total").any() else "layers"
