"""What layerprof and the probe say to each other. Both sides import this, and exchange it as JSON in a folder."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from .memory import Memory
from .notes import Note
from .options import Options

REQUEST, RESULT, FAILURE = "request.json", "result.json", "failure.json"
SCRIPT_RESULT = "script.json"
#: While a script runs: a line of JSON for each Status, and a file that is not empty once SIGTERM has come.
STATUS, TERMINATED = "status.jsonl", "terminated.txt"


class Pass(str, Enum):
    """A kind of instrumentation. Each step is run under one."""

    #: None at all.
    LATENCY = "latency"
    #: None, and the model in the user's own form, where another form had to be traced.
    NATIVE = "native"
    #: The lightest that times each layer.
    LAYERS = "layers"
    OPERATORS = "operators"
    #: It gives the shapes too, unless they have a pass of their own.
    MEMORY = "memory"
    SHAPES = "shapes"
    #: In place of the memory's, where it also has the calls of a CPU's libraries.
    KERNELS = "kernels"
    #: None in the models, while the user's own functions are sampled.
    FUNCTIONS = "functions"
    #: Finds out what each step runs, and is not kept.
    SURVEY = "survey"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Input:
    """An input that the user described: a shape to fill with seeded values, or a .npy file."""

    name: str | None = None
    shape: list[int] | None = None
    dtype: str | None = None
    file: str | None = None


@dataclass(frozen=True)
class Request(Options):
    """One measurement."""

    #: Empty for a model that is already in this process.
    model: str = ""
    #: The `input` option, parsed.
    inputs: list[Input] = field(default_factory=list)
    #: For one side of a comparison: a .npz file of the inputs that both share, and the options that it may ignore.
    shared: str | None = None
    optional: list[str] = field(default_factory=list)
    #: Where to find a tokenizer or a processor for a model that has none: a folder, or a name on the Hub.
    processor: str | None = None
    #: Changes to make to the loaded model, by its runtime's names for them.
    transforms: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ScriptRequest:
    """A recording of the user's own code."""

    #: The steps to leave out, and those to record after them.
    skip: int | None = None
    steps: int | None = None
    #: Whether to end the script after them.
    stop: bool = False
    #: The script or the module, and its arguments. Empty for code in this process.
    command: list[str] = field(default_factory=list)
    is_module: bool = False
    #: The longest that the recording may last.
    seconds: float | None = None
    #: A script that is to be stopped is timed for at least so many steps, unless `steps` or `seconds` ends it first.
    least_steps: int = 0


class Stage(str, Enum):
    STARTED = "started"
    GOING = "going"
    #: Something that the user should hear of at once.
    TROUBLE = "trouble"
    SAVING = "saving"
    #: The result is written, and will not be written again.
    FINISHED = "finished"


@dataclass(frozen=True)
class Status:
    stage: Stage
    note: Note | None = None


@dataclass(frozen=True)
class Step:
    pass_: Pass
    warmup: bool
    start_ns: int
    duration_ns: int
    first_token_ns: int | None = None


class Pattern(str, Enum):
    """How the work changes from step to step."""

    SAME = "same"
    PERIODIC = "periodic"
    GROWING = "growing"
    IRREGULAR = "irregular"


@dataclass(frozen=True)
class Variation:
    pattern: Pattern
    #: The steps after which the work repeats.
    period: int | None = None
    #: Whether the same things ran in every step, and only their time repeats.
    in_time_only: bool = False


@dataclass(frozen=True)
class Generation:
    new_tokens: int
    #: The size of the KV cache after the prompt, and after the last token.
    first_cache_bytes: int | None = None
    last_cache_bytes: int | None = None


@dataclass(frozen=True)
class Compilation:
    #: The first step, which is mostly compiling.
    duration_ns: int
    #: How often each reason split the graph.
    graph_breaks: dict[str, int] = field(default_factory=dict)
    #: Graphs that were compiled after the first step.
    recompiles: int = 0


class Role(str, Enum):
    """What a line of a script does."""

    MODEL_CALL = "model call"
    LOADER = "loader"
    OPTIMIZER = "optimizer"
    MIXED_PRECISION = "mixed precision"
    CHECKPOINTING = "checkpointing"
    ANOMALY_DETECTION = "anomaly detection"
    THREADS = "threads"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class LoaderUse:
    workers: int
    #: Whether it can only be iterated, so that each worker would go through all of it.
    is_stream: bool
    pins_memory: bool
    is_persistent: bool
    #: The batches that each worker may have ready.
    prefetch: int | None
    #: How often it was gone through.
    epochs: int
    #: What making one batch takes: in all, and on a core.
    batch_ns: int | None = None
    batch_cpu_ns: int | None = None
    #: The most that one epoch gave, once there have been several.
    epoch_batches: int | None = None


@dataclass(frozen=True)
class Usage:
    """How a script uses its framework, and on which lines."""

    lines: dict[Role, str] = field(default_factory=dict)
    #: The script's names for the modules with weights that it calls.
    models: list[str] = field(default_factory=list)
    #: The one that this loop waited for longest.
    loader: LoaderUse | None = None
    optimizer: str | None = None
    #: Whether that optimizer has a fused form, and is not in it.
    can_fuse: bool = False
    #: The type of its mixed precision, and whether it scales its loss.
    mixed_type: str | None = None
    scales_loss: bool = False
    #: The runtime's names for those of its switches that are on.
    switches: list[str] = field(default_factory=list)
    #: What was left at the end: on the device if there is one, and else on the host.
    free_bytes: int | None = None


@dataclass(frozen=True)
class Facts:
    """What ran, and on what. Each goes to the manifest's key of the same name."""

    runtime_version: str
    device: str = "cpu"
    device_name: str | None = None
    threads: int | None = None
    batch_size: int | None = None
    inputs: list[str] = field(default_factory=list)
    #: What computes within the runtime, where there is a choice.
    provider: str | None = None
    native_form: str | None = None
    generation: Generation | None = None
    compilation: Compilation | None = None
    usage: Usage | None = None
    memory: Memory | None = None


@dataclass(frozen=True)
class Machine:
    processor: str
    #: Those that the process may use.
    cores: int | None
    #: The small types whose matmuls the CPU has instructions for. None where that is not known.
    fast_types: list[str] | None
    system: str
    python: str
    #: The environment's variables for threads and devices.
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    runtime: str
    facts: Facts
    #: Every step that ran, warm-up included, in order.
    steps: list[Step]
    notes: list[Note]
    #: None where the recorder cannot tell what a step ran.
    variation: Variation | None
    host: str
    machine: Machine
    #: What the recorder has that is in no file: a dataclass of the runtime's own, which its reader knows.
    recorded: Any


class RangeKind(str, Enum):
    DATA = "data"
    #: One that the user marked.
    RANGE = "range"
    #: Found by sampling.
    FUNCTION = "function"


#: The range that has a step's time outside models and all other ranges.
UNNAMED = "(unnamed code)"
#: The phase that begins when a model returns to the user's code.
OUTSIDE = "outside"
#: The range in which a script waits for a loader's processes to start.
LOADER_START = "start of DataLoader workers"
#: The range of a wait for a queue that the script fills itself.
QUEUE_GET = "queue"
#: What the functions that were sampled in a loader's own processes are within.
IN_WORKERS = "DataLoader workers"
PHASES = ("forward", "backward", "optimizer", "prefill", "decode", OUTSIDE)


@dataclass
class RangeTime:
    """A named stretch of the user's code, in one step."""

    name: str
    kind: RangeKind
    calls: int | None = None
    duration_ns: int = 0
    #: Outside models and other ranges.
    self_ns: int = 0
    #: Of a function: its file and line, the range that it was called in, and the line with most of its time.
    location: str | None = None
    within: str | None = None
    hottest_line: str | None = None
    #: Where the other times are on a device's clock, the duration on the host's.
    host_ns: int | None = None
    #: There too, the part of `self_ns` in which the device was still running what the range itself had launched.
    launched_ns: int | None = None


@dataclass(frozen=True)
class Part:
    """What one recorder had of a script's steps. Its files are in a folder of their own."""

    folder: str
    #: What the script calls its model, where the recorder's names do not say.
    name: str | None
    result: Result


@dataclass(frozen=True)
class ScriptStep:
    """One iteration of the user's loop, as it was recorded."""

    #: Counts all the loop's iterations, those that were not recorded too.
    number: int
    pass_: Pass
    start_ns: int
    duration_ns: int
    #: The part of the duration that was spent in no model.
    outside_ns: int = 0
    ranges: list[RangeTime] = field(default_factory=list)
    #: The titles of its calls of models, backward passes and optimizers, and the elements in all their inputs.
    calls: list[str] = field(default_factory=list)
    input_size: int = 0
    #: Equal for steps that made the same calls, on the same shapes, in the same ranges.
    fingerprint: int = 0
    #: Why its recording was stopped part of the way through.
    interruption: str | None = None


class Cause(str, Enum):
    """Work that can fall in any part of a step, and that is timed by itself."""

    COMPILING = "compiling"
    GARBAGE = "garbage collection"
    #: The thread could have run, and had no core.
    NO_CORE = "no core"


#: Where a turn's time can be, besides the phases of models.
IN_CODE, IN_DATA, IN_LOADER_START = "code", "data", "loader start"
OUTSIDE_MODELS = (IN_CODE, IN_DATA, IN_LOADER_START)


@dataclass
class Share:
    """An activity's part of one turn."""

    calls: int = 0
    duration_ns: int = 0
    #: Whether the turn's step was not counted because of it.
    is_apart: bool = False
    #: Its calls that a profiler slowed, and the time inside those and inside the others.
    profiled_calls: int = 0
    profiled_ns: int = 0
    plain_ns: int = 0
    #: The time in the user's code between its calls.
    code_ns: int = 0
    #: Whether the calls that were slowed were slowed by compiling.
    has_compiled: bool = False


@dataclass(frozen=True)
class Sighting:
    """A function in which samples found a turn that took far longer than usual."""

    place: str
    function: str
    location: str | None
    #: Of what the place took over its usual time.
    share: float = 1
    is_in_activity: bool = False


@dataclass
class Turn:
    """All of the script's time from the end of one step to the end of the next."""

    number: int
    #: Whether a profiler slowed its models, or our own work let a device's queue run down.
    is_profiled: bool = False
    #: The last turn may have only other activities.
    has_step: bool = True
    input_size: int = 0
    #: Without the other activities: in all, and by phase or other place.
    duration_ns: int = 0
    places: dict[str, int] = field(default_factory=dict)
    causes: dict[Cause, int] = field(default_factory=dict)
    #: By the activity's number.
    shares: dict[int, Share] = field(default_factory=dict)
    #: The part of `places` that came before the first call of an activity.
    leading: dict[str, int] = field(default_factory=dict)
    sightings: list[Sighting] = field(default_factory=list)
    #: Where the other times are on a device's clock, the host's own time outside models.
    host_outside_ns: int | None = None
    #: Whether long work of ours held the script up in it.
    was_held: bool = False
    #: Its time outside models while each line of Python was being traced.
    traced_ns: int = 0
    #: Whether a profiler was on in another activity, and so perhaps in the code that followed its last call.
    has_profiled_activity: bool = False
    page_faults: int = 0


@dataclass(frozen=True)
class LoopResult:
    """Each step of a part lies within one of its steps."""

    steps: list[ScriptStep]
    parts: list[Part]
    is_training: bool
    #: The processes that load its data.
    workers: int
    notes: list[Note]
    #: Where passes come in blocks, the steps that may have used batches which a loader had made in advance.
    steps_with_lead: int | None = None


@dataclass(frozen=True)
class Activity:
    """Calls of models that a training loop makes between its steps, or in an inner loop."""

    name: str
    location: str | None
    #: None where its layers were not recorded.
    loop: LoopResult | None
    #: Whether most of its calls turned out to be the steps' own.
    is_part_of_steps: bool = False


@dataclass(frozen=True)
class ThreadWork:
    """The user's function that threads were most often in."""

    function: str
    location: str
    share: float


@dataclass(frozen=True)
class Threads:
    """A script's threads, besides its loop's."""

    #: Its share is of the loop's time, for which they ran on a core.
    busy: ThreadWork | None = None
    #: The share of the models' calls in which the loop's thread did not run, where the runtime works in that thread.
    stopped_share: float | None = None
    #: Its share is of the wait for data.
    loading: ThreadWork | None = None


@dataclass(frozen=True)
class ScriptResult:
    main: LoopResult
    turns: list[Turn]
    activities: list[Activity]
    #: The folder that locations are given from.
    folder: str
    memory: Memory | None = None
    threads: Threads | None = None


Progress = Callable[[str, int, int], None]


#: Timed from outside only, so the recorder has no part in them.
PLAIN_PASSES = (Pass.LATENCY, Pass.NATIVE, Pass.FUNCTIONS)
