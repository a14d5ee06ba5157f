"""What every reader returns: a source's events and what it says about them, before anything is tied together."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from .manifest import Manifest
from .schema import DEVICE_KINDS, SCHEMAS, SpanKinds
from .signatures import Signatures

#: A reader leaves out the columns that its source cannot fill.
EVENTS: dict[str, Any] = {
    "kind": SpanKinds,
    "name": pl.Categorical,
    # A thread or a stream. Events nest only within one.
    "lane": pl.Categorical,
    "start_ns": pl.Int64,
    "duration_ns": pl.Int64,
    # Where a file holds several. Each is then a rank, with ids of its own.
    "process": pl.Int64,
    # Where device work ran.
    "device": pl.Categorical,
    "stream": pl.Categorical,
    # Of two events with the same start and length, the earlier is the parent.
    "order": pl.Int32,
    # Shared by device work and the host event that launched it.
    "correlation": pl.Int64,
    # Shared by a forward operator and the node that computes its gradient.
    "sequence": pl.Int32,
    # Its row in `signatures`, and in `subjects`.
    "call": pl.Int32,
    "subject": pl.Int32,
    # The line of code that it ran in.
    "location": pl.String,
    # Whether others can run inside it. Without the column, any host event can hold others.
    "holds": pl.Boolean,
    # Only a frame around the real operators or ranges, such as a compiled region or a step's mark.
    "is_frame": pl.Boolean,
    "is_collective": pl.Boolean,
    # A collective that gives way to any other inside it, since it also copies.
    "wraps_collective": pl.Boolean,
    # A node of the backward pass; and one that only adds a gradient to its weight.
    "is_gradient": pl.Boolean,
    "is_accumulation": pl.Boolean,
    # A node that may have been made by no event with its sequence number.
    "is_custom_gradient": pl.Boolean,
    "is_optimizer": pl.Boolean,
    # The wait for a batch.
    "is_data": pl.Boolean,
    # Copied from the capture of a graph that is being replayed, so it took no time on the host.
    "is_replayed": pl.Boolean,
}
#: What the source says about a node or a module: any stored column of a layer, and these.
SUBJECTS: dict[str, Any] = SCHEMAS["layers"] | {
    # False for a node that is the framework's own work, and for a module that has children.
    "is_layer": pl.Boolean,
    # In place of `name`, where the path is how the calls nest.
    "label": pl.String,
    # A range of the user's that stands for a module. It is a layer unless operators inside it say more.
    "is_range": pl.Boolean,
    # Its time in a step, where the source is a table with no clock.
    "host_ns": pl.Int64,
    "device_ns": pl.Int64,
    "kernels": pl.Int32,
}
SERVING_FACTS = ("phase", "requests", "query_tokens", "key_tokens", "query_key_pairs")
#: A step has a lane where several can run at once.
STEPS: dict[str, Any] = {name: EVENTS[name] for name in ("start_ns", "duration_ns", "lane", "process")} | {
    name: SCHEMAS["steps"][name] for name in SERVING_FACTS
}
#: What a collective sent, as the event on this lane and at this time states it.
MESSAGES: dict[str, Any] = SCHEMAS["messages"] | {name: EVENTS[name] for name in ("lane", "start_ns")}
#: The kernel that a launch names, while a graph is being captured.
CAPTURED: dict[str, Any] = {"correlation": pl.Int64, "kernel": pl.String}
PHASES: dict[str, Any] = {"start_ns": pl.Int64, "phase": pl.String}
#: `bytes` is negative for a free. Each is placed by its lane and time, or names the subject that made it.
ALLOCATIONS: dict[str, Any] = {
    "start_ns": pl.Int64,
    "bytes": pl.Int64,
    "lane": pl.Categorical,
    "address": pl.Int64,
    "subject": pl.Int32,
}
#: A subject's own figures: any stored column of memory, and the level of an arena when the subject ended.
MEMORY: dict[str, Any] = SCHEMAS["memory"] | {"subject": pl.Int32, "arena_bytes": pl.Int64}

_FRAMES = {
    "events": EVENTS,
    "subjects": SUBJECTS,
    "steps": STEPS,
    "phases": PHASES,
    "messages": MESSAGES,
    "captured": CAPTURED,
    "allocations": ALLOCATIONS,
    "memory": MEMORY,
    "modules": SCHEMAS["modules"],
    "counters": SCHEMAS["counters"],
    "totals": SCHEMAS["totals"],
}

on_device = pl.col("kind").is_in(DEVICE_KINDS)
end_ns = (pl.col("start_ns") + pl.col("duration_ns")).alias("end_ns")


@dataclass(frozen=True)
class TimerCost:
    """What timing adds to one call: inside the interval that it measures, and outside it."""

    inside_ns: float = 0
    outside_ns: float = 0


@dataclass
class Trace:
    manifest: Manifest
    events: pl.DataFrame = field(default_factory=pl.DataFrame)
    subjects: pl.DataFrame = field(default_factory=pl.DataFrame)
    #: Whether layers are to be found among nested modules and operators. Otherwise the subjects are the layers.
    is_nested: bool = False
    #: By an operator's name, the type of the layer that it is, where the two differ.
    layer_types: dict[str, str] = field(default_factory=dict)
    #: By a cause of start-up, a pattern for the names of the runtime's events that are that.
    start_up_causes: dict[str, str] = field(default_factory=dict)
    #: With none, they are inferred from what repeats, or else the whole trace is one step.
    steps: pl.DataFrame = field(default_factory=pl.DataFrame)
    #: Whether the profiler may have been stopped in the middle of a step; and whether the file was.
    may_stop_mid_step: bool = False
    cut_short: bool = False
    #: When the profiler was stopped, where the source says.
    stopped_ns: int | None = None
    phases: pl.DataFrame = field(default_factory=pl.DataFrame)
    messages: pl.DataFrame = field(default_factory=pl.DataFrame)
    captured: pl.DataFrame = field(default_factory=pl.DataFrame)
    signatures: Signatures = field(default_factory=Signatures)
    allocations: pl.DataFrame = field(default_factory=pl.DataFrame)
    #: Whether every allocation was recorded and each step dropped its outputs, so that what is left is persistent.
    has_all_allocations: bool = False
    memory: pl.DataFrame = field(default_factory=pl.DataFrame)
    modules: pl.DataFrame = field(default_factory=pl.DataFrame)
    counters: pl.DataFrame = field(default_factory=pl.DataFrame)
    totals: pl.DataFrame = field(default_factory=pl.DataFrame)
    timer: TimerCost = field(default_factory=TimerCost)

    def __post_init__(self) -> None:
        for name, schema in _FRAMES.items():
            frame: pl.DataFrame = getattr(self, name)
            if undeclared := set(frame.columns) - schema.keys():
                raise TypeError(f"A trace's {name} have no column {', '.join(sorted(undeclared))}")
            setattr(self, name, frame.cast({column: schema[column] for column in frame.columns}))

    def take_events(self) -> pl.DataFrame:
        """The trace lets go of them, so that a large one is never held twice."""
        events, self.events = self.events, pl.DataFrame()
        return events


def only_declared(frame: pl.DataFrame, schema: dict[str, Any]) -> pl.DataFrame:
    return frame.select(name for name in frame.columns if name in schema)


def named(events: pl.DataFrame, pattern: str) -> pl.Expr:
    """Whether an event's name matches. The pattern is tried once for each distinct name."""
    names = events["name"].unique().cast(pl.String)
    matching = names.filter(names.str.contains(pattern))
    return pl.col("name").is_in(matching.to_list()) if len(matching) else pl.repeat(False, pl.len())
