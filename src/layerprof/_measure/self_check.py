"""`doctor --check`: holds what layerprof measures on this machine against figures that were found without it."""

import math
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import polars as pl

import layerprof_probe.runtimes
from layerprof_probe.protocol.amounts import duration, quantity, size
from layerprof_probe.protocol.messages import Progress, ScriptRequest
from layerprof_probe.protocol.self_check import ANSWER, SCRIPT, Offer, Reference
from layerprof_probe.runtimes import specs
from layerprof_probe.runtimes.base import Spec

from .._analysis.tables.layers import all_layers
from .._analysis.tables.summary import figures
from .._model.errors import InputError, ModelError
from .._model.recording import Recording
from .doctor import survey
from .interpreters import interpreter, pack, thread_environment
from .options import checked
from .results import read_answer
from .run import measure
from .scratch import temporary_folder
from .script import process, result

#: A busy machine can spoil a time, so a workload that misses is measured again.
TRIES = 3
#: The least and the most that a figure may be of the independent one. Times come from two processes.
WALL, EVENTS, UPPER_BOUND, WITHIN_WALL = (0.8, 1.25), (0.85, 1.15), (0.85, 2.0), (0.0, 1.25)
FLOPS, MEMORY = (0.99, 1.01), (0.9, 1.1)

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Check:
    figure: str
    measured: str
    independent: str
    #: Where the independent figure is from.
    source: str
    is_met: bool


@dataclass(frozen=True)
class Outcome:
    runtime: str
    device: str
    workload: str
    checks: list[Check]
    #: Why there are no checks.
    error: str | None = None

    @property
    def is_met(self) -> bool:
        return self.error is None and all(check.is_met for check in self.checks)


def outcomes(device: str | None, python: str | None, progress: Progress) -> list[Outcome]:
    """Of each installed runtime: on the CPU and its first accelerator, or on `device` alone."""
    checked({"device": device})
    installed = survey(python).found
    found: list[Outcome] = []
    present: dict[str, None] = {}
    for spec in (spec for spec in specs() if spec.title in installed and _script_of(spec).exists()):
        with temporary_folder() as folder:
            bench = _Bench(spec, python, folder)
            try:
                offer = bench.ask(Offer)
            except (InputError, ModelError) as error:
                found.append(Outcome(spec.title, "", "start", [], error.message))
                continue
            present |= dict.fromkeys(offer.devices)
            wanted = [each for each in offer.devices if each in (device, f"{device}:0")]
            for name in wanted if device else offer.devices[:2]:
                for number, workload in enumerate(offer.workloads):
                    progress(f"{spec.title} on {name}", number, len(offer.workloads))
                    found.append(bench.best_outcome(workload, name))
    if not found and present:
        raise InputError(f"No installed runtime finds the device {device}. They find: {', '.join(present)}.")
    if not found:
        raise InputError("No runtime is installed, so there is nothing to check. See: layerprof doctor")
    return found


def _script_of(spec: Spec) -> Path:
    return Path(layerprof_probe.runtimes.__file__).parent / spec.name / "self_check.py"


class _Bench:
    def __init__(self, spec: Spec, python: str | None, folder: Path) -> None:
        self._title, self._python, self._folder = spec.title, python, folder
        shutil.copy(_script_of(spec), folder / SCRIPT)
        self._program = pack(folder, "timing.reference")

    def ask(self, shape: type[Answer], *arguments: str) -> Answer:
        command = [interpreter(self._python), str(self._program), *arguments]
        done = subprocess.run(command, cwd=self._folder, env=thread_environment(1), capture_output=True)
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"status {done.returncode}"]
            raise InputError(f"It fails without layerprof too: {lines[-1]}")
        return read_answer(self._folder / ANSWER, shape)

    def best_outcome(self, workload: str, device: str) -> Outcome:
        for _ in range(TRIES):
            try:
                reference = self.ask(Reference, workload, device)
                checks = list(_checks(self._profile(workload, device, reference), reference))
            except (InputError, ModelError) as error:
                return Outcome(self._title, device, workload, [], error.message)
            if all(check.is_met for check in checks):
                break
        return Outcome(self._title, device, workload, checks)

    def _profile(self, workload: str, device: str, reference: Reference) -> Recording:
        if reference.options:
            options = reference.options | {"device": device, "threads": 1, "python": self._python}
            return measure(str(options.pop("model")), checked(options), lambda *progress: None)
        command = [str(self._folder / SCRIPT), workload, str(reference.rows), device]
        with temporary_folder() as folder:
            process.check_has_result(folder, process.run_script(ScriptRequest(command=command), self._python, folder))
            return result.read(folder, SCRIPT)


def _checks(recording: Recording, reference: Reference) -> Iterator[Check]:
    found, manifest = figures(recording), recording.manifest
    yield _within("step", found.latency_us, reference.wall_us, WALL, "wall time", duration)
    if reference.device_us is not None:
        name, bounds = ("layers, at most", UPPER_BOUND) if manifest.upper_bounds else ("layers", EVENTS)
        yield _within(name, found.layer_sum_us, reference.device_us, bounds, "events", duration)
    elif not manifest.launch_times:
        bounds = WITHIN_WALL if manifest.on_accelerator else WALL
        yield _within("layers", found.layer_sum_us, reference.wall_us, bounds, "wall time", duration)
    matmuls = all_layers(recording).filter(pl.col("category") == "matmul")
    yield _within("matmul FLOPs", float(matmuls["product_flops"].sum()), reference.flops, FLOPS, "formula", quantity)
    if reference.precision:
        types = ", ".join(sorted(set(matmuls["precision"].drop_nulls().replace("tf32", "float32"))))
        yield Check("precision", types or "none", reference.precision, "its output", types == reference.precision)
    if reference.peak_bytes is not None:
        source = "allocator" if manifest.runs_on_device else "formula"
        yield _within("peak memory", found.peak_memory_bytes, reference.peak_bytes, MEMORY, source, size)


def _within(
    figure: str,
    measured: float | None,
    independent: float,
    bounds: tuple[float, float],
    source: str,
    shown: Callable[[float], str],
) -> Check:
    ratio = measured / independent if measured and independent else math.nan
    text = "none" if measured is None else shown(measured)
    return Check(figure, text, shown(independent), source, bounds[0] <= ratio <= bounds[1])
