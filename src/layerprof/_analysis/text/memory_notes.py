"""What is said of memory that grows or runs out."""

from collections.abc import Mapping, Sequence

from layerprof_probe.protocol.amounts import plural, size
from layerprof_probe.protocol.memory import (
    OPEN_FIGURES,
    Doubt,
    Filling,
    Growth,
    Held,
    HolderKind,
    Keeper,
    Memory,
    Place,
    RanOut,
)
from layerprof_probe.protocol.notes import note

MOST_GROWING = 3
MOSTLY_WATCHED = 0.8
#: To keep this little in a step matters only for what it does to the heap.
SMALL_BYTES = 8192
#: The forecast goes by the process's own growth where that is this many times the holders'.
FASTER_PROCESS = 1.5
_PHASES = {"forward": "the forward pass", "backward": "the backward pass", "optimizer": "the optimizer's step"}
KINDS = {
    HolderKind.WEIGHTS: "weights",
    HolderKind.GRADIENTS: "gradients",
    HolderKind.OPTIMIZER: "optimizer",
    HolderKind.ACTIVATIONS: "activations",
    HolderKind.VARIABLE: "variables",
    HolderKind.OTHER: "other",
}
_DOUBTS = {
    Doubt.LIMIT: "and seems to have a limit",
    Doubt.SLOWING: "and is slowing down",
    Doubt.LATE: "in the last steps only, so run more steps, or raise --time",
}
_IN_ONE_PIECE = "Keep numbers, with .tolist(), or write into one tensor that is made before the loop."
_SLICES = f"Its items are slices, and each keeps all of the tensor that it was cut from. {_IN_ONE_PIECE}"
_REMEDIES = {
    Keeper.CONTAINER: "Keep less: a running sum, a limit on its size, or a file on disk. If it is emptied or stops "
    "growing later than was watched, it is no leak.",
    Keeper.GRAPH: "Keep only the value, with .item() or .detach(). In evaluation, switch gradients off.",
    Keeper.HOOKS: "Register each hook once, before the loop, or call remove() on the handle that registering returns.",
    Keeper.CONCATENATION: "Keep a running sum, or only the latest rows. Each concatenation also copies all of it.",
    Keeper.CYCLES: "Break the cycle, such as a bound method or a parent that an object keeps, or delete its arrays "
    "when the step is done. Python frees a cycle only now and then.",
    Keeper.NOTHING: "Look at what the loop's libraries keep: logs, open handles, and caches for each new shape.",
    Keeper.LINE: "If that is no cache, and no forward pass that was still under way, look at what keeps these tensors.",
}


def where(place: Place) -> str:
    """It begins with a space, unless it is empty."""
    parts = [f" in {_PHASES.get(place.phase, place.phase)}"] if place.phase else []
    if place.layer:
        parts.append(f" in {'' if place.is_in_layer else 'the work that follows '}layer {place.layer}")
    if place.location:
        parts.append(f" at {place.location}")
    return ",".join(parts)


def kinds(totals: Mapping[HolderKind, int]) -> str:
    return ", ".join(f"{KINDS[kind]} {size(total)}" for kind, total in totals.items())


def _time_span(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return plural(round(seconds / length), unit)
    return plural(max(1, round(seconds)), "second")


@note
def memory_grows(
    holder: str,
    bytes_per_step: float,
    nodes_per_step: float,
    made_by: str | None,
    process_bytes_per_step: float | None,
    steps_left: float | None,
    seconds_left: float | None,
    has_others: bool,
    speeds_up: bool,
    may_fragment: bool,
) -> str:
    verb = "grow" if holder.startswith("the hooks ") or ", " in holder else "grows"
    text = f"{holder} {verb} by about {size(bytes_per_step)} in each step" + (
        f", made by layer {made_by}." if made_by else "."
    )
    if nodes_per_step >= 1:
        text += f" It keeps the graph of gradients, of {plural(round(nodes_per_step), 'more node')} each time."
    elif nodes_per_step:
        text += " It keeps the graph of gradients."
    if speeds_up:
        text += " That is the latest rate, and it keeps rising."
    if process_bytes_per_step:
        text += (
            f" While it was recorded, the whole process grew by {size(process_bytes_per_step)} in each step:"
            " objects that stay can have native memory, and can fragment the heap."
        )
    text += _running_out(steps_left, seconds_left, has_others)
    if steps_left and may_fragment:
        text += " It may be far sooner, if the heap fragments. This recording could not measure that."
    return text


def faster_process(growth: Sequence[Growth]) -> float | None:
    """Its own growth in a step, if that is well over its holders'."""
    on_host = [each for each in growth if not each.is_on_device]
    rate = max((each.process_bytes_per_step or 0 for each in on_host), default=0)
    is_named = all(each.keeper is not Keeper.NOTHING for each in on_host)
    return rate if is_named and rate > FASTER_PROCESS * sum(each.whole_bytes_per_step for each in on_host) else None


def verdict(memory: Memory) -> str:
    if memory.growth:
        return f"{size(sum(each.whole_bytes_per_step for each in memory.growth))} a step"
    if memory.piled:
        return "none between steps"
    if any(each.doubt in (Doubt.LATE, Doubt.UNHELD) for each in memory.filling):
        return "not sure"
    return "no leak found" if memory.filling else "none found"


def what_was_watched(memory: Memory) -> str:
    watched, steps = memory.watched_steps or 0, memory.steps or 0
    parts = [
        f"in the first {watched:,} of {steps:,} steps"
        if watched < MOSTLY_WATCHED * steps
        else f"in {plural(watched, 'step')}"
    ]
    if rate := faster_process(memory.growth):
        parts.append(f"the whole process gains {size(rate)} a step")
    if len(memory.growth) > MOST_GROWING:
        parts.append(f"the growth table has all {len(memory.growth)} holders")
    parts += map(_doubtful, memory.filling[:MOST_GROWING])
    parts += [f"{each.growth.holder} grows within {each.activity}" for each in memory.piled]
    return "; ".join(parts)


def _doubtful(filling: Filling) -> str:
    rate = size(filling.bytes_per_step)
    if filling.doubt is not Doubt.UNHELD:
        return f"not counted: {filling.holder}, which gains {rate} a step {_DOUBTS[filling.doubt]}"
    suspects = f", perhaps in the objects that are added to {filling.holder}" if filling.holder else ""
    return f"later steps gain about {rate} each that no holder was seen to have{suspects}"


@note
def graph_piles_up(activity: str, holder: str, bytes_per_call: float, calls: int) -> str:
    return (
        f"In the {activity}, {holder} keeps each call's graph of gradients. It grows by about {size(bytes_per_call)} "
        f"a call, or {size(calls * bytes_per_call)} in {plural(calls, 'call')}."
    )


@note
def memory_grows_unheld(
    bytes_per_step: float, steps_left: float | None, seconds_left: float | None, has_others: bool
) -> str:
    text = f"Memory grows by {size(bytes_per_step)} in each step, and none of your variables was seen to hold it."
    return text + _running_out(steps_left, seconds_left, has_others)


@note
def garbage_waits(holder: str, bytes_per_step: float) -> str:
    return f"Each step leaves {size(bytes_per_step)} in {holder}."


@note
def line_grew(holder: str, grown_bytes: int) -> str:
    return f"What {holder} allocates rose by {size(grown_bytes)} from the snapshot's start to its end, and stayed."


def _running_out(steps: float | None, seconds: float | None, has_others: bool) -> str:
    if steps is None:
        return ""
    when = f", or {_time_span(seconds)}" if seconds else ""
    rate = "With all else that grows" if has_others else "At that rate"
    return f" {rate}, memory runs out in about {float(f'{steps:.2g}'):,.0f} steps{when}."


def for_growth(growth: Growth) -> str:
    line = f" The line is {growth.location}." if growth.location and growth.keeper is not Keeper.LINE else ""
    if growth.suspects:
        return f"Look first at {', '.join(growth.suspects)}: objects are added there, which may have native memory."
    if growth.holder == OPEN_FIGURES:
        return "Call plt.close(figure) when each one is saved."
    if growth.keeper is Keeper.CONTAINER and growth.has_slices:
        return _SLICES + line
    if growth.keeper is Keeper.CONTAINER and growth.whole_bytes_per_step < SMALL_BYTES and faster_process([growth]):
        return _IN_ONE_PIECE + line
    return _REMEDIES[growth.keeper] + line


@note
def allocation_failed(place: str, asked_bytes: int | None, is_on_device: bool, held_bytes: int, held: str) -> str:
    asked = f": {size(asked_bytes)} was asked for" if asked_bytes else ""
    text = f"{'The device' if is_on_device else 'The host'}'s memory ran out{place}{asked}."
    return f"{text} {size(held_bytes)} was held: {held}." if held else text


@note
def process_was_killed(peak_bytes: int, place: str) -> str:
    rise = f" Its memory had last risen{place}." if place else ""
    return f"The process was killed, as the system does when memory runs out, after a peak of {size(peak_bytes)}.{rise}"


def to_free(ran_out: RanOut, held: Sequence[Held], growth: Sequence[Growth]) -> str:
    """Each way, the likeliest first, that would free at least as much as was asked for."""
    if ran_out.killed_at_bytes:
        return "If memory was the cause, use a smaller batch. layerprof fit finds the largest that fits."
    asked, totals = (
        ran_out.asked_bytes or 0,
        {kind: sum(each.bytes for each in held if each.kind is kind) for kind in KINDS},
    )
    activations, ways = totals[HolderKind.ACTIVATIONS], []
    for leak in growth[:1]:
        if (leak.grown_bytes or 0) >= asked / 2:
            ways.append(f"Stop {leak.holder} from growing.")
    if ran_out.keeps_graph_in_evaluation:
        ways.append(f"The model is in evaluation, so switch gradients off: that frees {size(activations)}.")
    variables = [each for each in held if each.kind is HolderKind.VARIABLE and each.name != "inputs"]
    if variables and (largest := max(variables, key=lambda each: each.bytes)).bytes >= max(
        asked, sum(totals.values()) / 5
    ):
        ways.append(f"Free {largest.name}, or keep it elsewhere: it has {size(largest.bytes)}.")
    if ran_out.place.phase == "optimizer":
        ways.append(
            "The optimizer needs room for its state and its temporary values, whatever the batch. Use a fused one, "
            "which has no temporary values, one with less state, such as SGD, or fewer trainable weights."
        )
    elif activations >= asked and activations and not ran_out.keeps_graph_in_evaluation:
        ways.append(
            f"Halve the batch, which frees {size(activations / 2)} of activations and asks for less, or checkpoint the "
            "blocks that hold most. layerprof fit finds the largest batch that fits."
        )
    elif not ways and asked and totals[HolderKind.WEIGHTS] >= asked and ran_out.place.phase == "backward":
        ways.append("Gradients take as much as the weights, whatever the batch. Train fewer weights, or in fewer bits.")
    elif not ways:
        ways.append(
            "Nothing that is held would free that much, so ask for less: use a smaller batch or smaller inputs."
        )
    return " ".join(ways)
