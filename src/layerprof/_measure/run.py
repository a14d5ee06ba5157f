"""Measures a model: runs the probe once or more, and reads what it recorded."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from layerprof_probe import measure as probe
from layerprof_probe.loading import hub
from layerprof_probe.protocol.errors import Refusal, first_line
from layerprof_probe.protocol.messages import RESULT, Request, Result
from layerprof_probe.protocol.options import Options
from layerprof_probe.runtimes import specs
from layerprof_probe.runtimes.base import Live
from layerprof_probe.timing.collector import collector_paused
from layerprof_probe.timing.loop import Progress

from .._correlate.merge import merge
from .._model.errors import InputError, ModelError
from .._model.manifest import Manifest
from .._model.recording import Recording
from .._runtimes import all_runtimes, runtime
from .._runtimes.base.capture import Capture
from . import cpu_peaks
from .child import read_answer, run_probe
from .options import request
from .passes import join_passes
from .scratch import check_not_full, scratch_folder


def measure(model: str, options: Options, progress: Progress, working_folder: Path | None = None) -> Recording:
    """A MODEL string, in fresh child processes. With a `working_folder`, the options' paths must be absolute."""
    recordings = []
    for process in range(options.processes):
        prefix = f"Process {process + 1} of {options.processes}: " if options.processes > 1 else ""

        def report(stage: str, done: int, total: int, prefix: str = prefix) -> None:
            progress(prefix + stage, done, total)

        with scratch_folder() as folder:
            run_probe(staged(request(options, model), folder), folder, report, working_folder)
            report("Reading the recording", 0, 0)
            recording = read_result(folder, model, options)
        recordings.append(recording.replace(steps=recording["steps"].with_columns(process=process)))
    return with_peaks(merge(recordings), progress)


def measure_live(live: Live, options: Options, progress: Progress) -> Recording:
    """A model in this process."""
    if options.processes > 1 or options.python or options.timeout:
        raise InputError(
            "processes, python and timeout need a child process, which a live model cannot be sent to. "
            "Return (model, inputs) from a function in a file, and pass 'FILE.py:FUNCTION'."
        )
    with scratch_folder() as folder:
        run_in_process(request(options, ""), live, folder, progress)
        return with_peaks(read_result(folder, live_name(live), options), progress)


def run_in_process(asked: Request, live: Live, folder: Path, progress: Progress) -> None:
    try:
        probe.measure(asked, live, folder, progress)
    except Refusal as error:
        raise InputError(str(error)) from None
    except Exception as error:
        raise ModelError(f"The model failed with {type(error).__name__}: {first_line(error)}.") from error


def live_name(live: Live) -> str:
    return getattr(live.model, "__name__", type(live.model).__name__)


def file_stem(model: str) -> str:
    """A short name for a MODEL that is safe as a file's."""
    words = re.sub(r"^\w{2,}:", "", model).rstrip("/\\")
    last = words.split("/")[1] if model.startswith(hub.PREFIX) and "/" in words else Path(words).name
    suffixes = "|".join(re.escape(Path(f"x{suffix}").suffix) for spec in specs() for suffix in spec.suffixes)
    return re.sub(r"[^\w.-]+", "-", re.sub(rf"(\.py|{suffixes})\b", "", last)).strip("-.")[:80] or "model"


def with_peaks(recording: Recording, progress: Progress) -> Recording:
    if recording.manifest.device == "cpu":
        progress("Finding the machine's peaks", 0, 0)
        recording.manifest.peaks = cpu_peaks.measured(recording, recording.manifest.threads or 1)
    return recording


def staged(asked: Request, folder: Path) -> Request:
    for each in all_runtimes():
        each.stage(asked, folder)
    return asked


def manifest_of(result: Result, **more: Any) -> Manifest:
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        runtime=result.runtime,
        separator=runtime(result.runtime).separator,
        host=result.host,
        machine=result.machine,
        notes=list(result.notes),
        **vars(result.facts),
        **more,
    )


def read_result(folder: Path, model: str, options: Options) -> Recording:
    check_not_full(folder)
    result = read_answer(folder / RESULT, Result)
    reader = runtime(result.runtime)
    assert reader.read_run
    manifest = manifest_of(
        result, origin="run", model=model, mode=options.mode, settings=options.settings(), variation=result.variation
    )
    capture = Capture(folder, result, manifest)
    with collector_paused():
        recording = join_passes(capture, reader.read_run(capture))
    if manifest.on_accelerator and not recording["timings"].select(pl.col("device_ns").sum()).item():
        raise InputError(
            "No GPU kernel was recorded: the model ran on the CPU, or CUPTI is missing or in use by another profiler. "
            "Check the CUDA installation, or use --device cpu."
        )
    return recording
