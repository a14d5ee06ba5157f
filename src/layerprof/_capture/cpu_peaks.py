"""This machine's peaks at a thread count: measured once, and kept in the user's cache."""

import hashlib
import os
import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import polars as pl

from layerprof_probe import machine

from .._analysis.layers import all_layers
from .._model.manifest import Peaks
from .._model.recording import Recording
from .child import thread_environment

SOURCE = "measured where it ran"
#: A layer can beat any true peak, as a Winograd convolution does, so the probe is not repeated for ever.
MOST_PROBES = 6
TOLERANCE = 1.07


class _Cached(msgspec.Struct):
    flops_per_s: dict[str, float] = {}
    bytes_per_s: dict[int, float] = {}
    probes: int = 0


def measured(recording: Recording, threads: int) -> Peaks | None:
    """A shared machine can be slow for seconds on end. If a layer beat the probe, the probe looks for longer.

    The peak is always the probe's own best, never a layer's figure.
    """
    key = hashlib.sha256(f"{platform.node()} {machine.processor()} {machine.cores()} {threads}".encode()).hexdigest()[
        :16
    ]
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser(), "layerprof", f"peaks-{key}.json")
    best = _Cached()
    with suppress(OSError, msgspec.DecodeError):
        best = msgspec.json.decode(path.read_bytes(), type=_Cached)
    layers = all_layers(recording).filter(pl.col("precision") == "float32", pl.col("duration_us") > 20)
    goal = max((layers["flops"] / layers["duration_us"]).drop_nulls(), default=0) * 1e6 / TOLERANCE
    if best.flops_per_s.get("float32", -1) < goal and best.probes < MOST_PROBES:
        _probe(best, threads, goal)
        # A cache that cannot be written, or is written twice at once, only costs another measurement.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.encode(best))
    return Peaks(SOURCE, best.flops_per_s, sorted(best.bytes_per_s.items())) if best.flops_per_s else None


def _probe(best: _Cached, threads: int, goal: float) -> None:
    command = [sys.executable, "-m", "layerprof_probe.peaks", str(min(threads, machine.cores())), str(goal)]
    done = subprocess.run(command, capture_output=True, env=thread_environment(threads))
    if not done.returncode:
        found = msgspec.json.decode(done.stdout, type=_Cached)
        best.flops_per_s = {key: max(rate, best.flops_per_s.get(key, 0)) for key, rate in found.flops_per_s.items()}
        best.bytes_per_s = {key: max(rate, best.bytes_per_s.get(key, 0)) for key, rate in found.bytes_per_s.items()}
        best.probes += 1
