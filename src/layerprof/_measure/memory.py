"""How much memory is left for another model, and whether the system has killed a process for the lack of it."""

import re
import sys
from pathlib import Path

import psutil

from layerprof_probe import machine


def available_bytes() -> int:
    return machine.free_memory_bytes() or psutil.virtual_memory().available


def kills() -> int | None:
    """The count since the system started. Known only on Linux."""
    return _counter(Path("/proc/vmstat"), "oom_kill")


def _counter(file: Path, name: str) -> int | None:
    found = re.search(rf"^{name} (\d+)$", file.read_text(), re.MULTILINE) if file.exists() else None
    return int(found[1]) if found else None


def children_peak_bytes() -> int:
    """Of the largest child that has ended. Windows does not tell."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
