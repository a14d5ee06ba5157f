"""Measures a model: runs the probe once or more, and reads what it recorded."""

import json
import re
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import polars as pl

from layerprof_probe.loop import Progress
from layerprof_probe.models import DEMO, Live
from layerprof_probe.record import RESULT, record
from layerprof_probe.request import Refusal, Request, first_line

from .._correlate.merge import merge
from .._model.errors import InputError, ModelError
from .._model.manifest import Manifest, Note
from .._model.recording import Recording
from . import cpu_peaks, graph_runtimes, graphs, onnxruntime, pytorch
from .child import run_probe
from .options import Options
from .passes import Capture

READERS = {
    "pytorch": pytorch.read,
    "onnxruntime": onnxruntime.read,
    "tensorflow": graph_runtimes.read_tensorflow,
    "mxnet": graph_runtimes.read_mxnet,
}


def measure(model: str, options: Options, progress: Progress) -> Recording:
    """A MODEL string, in fresh child processes."""
    recordings = []
    for process in range(options.processes):
        prefix = f"Process {process + 1} of {options.processes}: " if options.processes > 1 else ""

        def report(stage: str, done: int, total: int, prefix: str = prefix) -> None:
            progress(prefix + stage, done, total)

        with tempfile.TemporaryDirectory(prefix="layerprof-") as name:
            folder = Path(name)
            run_probe(_staged(options.request(model), folder), folder, options.python, options.timeout, report)
            report("Reading the recording", 0, 0)
            recording = _read(folder, model, options)
        recordings.append(recording.replace(steps=recording["steps"].with_columns(process=process)))
    return _with_peaks(merge(recordings), progress)


def measure_live(live: Live, options: Options, progress: Progress) -> Recording:
    """A model in this process."""
    if options.processes > 1 or options.python or options.timeout:
        raise InputError(
            "processes, python and timeout need a child process, which a live model cannot be sent to. "
            "Return (model, inputs) from a function in a file, and pass 'FILE.py:FUNCTION'."
        )
    with tempfile.TemporaryDirectory(prefix="layerprof-") as name:
        try:
            record(options.request(""), live, Path(name), progress)
        except Refusal as error:
            raise InputError(str(error)) from None
        except Exception as error:
            raise ModelError(f"The model failed with {type(error).__name__}: {first_line(error)}.") from error
        return _with_peaks(
            _read(Path(name), getattr(live.model, "__name__", type(live.model).__name__), options), progress
        )


def file_stem(model: str) -> str:
    """A short name for a MODEL that is safe as a file's."""
    words = re.sub(r"^\w{2,}:", "", model).rstrip("/\\")
    last = words.split("/")[1] if model.startswith("hf:") and "/" in words else Path(words).name
    return (
        re.sub(r"[^\w.-]+", "-", re.sub(r"\.(py|onnx|pt2?|keras|h5|pb|json)\b", "", last)).strip("-.")[:80] or "model"
    )


def _with_peaks(recording: Recording, progress: Progress) -> Recording:
    if recording.manifest.device == "cpu":
        progress("Finding the machine's peaks", 0, 0)
        recording.manifest.peaks = cpu_peaks.measured(recording, recording.manifest.threads or 1)
    return recording


def _staged(request: Request, folder: Path) -> Request:
    """Put in the folder the graphs that the probe may need."""
    (folder / "calibration.onnx").write_bytes(graphs.calibration())
    if request.model != DEMO:
        return request
    (folder / "demo.onnx").write_bytes(graphs.demo(request.seed))
    return replace(request, model=str(folder / "demo.onnx"))


def _read(folder: Path, model: str, options: Options) -> Recording:
    result = json.loads((folder / RESULT).read_text(encoding="utf-8"))
    notes = ["The demo is MobileNet v1 at 160×160, with random weights."] if model == DEMO else []
    reported = [each for each in msgspec.structs.fields(Manifest) if each.name in result and each.name != "notes"]
    facts = {each.name: msgspec.convert(result[each.name], each.type) for each in reported}
    manifest = Manifest(
        origin="run",
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        model=model,
        mode=options.mode,
        settings=options.settings(),
        separator="." if result["runtime"] == "pytorch" else "/",
        notes=[Note(text) for text in notes + result["notes"]],
        **facts,
    )
    recording = READERS[result["runtime"]](Capture(folder, result, manifest))
    if result["device"] != "cpu" and not recording["timings"].select(pl.col("device_ns").sum()).item():
        raise InputError(
            "No GPU kernel was recorded: the model ran on the CPU, or CUPTI is missing or in use by another profiler. "
            "Check the CUDA installation, or use --device cpu."
        )
    return recording
