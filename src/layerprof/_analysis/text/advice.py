"""What to change for each finding: the runtime's own advice, or else advice that fits any runtime."""

import re
from dataclasses import replace

from layerprof_probe.protocol.messages import QUEUE_GET, RangeKind, Role

from ..._model.categories import PRODUCTS
from ..._model.kernel_names import API_CALL
from ..._model.recording import Recording
from ..._model.situation import AWKWARD_SHAPES, LESS_WORK, Advice, Situation
from ..._model.topics import FindingKind, Missing
from ..._runtimes import runtime

#: What comes before the command that would test a change.
TO_TEST = "To test it:"
WORK_IS_QUEUED = Advice(
    "It cannot tell why. Check whether another process uses the device, and record with Nsight Systems."
)
RUNTIME_HOLDS_WORK = Advice(
    "The runtime has the work, and has not launched it. It may be loading code or moving inputs, so record later steps."
)
CODE_IN_LAYER = Advice("Look for hooks on the module, its weights or its outputs, and for slow Python in its forward.")
FASTER_PRODUCER = Advice("Speed up the code that fills the queue, or run more copies of it, best in other processes.")
BUSY_THREAD = Advice("Make it cheaper, with calls on whole arrays, or move it to another process.")
SLOW_STEPS = Advice(
    "If those steps do more, do that less often. If not, look at what runs just before them: a library's threads, such "
    "as NumPy's, can hold the cores for a while after its call."
)
LESS_GARBAGE = Advice("Call gc.freeze() once the model and the data are loaded, so that collections skip them.")
WAIT_AFTER_EACH_PART = Advice(
    "To see whose time it is, synchronise the device at the end of each of your functions, and record again."
)
JIT_EAGER_OPERATIONS = Advice("Move them into a jitted function of the step, where they can be fused.")
_SPEED_UP = (
    "Do it less often, do it once and keep the result, or do it for a whole batch. If it only prepares inputs, "
    "do it in another process."
)
_FIXED = {
    FindingKind.TOO_MANY_THREADS: "Use {cores} threads.",
    FindingKind.WAITING_FOR_DATA: "Load the next batch in other processes, while the model runs.",
    FindingKind.SLOW_CODE: _SPEED_UP,
    FindingKind.OTHER_CALLS: "Run it less often, or on fewer examples. If its batches are small, use larger ones.",
    FindingKind.RARE_WORK: "Do it less often, or in another process while the loop goes on. For writing files, a "
    "thread will do.",
    FindingKind.STRAGGLER: "Open rank {rank}'s file alone, and look for more data, a slower loader or a slower device.",
    FindingKind.EXPOSED_COMMUNICATION: "Overlap it with computation, or send less: less often, or in a lower "
    "precision.",
    FindingKind.SYNCS: "Keep values on the device, and read them back less often.",
    FindingKind.HOST_BOUND: "Use a larger batch, or CUDA graphs.",
    FindingKind.SLOW_OPTIMIZER: "Update less often, with a larger batch or by accumulating gradients, or train fewer "
    "weights.",
    FindingKind.DENSE_GRADIENTS: "Use sparse gradients, which hold only the rows in use.",
    FindingKind.ANOMALY_DETECTION: "Switch it off, except while you look for a NaN.",
    FindingKind.RECOMPUTATION: "If memory allows, switch checkpointing off, or keep it for fewer blocks.",
    FindingKind.NO_KV_CACHE: "Keep each layer's keys and values, and give the model only the newest token.",
    FindingKind.WEIGHTS_CONVERTED: "Convert the weights once, when the model is loaded.",
    FindingKind.GRAPH_BREAKS: "Move what the compiler cannot trace out of the model.",
    FindingKind.RECOMPILES: "Keep shapes and Python values fixed.",
    FindingKind.CPU_FALLBACK: "Export with operators and types that the GPU provider has, or upgrade the runtime.",
    FindingKind.EMULATED_PRECISION: "Run it in float32.",
    FindingKind.SLOW_ONCE_QUANTISED: "Quantise only the matmuls and convolutions, and leave these in float.",
    FindingKind.QUANTISATION_OVERHEAD: "Quantise longer runs of layers, so that values stay in int8 between them.",
    FindingKind.UNFUSED_ATTENTION: "Use the runtime's fused attention, which never stores the whole matrix of scores.",
    FindingKind.CONVERSIONS: "Keep the data in one type and layout, on one device.",
    FindingKind.HIDDEN_REORDERS: "Keep one layout through the model.",
    FindingKind.TINY_OPERATORS: "Replace the loop that makes them with one batched operation, or compile the model to "
    "fuse them.",
    FindingKind.FRAMEWORK_OVERHEAD: "Make fewer and larger calls: use a larger batch, or compile the model.",
    FindingKind.MEMORY_BOUND_DECODING: "Decode more sequences at once, or quantise the weights.",
    FindingKind.UNFUSED_OPERATORS: "Have them fused, by the runtime's compiler or by exporting the model.",
    FindingKind.OUTSIZED_WORKSPACE: "Cap the library's workspace, split the batch, or replace the layer with one that "
    "needs less.",
    FindingKind.ACTIVATIONS: "Recompute them in the backward pass, by checkpointing each block.",
}


def for_finding(recording: Recording, kind: FindingKind, situation: Situation) -> Advice:
    if kind is FindingKind.WAITING_FOR_DATA and set(situation.types or _data_ranges(recording)) == {QUEUE_GET}:
        return FASTER_PRODUCER
    own = runtime(recording.manifest.runtime)
    if fitting := own.advise(kind, situation):
        return fitting
    text = own.remedies.get(kind) or general(kind, situation)
    return Advice(text) if text else LESS_WORK


def _data_ranges(recording: Recording) -> list[str]:
    return recording["ranges"].filter(kind=RangeKind.DATA)["name"].unique().to_list()


def general(kind: FindingKind, situation: Situation) -> str | None:
    if kind is FindingKind.FAR_BELOW_ROOF and situation.category in PRODUCTS:
        is_large = situation.has_large_calls and situation.category != "recurrent"
        return AWKWARD_SHAPES.text if is_large else "Use a larger batch, or merge small layers."
    if kind in (FindingKind.FAR_BELOW_ROOF, FindingKind.DOMINANT_LAYER, FindingKind.WHERE_THE_TIME_IS):
        return _for_category(situation)
    if kind is FindingKind.FLOAT32_PRODUCTS:
        return f"Compute in {situation.fast_half}."
    if kind is FindingKind.HOST_BOUND and situation.uses_graphs:
        return "Graphs are already in use. Use a larger batch, or shorten or overlap the host's work between them."
    return _FIXED[kind]


def _for_category(situation: Situation) -> str | None:
    category = situation.category
    if category in PRODUCTS and situation.precision is None:
        return "If it is in float32, use a lower precision. Otherwise do less work here: fewer channels or tokens."
    if category in PRODUCTS and situation.precision in ("float32", "tf32"):
        return "Use a lower precision, where the hardware has units for one."
    if category in ("movement", "conversion"):
        return "It only moves data, or waits for a copy. Keep the data where it is used."
    if category == "communication":
        return "Overlap it with computation, or send less."
    return None


def for_threads(recording: Recording, cores: int) -> Advice:
    kind = FindingKind.TOO_MANY_THREADS
    template = runtime(recording.manifest.runtime).remedies.get(kind, _FIXED[kind])
    trial = ("--with", f"threads={cores}")
    return Advice(template.format(cores=cores), trial, role=Role.THREADS, is_for_script_tune=True)


def for_straggler(rank: int) -> Advice:
    return Advice(_FIXED[FindingKind.STRAGGLER].format(rank=rank))


def for_pauses(recording: Recording, is_one_step: bool, range_name: str | None, operator: str | None) -> Advice:
    if operator and re.match(API_CALL, operator):
        return Advice(
            f"{operator} takes so long when it loads code or allocates memory. Record later steps to see if it lasts."
        )
    if operator:
        first_time = " If that is only its first call, record later steps." if is_one_step else ""
        return Advice(f"Look at what {operator} does on the host.{first_time}")
    find_out = to_mark_ranges(recording).text
    if is_one_step:
        return Advice(
            f"The pauses may be start-up or compilation, so record later steps. If the pauses remain: {find_out}"
        )
    if range_name:
        return Advice(f"Look at the host's own code in {range_name}. {_SPEED_UP}")
    return Advice(f"This trace cannot tell what the host does then, such as loading data. {find_out}")


def to_mark_ranges(recording: Recording) -> Advice:
    otherwise = "Mark the parts of the loop as ranges, and record it again."
    return Advice(otherwise if recording.manifest.is_script else how_to_capture(recording, Missing.RANGES, otherwise))


def with_larger_batch(advice: Advice) -> Advice:
    return replace(
        advice, text=f"{advice.text} A larger batch would cost little more, since it reads each weight once."
    )


def at_line(advice: str, location: str | None) -> str:
    return f"{advice} The line to change is {location}." if location else advice


def near_line(advice: str, location: str | None) -> str:
    return f"{advice} The line to look at is {location}." if location else advice


def with_trial(advice: str, command: str | None) -> str:
    return f"{advice} {TO_TEST} {command}" if command else advice


def how_to_capture(recording: Recording, missing: Missing, otherwise: str) -> str:
    """How to record what a source lacks, in the way that fits its runtime."""
    return runtime(recording.manifest.runtime).how_to_capture.get(missing, otherwise)
