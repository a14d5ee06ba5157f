"""Every table of one profile, by the name that users ask for."""

from collections.abc import Callable

from .._model.errors import unknown
from .._model.recording import Recording
from .._model.table import Table
from . import counters, device, findings, kernels, layers, memory, modules, operators, roofline, summary, xsp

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
    "roofline": roofline.roofline,
    "phases": roofline.phases,
    "counters": counters.counters,
    "findings": findings.findings,
    "xsp-layers": xsp.xsp_layers,
    "xsp-types": xsp.xsp_types,
}


def table(recording: Recording, name: str) -> Table:
    check(name)
    return TABLES[name](recording)


def check(name: str) -> None:
    if name not in TABLES:
        raise unknown("table", name, TABLES)


def default(recording: Recording) -> str:
    return "types" if (recording["layers"]["kind"] == "total").any() else "layers"
