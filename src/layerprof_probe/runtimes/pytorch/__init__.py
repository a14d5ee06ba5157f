"""PyTorch: a bare timer around each module, and the profiler in passes of its own."""

from __future__ import annotations

import getpass
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...protocol.transforms import Call, Origin
from ..base import Context, Inspector, Job, Live, NativeFile, Package, Spec, Workload

if TYPE_CHECKING:
    from ...script.observer import Observer
    from ...trial.trial import Trial

#: In a trace, a call of the instrument with the index that follows.
MARK = "layerprof#"
#: In a trace, the instant at which the line with the number that follows began to run.
LINE = "layerprof@"
#: In a trace, the instants at which a step begins and ends, and between which the profiler was being emptied.
BEGIN, END, PAUSE, RESUME = (f"layerprof:{name}" for name in ("begin", "end", "pause", "resume"))
#: In a trace, the instant at which checkpointing stopped recomputing.
STOP = "layerprof:stop"
#: A file of 64-bit integers: the end, the start and the instrument of each timed call, and of each step.
TIMERS, STEP_INDEX = "timers.bin", -1
#: The names of the ranges that PyTorch marks itself.
STEP_MARK, OPTIMIZER, DATA_LOADER = r"^ProfilerStep#", r"^Optimizer\.\w+#", r"^enumerate\(DataLoader\)#"
OWN_RANGES = (
    rf"{STEP_MARK}|{OPTIMIZER}|^((Distributed|FullySharded)?DataParallel\.|FSDP::|[nxh]ccl:|gloo:"
    r"|## Call Compiled|Torch-Compiled)"
)
#: The changes that can be made to a loaded model.
CHANNELS_LAST, TF32, CUDNN_BENCHMARK = "channels-last", "tf32", "cudnn.benchmark"
#: What else a script may have switched on.
ANOMALY_DETECTION, LIBRARY_CHECKPOINTING = "anomaly detection", "gradient_checkpointing_enable"
#: The other changes that a trial can make to a script.
LOADER, THREADS, FUSED, AUTOCAST, AUTOCAST_TYPE = "loader", "threads", "fused", "autocast", "autocast type"
COMPILE, NO_ANOMALY_DETECTION, NO_CHECKPOINTING = "compile", "no anomaly detection", "no checkpointing"
_INSTALL = "pip install torch transformers (the extra layerprof[torch])"


@dataclass(frozen=True)
class Instrument:
    """Something whose calls are recorded: a module, the start of a `phase`, or a site in compiled code."""

    path: str | None = None
    type: str | None = None
    leaf: bool | None = None
    parameter_bytes: int | None = None
    phase: str | None = None
    is_compiled: bool = False
    parent: str | None = None
    #: Of a compiled site: the modules that it came from, with the model itself as the empty path.
    modules: list[str] | None = None
    #: Of a generated kernel: each operator in it, with its inputs' shapes and types and its outputs' shapes.
    members: list[Any] | None = None
    #: Of a quantised module: the shapes of its packed weights.
    packed: list[list[int]] | None = None
    channels_last: bool = False
    #: Of a compiled site: the line that it was compiled from.
    location: str | None = None


@dataclass
class CallShapes:
    instrument: int
    input_shapes: list[list[int]]
    output_shapes: list[list[int]] | None = None
    output_bytes: int | None = None
    dtype: str | None = None


@dataclass(frozen=True)
class Recorded:
    instruments: list[Instrument]
    #: The files of each pass that the profiler recorded.
    traces: dict[str, list[str]]
    #: The execution traces, which have what each operator returned.
    outputs: list[str]
    #: What timing adds to one call: inside the interval that it measures, and outside it.
    timer_cost_ns: tuple[int, int]
    #: In the order in which the calls began.
    shapes: list[CallShapes]
    #: Each line that a CPU library printed, after the time at which it did.
    printed: list[tuple[int, str]]
    #: The instruments that were called in another thread than the step's.
    elsewhere: list[int]
    #: Whether layers were timed by waiting for a device that has no tracer.
    has_waited: bool = False
    #: The lines that were marked, by their numbers.
    lines: list[str | None] = field(default_factory=list)


def _open(context: Context, live: Live | None) -> Workload:
    from .workloads import load

    return load(context, live)


def place(side: str, path: str, call: int) -> str:
    """The first tensor of floats in the `input` or the `output` of a module's call."""
    return f"{side}:{call}:{path}"


def _watch(observer: Observer) -> None:
    from .script import recorder, watcher

    watcher.Watcher(observer, recorder.ScriptRecorder).start()


def _join_trial(trial: Trial) -> None:
    from .trial import changes, values

    values.Values(trial, changes.Changes(trial)).start()


def _inspector() -> Inspector:
    from .memory.inspector import INSPECTOR

    return INSPECTOR


def _cache_folders() -> list[str]:
    """Of downloads and of compiled code. A home is often set to a whole project's folder, so only its parts count."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    hugging_face = Path(os.environ.get("HF_HOME") or caches / "huggingface")
    folders = [
        *(hugging_face / part for part in ("hub", "datasets", "xet")),
        Path(os.environ.get("TORCH_HOME") or caches / "torch", "hub"),
        Path(tempfile.gettempdir(), f"torchinductor_{_user()}"),
        Path("~/.triton").expanduser(),
        *filter(None, map(os.environ.get, ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"))),
    ]
    return list(map(str, folders))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid_{os.getuid()}"


def _matmuls(dtype: str, rows: int, terms: int, columns: int, threads: int) -> Iterable[Callable[[], object]]:
    from .matmuls import ways

    return ways(dtype, rows, terms, columns, threads)


def _processor(live: Live) -> str | None:
    from .huggingface import processor_of

    return processor_of(live.model)


def _origin(context: Context, live: Live | None, workload: Workload, script_folder: Path) -> Origin:
    from .origin import origin

    return origin(context, live, workload, script_folder)


def _build(job: Job) -> Call:
    from .transforms import build

    return build(job)


SPEC = Spec(
    name="pytorch",
    packages=(
        Package("torch", _INSTALL, "PyTorch", ("torch",)),
        Package("transformers", _INSTALL, "Hugging Face", ("transformers",)),
        Package("safetensors", "pip install safetensors"),
    ),
    forms={
        "hf:ORG/NAME": "a Hugging Face model, or its folder; also @REVISION",
        "FILE.pt2": "a program from torch.export",
    },
    prefixes=("hf",),
    suffixes=(".pt2", ".pt", ".pth", ".torchscript", ".bin", ".ckpt", ".pkl"),
    folder_markers=("config.json",),
    class_packages=("torch",),
    options=("mode", "compile", "dtype", "weights", "example"),
    no_telemetry={"HF_HUB_DISABLE_TELEMETRY": "1", "DISABLE_SAFETENSORS_CONVERSION": "1"},
    open=_open,
    processor=_processor,
    origin=_origin,
    build=_build,
    generated_files=("<eval_with_key>", "/torchinductor_"),
    data_loader_files=("utils/data/dataloader.py", "utils/data/_utils/fetch.py"),
    wrapper_functions=("_fn", "decorate_context", "_wrapped_call_impl", "_call_impl"),
    launcher="torchrun",
    watch=_watch,
    inspector=_inspector,
    join_trial=_join_trial,
    native_files=(
        NativeFile("torch.serialization", "save", 1, "f"),
        NativeFile("torch.serialization", "load", 0, "f", only_reads=True),
        NativeFile("torch.jit._script", "RecursiveScriptModule.save", 1, "f"),
        NativeFile("torch.jit._serialization", "load", 0, "f", only_reads=True),
        NativeFile("torch.export", "save", 1, "f"),
        NativeFile("torch.profiler.profiler", "profile.export_chrome_trace", 1, "path"),
    ),
    cache_folders=_cache_folders,
    matmuls=_matmuls,
    seed=lambda seed: sys.modules["torch"].manual_seed(seed),
)
