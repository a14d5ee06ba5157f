"""The profile of a run whose memory ran out."""

import json
import signal
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from layerprof_probe.protocol.memory import LAST_RISE, RAN_OUT, Memory, Place, RanOut

from .._model.manifest import Manifest
from .._model.recording import Recording
from .memory import children_peak_bytes
from .results import read_answer
from .source_lines import with_source_lines


def of_script(folder: Path, status: int) -> Memory | None:
    if (folder / RAN_OUT).exists():
        return read_answer(folder / RAN_OUT, Memory)
    if not hasattr(signal, "SIGKILL") or status != -signal.SIGKILL:
        return None
    resident, place = 0, Place()
    with suppress(OSError, ValueError):
        resident, place = msgspec.convert(json.loads((folder / LAST_RISE).read_bytes()), tuple[int, Place])
    return Memory(ran_out=RanOut(place, killed_at_bytes=max(resident, children_peak_bytes())))


def without_steps(model: str, origin: str, memory: Memory, folder: Path) -> Recording:
    """`folder` is that from which paths are given."""
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return with_source_lines(Recording(Manifest(origin=origin, model=model, created=created, memory=memory)), folder)
