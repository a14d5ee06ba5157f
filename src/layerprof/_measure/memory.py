"""How much memory is left for another model, and whether the system has killed a process for the lack of it."""

import re
from contextlib import suppress
from pathlib import Path

import psutil

_CONTAINER = Path("/sys/fs/cgroup")


def available_bytes() -> int:
    available = psutil.virtual_memory().available
    # A container's limit does not show in the system's figure. It reads "max" where there is none.
    with suppress(OSError, ValueError):
        limit = int((_CONTAINER / "memory.max").read_text())
        available = min(available, limit - (_counter(_CONTAINER / "memory.stat", "anon") or 0))
    return available


def kills() -> int | None:
    """The count since the system started. Known only on Linux."""
    return _counter(Path("/proc/vmstat"), "oom_kill")


def _counter(file: Path, name: str) -> int | None:
    found = re.search(rf"^{name} (\d+)$", file.read_text(), re.MULTILINE) if file.exists() else None
    return int(found[1]) if found else None
