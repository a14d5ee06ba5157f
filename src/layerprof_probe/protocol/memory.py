"""What the probe finds out about memory: who holds it, where it grows, and where it ran out."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

#: In a script's folder: where it failed to allocate, and where its memory last rose.
RAN_OUT, LAST_RISE = "ran-out.json", "last-rise.json"
#: Those that `fit` measures. A batch of 1 runs other kernels.
SMALL_BATCHES = (2, 4, 6, 8)
#: About what a node of a graph takes, besides what it has saved.
NODE_BYTES = 800
#: The holder of figures that were never closed.
OPEN_FIGURES = "pyplot's list of open figures"


class HolderKind(str, Enum):
    WEIGHTS = "weights"
    GRADIENTS = "gradients"
    OPTIMIZER = "optimizer"
    ACTIVATIONS = "activations"
    VARIABLE = "variable"
    OTHER = "other"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Held:
    kind: HolderKind
    name: str
    bytes: int
    location: str | None = None
    #: For what changes within a step: the phase at whose start it was counted.
    phase: str | None = None


class Keeper(str, Enum):
    """What keeps memory that grows."""

    CONTAINER = "container"
    GRAPH = "graph"
    HOOKS = "hooks"
    #: One array that is made anew, longer each time.
    CONCATENATION = "concatenation"
    CYCLES = "cycles"
    #: No object was found that does.
    NOTHING = "nothing"
    #: A line's allocations in a snapshot, which has no steps.
    LINE = "line"


@dataclass(frozen=True)
class Growth:
    holder: str
    keeper: Keeper
    bytes_per_step: float | None
    objects_per_step: float | None = None
    #: Those of the objects that are nodes of a graph of gradients.
    nodes_per_step: float = 0
    made_by: str | None = None
    location: str | None = None
    #: Over all of the steps that were watched.
    grown_bytes: int | None = None
    #: What is left where it grows: on a device, or on the host.
    free_bytes: int | None = None
    is_on_device: bool = False
    #: What the whole process gains. Small objects that stay can keep a heap from reusing the large gaps between them.
    process_bytes_per_step: float | None = None
    #: Whether its arrays are slices that keep much larger ones.
    has_slices: bool = False
    #: What `bytes_per_step` itself gains in each step.
    rise_per_step: float = 0
    #: Where no holder was seen: those that gain objects, which may have native memory.
    suspects: list[str] = field(default_factory=list)

    @property
    def whole_bytes_per_step(self) -> float:
        """With its nodes, which take the host's memory wherever their tensors are."""
        return (self.bytes_per_step or 0) + (0 if self.is_on_device else NODE_BYTES * self.nodes_per_step)


@dataclass(frozen=True)
class Piled:
    """Growth within an activity such as validation, whose steps are its calls."""

    activity: str
    growth: Growth
    #: In its longest run.
    calls: int


class Doubt(str, Enum):
    """Why a holder that grows is not called a leak."""

    LIMIT = "limit"
    SLOWING = "slowing"
    LATE = "late"
    #: It is the process, which grows by more than any holder does.
    UNHELD = "unheld"


@dataclass(frozen=True)
class Filling:
    holder: str
    bytes_per_step: float
    doubt: Doubt


@dataclass(frozen=True)
class Place:
    """Where a script is."""

    phase: str | None = None
    layer: str | None = None
    #: False where the work is in no layer, and the layer is that which comes just before it in the forward pass.
    is_in_layer: bool = True
    location: str | None = None


@dataclass(frozen=True)
class RanOut:
    place: Place
    asked_bytes: int | None = None
    is_on_device: bool = False
    #: Whether a model that was not being trained had kept its activations.
    keeps_graph_in_evaluation: bool = False
    #: Where the system killed the process: the most that it had held.
    killed_at_bytes: int | None = None


@dataclass(frozen=True)
class Levels:
    """A snapshot's memory: at its end, at its peak, and over its events, thinned to their highest."""

    allocated_bytes: int
    reserved_bytes: int
    peak_bytes: int
    #: The largest unused block among those that are reserved.
    largest_free_bytes: int
    events: list[int] = field(default_factory=list)
    allocated: list[int] = field(default_factory=list)
    reserved: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Memory:
    #: What lasts through a step. Where it ran out, or in a snapshot, everything.
    held: list[Held] = field(default_factory=list)
    growth: list[Growth] = field(default_factory=list)
    #: The steps between the first and the last look for growth. None where there were too few to tell.
    watched_steps: int | None = None
    ran_out: RanOut | None = None
    levels: Levels | None = None
    filling: list[Filling] = field(default_factory=list)
    piled: list[Piled] = field(default_factory=list)
    #: All that the loop made while it was recorded.
    steps: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.ran_out is not None or self.levels is not None


@dataclass(frozen=True)
class Allocations:
    """One step at one size."""

    size: int
    #: Weights, optimizer state and inputs.
    lasting_bytes: int
    #: Above those: the level after each allocation or free, and the highest within each outermost operator.
    levels: list[int]
    operator_levels: list[int]
    step_ns: int


@dataclass(frozen=True)
class Sizes:
    """A model's steps at a few small sizes."""

    plain: list[Allocations]
    weight_bytes: int
    device: str
    #: Those of its own inputs. The second is None if they have no such axis.
    batch_size: int
    sequence_length: int | None
    #: The longest sequence that it takes, where it says.
    longest: int | None = None
    #: With checkpoints: the steps, the modules that had them, and how to write that.
    checkpointed: list[Allocations] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    how_to_checkpoint: str | None = None
