"""This machine's peaks at a thread count: measured once, and kept in the store."""

import platform
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec
import polars as pl

from layerprof_probe import machine
from layerprof_probe.protocol.messages import Progress

from .._analysis.tables.layers import all_layers
from .._model.manifest import Peaks
from .._model.recording import Recording
from .interpreters import interpreter, pack, thread_environment
from .keys import digest
from .store import Store

SOURCE = "measured where it ran"
#: A layer can beat any true peak, as a Winograd convolution does, so the probe is not repeated for ever.
MOST_PROBES = 6
TOLERANCE = 1.07
SMALL_TYPES = ("bfloat16", "float16", "int8")
#: A type with no instructions of its own is emulated if it reaches less than this share of float32's rate.
EMULATED_SHARE = 0.7
#: What OpenBLAS's kernels for AVX-512 need.
AVX512 = {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}


class _Cached(msgspec.Struct):
    flops_per_s: dict[str, float] = {}
    bytes_per_s: dict[int, float] = {}
    probes: int = 0
    #: By a runtime's name and a small type: the rate of its products, and how often that was measured.
    products: dict[str, tuple[float, int]] = {}


def with_peaks(recording: Recording, progress: Progress, may_measure: bool = True) -> Recording:
    """Without `may_measure`, it has only peaks that were measured before."""
    if recording.manifest.device == "cpu":
        progress("Finding the machine's peaks", 0, 0)
        for each in (recording, *recording.activities):
            each.manifest.peaks = _measured(each, recording.manifest.threads or 1, may_measure)
    return recording


def _measured(recording: Recording, threads: int, may_measure: bool) -> Peaks | None:
    """A shared machine can be slow for seconds on end. If a layer beat the probe, the probe looks for longer.

    The peak is always the probe's own best, never a layer's figure.
    """
    conditions = (platform.node(), machine.hardware(), machine.cores(), threads, widest_kernels(machine.features()))
    store, key = Store(), f"peaks-{digest(*conditions)}"
    best = _Cached()
    with suppress(msgspec.DecodeError):
        best = msgspec.json.decode(store.read(key) or b"", type=_Cached)
    before, goals = msgspec.json.encode(best), _goals(recording)
    if may_measure and best.flops_per_s.get("float32", -1) < goals.get("float32", 0) and best.probes < MOST_PROBES:
        _probe(best, threads, goals.get("float32", 0))
    usual = best.flops_per_s.get("float32", 0)
    keys = {dtype: f"{recording.manifest.runtime} {dtype}" for dtype in SMALL_TYPES if dtype in goals}
    known = {dtype: best.products.get(key, (-1, 0)) for dtype, key in keys.items()}
    if due := [
        dtype
        for dtype, (rate, tries) in known.items()
        if may_measure and (not tries or (max(rate, usual) < goals[dtype] and tries < MOST_PROBES))
    ]:
        for dtype, rate in _probe_products(recording, threads, due).items():
            best.products[keys[dtype]] = (max(rate, known[dtype][0]), known[dtype][1] + 1)
    if (after := msgspec.json.encode(best)) != before:
        store.write(key, after)
    if not usual:
        return None
    rates = {dtype: best.products[key][0] for dtype, key in keys.items() if best.products.get(key, (0, 0))[0]}
    # Any type can be converted and multiplied in float32.
    small = {dtype: max(rate, usual) for dtype, rate in rates.items()}
    lacks = recording.manifest.cpu_lacks
    emulated = [dtype for dtype, rate in rates.items() if rate < EMULATED_SHARE * usual and lacks(dtype)]
    return Peaks(SOURCE, best.flops_per_s | small, sorted(best.bytes_per_s.items()), emulated)


def widest_kernels(features: set[str]) -> dict[str, str]:
    """On a processor that NumPy's OpenBLAS does not know, it uses narrower instructions, and reaches half the peak."""
    return {"OPENBLAS_CORETYPE": "SkylakeX"} if features >= AVX512 else {}


def _goals(recording: Recording) -> dict[str, float]:
    """For each precision that the model computes in, the rate that its quickest layer implies."""
    layers = all_layers(recording).filter(pl.col("flops") > 0).drop_nulls("precision")
    rate = (pl.col("flops") / pl.col("duration_us")).filter(pl.col("duration_us") > 20).max().fill_null(0)
    return dict(layers.group_by(pl.col("precision").replace("uint8", "int8")).agg(rate * 1e6 / TOLERANCE).rows())


def _probe_products(recording: Recording, threads: int, dtypes: list[str]) -> dict[str, float]:
    """In the model's own Python, which has its framework."""
    manifest = recording.manifest
    with tempfile.TemporaryDirectory(prefix="layerprof-") as name:
        command = [interpreter(manifest.settings.get("python")), str(pack(Path(name), "machine.product_peaks"))]
        command += [str(manifest.runtime), str(min(threads, machine.cores())), *dtypes]
        done = subprocess.run(command, capture_output=True, env=thread_environment(threads))
    return {} if done.returncode else msgspec.json.decode(done.stdout.splitlines()[-1], type=dict[str, float])


def _probe(best: _Cached, threads: int, goal: float) -> None:
    command = [sys.executable, "-m", "layerprof_probe.machine.peaks", str(min(threads, machine.cores())), str(goal)]
    environment = thread_environment(threads) | widest_kernels(machine.features())
    done = subprocess.run(command, capture_output=True, env=environment)
    if not done.returncode:
        found = msgspec.json.decode(done.stdout, type=_Cached)
        best.flops_per_s = {key: max(rate, best.flops_per_s.get(key, 0)) for key, rate in found.flops_per_s.items()}
        best.bytes_per_s = {key: max(rate, best.bytes_per_s.get(key, 0)) for key, rate in found.bytes_per_s.items()}
        best.probes += 1
