"""What a profile says about itself."""

import hashlib
import re
from typing import Annotated, Any

import msgspec

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.memory import Memory
from layerprof_probe.protocol.messages import Compilation, Generation, Machine, Pattern, Threads, Usage, Variation
from layerprof_probe.protocol.notes import Note
from layerprof_probe.protocol.privacy import masked, masked_setting

from .errors import readable
from .version import __version__

FORMAT_VERSION = 1
ANY_PRECISION = "any"
#: Checked when a file is read, since people edit manifests.
Whole = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Rate = Annotated[float, msgspec.Meta(gt=0)]


class Peaks(msgspec.Struct, frozen=True):
    """The most that a device can do."""

    source: str
    #: By precision, or for ANY_PRECISION.
    flops_per_s: dict[str, Rate]
    #: The rate from each amount of data upward, since a CPU's caches make small amounts faster.
    bytes_per_s: list[tuple[Whole, Rate]]
    #: The precisions in which a CPU's products were slower than in float32.
    emulated: list[str] = []


class Cell(msgspec.Struct, frozen=True):
    """A profile's place in a sweep."""

    #: The same for cells that differ only in batch size.
    series: str
    #: Of the model's files and of the settings. A cell is measured again when this changes.
    fingerprint: str
    #: ok, failed, out-of-memory or skipped.
    status: str = "ok"
    error: str | None = None
    #: Of the model's files alone. Cells from before and after a change to them are no one series.
    content: str | None = None
    #: The error without its traceback.
    reason: str | None = None
    #: The machine, the Hub's commit, and each package and local file that it drew on, with its version.
    conditions: dict[str, str] = {}


class StartUp(msgspec.Struct, frozen=True):
    """What a trace has besides its steady state."""

    duration_ns: Whole
    #: The time of each cause that the trace names, longest first.
    causes: dict[str, Whole] = {}
    #: Whether no step is free of it, so that it is in the figures.
    is_in_steps: bool = False


def _readable_setting(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_readable_setting, value))
    return masked_setting(readable(value)) if isinstance(value, str) else value


class Manifest(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    layerprof_version: str = __version__
    #: "run", "record", or the name of the format that was read.
    origin: str
    created: str | None = None
    model: str = ""
    runtime: str | None = None
    runtime_version: str | None = None
    #: "cpu", or the kind of accelerator.
    device: str | None = None
    device_name: str | None = None
    #: What computes within the runtime, where it is not the default.
    provider: str | None = None
    #: Whether layers ran on an accelerator, but have only the time that the host took to launch them.
    launch_times: bool = False
    #: Whether layers ran on an accelerator that has no tracer, and were timed on the host by waiting for each.
    upper_bounds: bool = False
    #: The time in a step of the operations that a script queues outside its jitted functions. They are no layers.
    eager_us: float | None = None
    #: False for a trace that is one step only because it marks none, and nothing in it repeats.
    marks_steps: bool = True
    steps_inferred: bool = False
    start_up: StartUp | None = None
    #: Whether the steps that count lack many of their kernels.
    lost_kernels: bool = False
    #: The tick of the runtime's clock, where it is coarse enough to matter.
    clock_ns: Whole | None = None
    host: str | None = None
    #: None for a trace.
    machine: Machine | None = None
    #: The rank in a distributed job and the job's size, where a trace states them.
    rank: Whole | None = None
    world_size: Whole | None = None
    mode: str | None = None
    batch_size: Whole | None = None
    threads: Whole | None = None
    inputs: list[str] = []
    #: The form that the user has the model in, where another had to be traced. The `native` pass ran it.
    native_form: str | None = None
    #: Whether a model's convolutions were seen to have their channels last.
    channels_last: bool = False
    #: The options of a run, as they were given.
    settings: dict[str, Any] = {}
    #: What divides a layer's name into the levels of the name tree.
    separator: Annotated[str, msgspec.Meta(min_length=1)] = "/"
    cell: Cell | None = None
    #: The same in profiles whose bursts took turns with each other.
    pairing: str | None = None
    #: In B's profile of a comparison: how close its outputs were, and the rules that were asked.
    comparison: dict[str, Any] | None = None
    generation: Generation | None = None
    compilation: Compilation | None = None
    #: None where the steps were not checked, and for a trace whose steps run the same layers.
    variation: Variation | None = None
    usage: Usage | None = None
    memory: Memory | None = None
    #: In a script's other activities: the name of its row in the loop.
    activity: str | None = None
    #: The share of a script's time in which its thread could have run and had no core, where the system tells.
    core_wait_pct: float | None = None
    other_threads: Threads | None = None
    #: The mean number of elements that a script's step gives to its models.
    step_input_size: float | None = None
    peaks: Peaks | None = None
    notes: list[Note] = []

    def __post_init__(self) -> None:
        self.model = masked(readable(self.model), ())
        self.settings = {name: _readable_setting(value) for name, value in self.settings.items()}

    @property
    def shown_settings(self) -> dict[str, Any]:
        """For pages and commands. An example's text is the user's data, so only a mark of it is shown."""
        example = self.settings.get("example")
        if not isinstance(example, str) or re.fullmatch(r"\S+\.\w{2,4}", example):
            return self.settings
        return self.settings | {"example": f"TEXT-{hashlib.sha256(example.encode()).hexdigest()[:4]}"}

    @property
    def is_script(self) -> bool:
        """Whether the steps are turns of the user's own loop."""
        return self.origin == "record"

    @property
    def has_only_memory(self) -> bool:
        """As a snapshot has, and a run whose memory ran out before any step could be counted."""
        return self.memory is not None and self.memory.is_whole and self.variation is None

    @property
    def is_live(self) -> bool:
        """Whether layerprof measured it, and did not read it from another tool's file."""
        return self.origin == "run" or self.is_script

    @property
    def runs_on_device(self) -> bool:
        """Whether the model ran on an accelerator, however its layers were timed."""
        return self.device not in (None, "cpu")

    @property
    def on_accelerator(self) -> bool:
        """Whether the layers' times are those of an accelerator's kernels."""
        return self.runs_on_device and not self.launch_times and not self.upper_bounds

    @property
    def steps_differ(self) -> bool:
        return self.variation is not None and self.variation.pattern is not Pattern.SAME

    @property
    def fast_types(self) -> list[str]:
        """The small types whose matmuls the CPU is known to have instructions for."""
        return (self.machine and self.machine.fast_types) or []

    def machine_title(self, threads: int | None = None) -> str:
        if self.runs_on_device:
            return self.device_name or str(self.device)
        processor, threads = self.machine.processor if self.machine else "its CPU", threads or self.threads
        return f"{processor}, {plural(threads, 'thread')}" if threads else processor

    def cpu_lacks(self, dtype: str) -> bool:
        """Whether the model ran on a CPU that is known to have no instructions for matmuls in a small type."""
        if self.runs_on_device or self.machine is None or self.machine.fast_types is None:
            return False
        return dtype not in self.machine.fast_types
