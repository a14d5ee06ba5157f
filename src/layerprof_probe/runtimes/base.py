"""What a runtime supplies: a spec that recognises its models, a workload that runs one, and a recorder that watches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from ..protocol.memory import Held, Place, Sizes
from ..protocol.messages import Facts, Pass, Request
from ..protocol.notes import Note
from ..protocol.transforms import Call, Origin, Transform

#: NumPy arrays by name.
Arrays = dict[str, Any]


@dataclass(frozen=True)
class Live:
    """A model in memory, with a tuple or dict of inputs, or None where the request describes them."""

    model: Any
    inputs: Any = None
    #: The batch size that the inputs were made for, where the maker said so.
    batch: int | None = None
    #: For training: a function of the model's output, and an optimizer.
    loss: Any = None
    optimizer: Any = None
    #: What its function or class was called with.
    keywords: Mapping[str, Any] = field(default_factory=dict)
    #: The file and line of that function or class.
    location: str | None = None


@dataclass(frozen=True)
class Context:
    """What the workload and the recorder of one measurement share."""

    request: Request
    folder: Path
    #: Unwound when the measurement ends, however it ends: whatever is changed is put back through it.
    cleanup: ExitStack
    #: Choices made for the user, and warnings of what could not be measured.
    notes: list[Note] = field(default_factory=list)


class Workload(ABC):
    """A loaded model, and what one step of it is."""

    #: Whether the model had to be put in another form to be traced, so that `native_step` runs the user's own.
    has_native_form = False
    #: In generation, that of the latest step.
    first_token_ns: int | None = None
    #: Whether it has `inputs`, `use` and `outputs`, so that its values can be compared with another model's.
    has_values = False

    def prepare_step(self) -> None:  # noqa: B027
        """Whatever must be done before each step, and is no part of its time."""

    @abstractmethod
    def step(self) -> None:
        """Returns only when the step's work is done, on the device too."""

    def native_step(self) -> int | None:
        """A step that runs in another process is timed there, and returns its nanoseconds."""
        raise NotImplementedError

    @abstractmethod
    def facts(self) -> Facts:
        """Asked for once, after the last step."""

    @abstractmethod
    def recorder(self) -> Recorder:
        """Asked for at most once, and only if layers are wanted."""

    def holders(self) -> list[tuple[str, object]]:
        """Its model, its optimizer and its inputs, by name."""
        return []

    def sizes(self, by_length: bool, sizes: Sequence[int] | None) -> Sizes | None:
        """Its allocations at some batch sizes or lengths, by default a few small ones. None if they cannot be seen."""
        return None

    def inputs(self) -> Arrays:
        """Those in use."""
        raise NotImplementedError

    def use(self, example: Arrays) -> None:
        """From now on it runs on these inputs, which may be named as another model's."""
        raise NotImplementedError

    def outputs(self) -> Arrays:
        """Of a plain run on the inputs in use. It is never timed."""
        raise NotImplementedError

    def outputs_along(self, reference_file: str) -> Arrays:
        """As `outputs`, given the file of another model's. A generation scores that model's tokens."""
        return self.outputs()

    def random_layers(self) -> list[str]:
        """Those that draw random numbers, as far as the runtime can tell."""
        return []

    def fix_seed(self) -> bool:
        """Whether every call of `outputs` draws the same random numbers from now on. Steps are left as they are."""
        return False

    def tapped(self, examples: Sequence[Arrays], tap: Tap) -> list[Arrays] | None:
        """The outputs of a run in which places are seen. None if the runtime cannot do that.

        A place is a name, of the runtime's own making, for where a tensor is made.
        """
        return None


@dataclass(frozen=True)
class Work:
    """What a step ran. It can be compared only with that of other steps in the same pass."""

    #: Equal for steps that ran the same things, on the same shapes where the pass sees those.
    fingerprint: int
    #: The recorder's numbers for the parts of the model that ran.
    parts: frozenset[int] = frozenset()
    #: Rises with the size of the tensors.
    size: int = 0


class Recorder(ABC):
    """Watches steps, whoever runs them."""

    #: False where each pass needs its steps in a row.
    takes_turns = True
    #: Of one that does not take turns: whether that is because it leaves its tracer attached.
    slows_later_steps = True
    #: A shorter step feels the caches that switching passes leaves cold, so each follows an uncounted one.
    settles_below_ns = 25_000_000
    #: Whether it has the operators' pass, for what the layers' pass does not time.
    times_operators = False
    #: Whether it has the survey's pass, and gives `work`.
    surveys = False
    #: Passes whose result is the same in every step that does the same work. The first gives the shapes.
    single: tuple[Pass, ...] = ()
    #: What ran while it was last recording or watching, step by step.
    work: Sequence[Work] = ()
    #: The share of a step that only the operators' pass divides into layers.
    untimed_share = 0.0
    #: Whether the framework's own profiler is on now, which a fork or a second profiler must not meet.
    uses_profiler = False
    #: Whether only the thread that switched a pass on is seen by it, and can switch it off.
    is_bound_to_thread = False

    @abstractmethod
    def recording(self, pass_: Pass) -> AbstractContextManager[object]:
        """Switches one of its passes on, and off again."""

    def has(self, pass_: Pass) -> bool:
        return pass_ is Pass.LAYERS or pass_ in self.single or (pass_ is Pass.OPERATORS and self.times_operators)

    def warm_tracer(self) -> None:  # noqa: B027
        """Gives a tracer that has just started some kernels to lose, where no step of warm-up can."""

    def must_wait(self, pass_: Pass) -> bool:
        """Whether the pass cannot be switched on at this place in a script, so that it is left to a later step."""
        return False

    def watching(self) -> AbstractContextManager[object]:
        """Around a step of warm-up, from which it may learn how the model runs."""
        return ExitStack()

    def marking_step(self) -> AbstractContextManager[object]:
        """Marks one step in the trace of the pass that is on, where the runtime does not do that itself."""
        return ExitStack()

    def mark_phase(self, phase: str) -> None:  # noqa: B027
        """A phase begins, within a step."""

    def mark_batch(self) -> None:  # noqa: B027
        """A script's loader has given a batch, outside any model."""

    def forget(self) -> None:
        """What it has recorded since the pass was switched on is not to be kept. Only a script needs this."""
        raise NotImplementedError

    @abstractmethod
    def finish(self) -> object:
        """Writes its traces to the folder, and returns a dataclass of whatever else it recorded."""


#: Is given a place, the number of an example, and the value there.
See = Callable[[str, int, Any], None]


@dataclass(frozen=True)
class Tap:
    places: Sequence[str]
    see: See
    #: Whether the model is the reference, which must have every place, if need be by running unoptimised.
    is_reference: bool = False
    #: Gives the value with which to go on from a place, once its own has been seen.
    substitute: Callable[[str, int], Any] | None = None
    #: In how many pieces to hold the tensors.
    pieces: int = 1
    #: Gives what to add to the value at a place, if anything. The values themselves are then not seen.
    offset: Callable[[str, int], Any] | None = None


@dataclass(frozen=True)
class Job:
    """One Transform to make."""

    transform: Transform
    request: Request
    #: A file, or else the model that is loaded.
    source: Path | Workload
    target: Path
    #: For statistics of the source, which other Transforms of it may use too.
    data_folder: Path
    #: The .npz files to calibrate on, or to take shapes from.
    examples: Sequence[str]


@dataclass(frozen=True)
class Package:
    """Something that a MODEL can need."""

    #: As it is imported.
    name: str
    #: The command names the packages themselves, since the model's environment need not have layerprof.
    install: str
    #: With a title, `doctor` looks for it under the names that it is distributed under.
    title: str | None = None
    distributions: tuple[str, ...] = ()


class Block(NamedTuple):
    """The memory behind an array."""

    #: The same for arrays that share it, for as long as it is alive.
    key: int
    bytes: int
    is_on_device: bool
    shape: tuple[int, ...]


class GraphPart(NamedTuple):
    """The nodes that were made since some moment, of the graphs behind some arrays."""

    nodes: float
    saved: list[Block]
    #: The share of those nodes that was walked, and their numbers.
    share: float
    touched: set[int]
    #: The earliest and the latest of the arrays' own nodes, and the latest earlier node that the walk came to.
    oldest: int
    newest: int
    reaches_back_to: int | None


class Inspector(ABC):
    """Tells of a framework's objects, without running any of their work."""

    array_type: type

    @abstractmethod
    def blocks(self, array: Any) -> list[Block]: ...

    @abstractmethod
    def kept_by(self, array: Any) -> list[object]:
        """What else an array keeps alive, apart from its graph."""

    @abstractmethod
    def rank(self, value: object) -> int | None:
        """For a model or an optimizer, a number below 5: the lowest has what several hold."""

    @abstractmethod
    def children(self, value: object) -> Iterable[tuple[str, object]]:
        """Those that the user reaches by a name that is no plain attribute."""

    @abstractmethod
    def is_hooks(self, attribute: str) -> bool: ...

    @abstractmethod
    def global_holders(self) -> Iterable[tuple[str, object]]:
        """What the framework keeps for the user, and no variable reaches."""

    @abstractmethod
    def has_graph(self, array: Any) -> bool: ...

    @abstractmethod
    def graph_clock(self) -> int:
        """Rises with each node that this thread makes."""

    @abstractmethod
    def graph_since(self, arrays: Sequence[Any], moment: int, step_began: int, most_nodes: int) -> GraphPart: ...

    @abstractmethod
    def maker(self, key: int) -> str | None:
        """The layer that returned a block, if one was seen to."""

    @abstractmethod
    def device_bytes(self) -> tuple[int | None, int | None]:
        """What is allocated on the device in use, and what is free there."""

    @abstractmethod
    def place(self, frames: Sequence[FrameType], has_failed: bool) -> Place:
        """Of a stack, outermost first."""

    @abstractmethod
    def lasting(self, roots: Sequence[tuple[str, object]], counted: set[int], on_device: bool) -> list[Held]:
        """The weights, gradients and optimizer state among the roots. Their blocks are added to `counted`."""

    @abstractmethod
    def activations(
        self, arrays: Sequence[Any], frames: Sequence[FrameType], counted: set[int], on_device: bool
    ) -> list[Held]:
        """The arrays, what their graphs have saved, and the values of any model's call among the frames."""

    @abstractmethod
    def is_evaluating(self, frames: Sequence[FrameType]) -> bool: ...


@dataclass(frozen=True)
class NativeFile:
    """A function that hands a file's name to native code, where Python cannot see it being opened."""

    module: str
    name: str
    #: The argument that has the file's name: its place, and its keyword.
    place: int
    keyword: str
    only_reads: bool = False
    #: Whether it keeps what the file has.
    updates: bool = False
    #: The place of an argument that is "r" when it only reads.
    mode_at: int | None = None


@dataclass(frozen=True)
class Spec:
    """All that is known of a runtime without importing it."""

    name: str
    #: The framework itself comes first.
    packages: tuple[Package, ...]
    open: Callable[[Context, Live | None], Workload]
    #: Each way to write a MODEL of this runtime, and what it is, for --help.
    forms: Mapping[str, str] = field(default_factory=dict)
    #: A MODEL is recognised by the whole of it, by its PREFIX:, by its end, or by a file in it if it is a folder.
    built_in: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()
    folder_markers: tuple[str, ...] = ()
    #: A live model is recognised by the top-level packages that its classes come from.
    class_packages: tuple[str, ...] = ()
    #: Whether a live model that no runtime knows by its class is this one's, as a plain function may be.
    claims: Callable[[Live], bool] = lambda live: False
    #: Those that it can follow, of the options that need support.
    options: tuple[str, ...] = ()
    #: Set before any framework is imported: layerprof sends nothing, and neither may they on its behalf.
    no_telemetry: Mapping[str, str] = field(default_factory=dict)
    #: Set in a child process, before a factory can import the framework.
    environment: Mapping[str, str] = field(default_factory=dict)
    #: There too: a flag to put before the user's own in each of these variables.
    flags: Mapping[str, str] = field(default_factory=dict)
    #: Once the user's own code has imported the framework, this is given the script's Observer, to tell of calls.
    watch: Callable[[Any], None] | None = None
    #: Once the framework has been imported.
    inspector: Callable[[], Inspector] | None = None
    #: In a trial of a script it is given the Trial, before `watch`, to make changes and to keep values.
    join_trial: Callable[[Any], None] | None = None
    #: For a trial too: its own writers of files, and the folders that it may go on writing to.
    native_files: tuple[NativeFile, ...] = ()
    cache_folders: Callable[[], list[str]] = list
    #: For finding the CPU's peak: its ways to multiply matrices, given a dtype, the rows, terms, columns and threads.
    matmuls: Callable[[str, int, int, int, int], Iterable[Callable[[], object]]] | None = None
    #: For `tune`: how a script in a folder gets a model that is loaded, and the maker of its Transforms.
    origin: Callable[[Context, Live | None, Workload, Path], Origin] | None = None
    build: Callable[[Job], Call] | None = None
    #: Where the tokenizer or the processor that a live model was made for is, as --processor would name it.
    processor: Callable[[Live], str | None] = lambda live: None
    #: The one length of text that the request's model takes, if it has one. The model is not loaded for that.
    fixed_tokens: Callable[[Context], int | None] = lambda context: None
    #: Seeds the framework's random numbers, once it has been imported.
    seed: Callable[[int], object] | None = None
    #: Variables of its own that --threads sets.
    thread_variables: tuple[str, ...] = ()
    #: Ends of names that have one of its suffixes, and are no models.
    other_files: tuple[str, ...] = ()
    #: In a script's stack: parts of the file names of code that it generates, the ends of its data loader's files,
    #: and its functions that only pass a call on.
    generated_files: tuple[str, ...] = ()
    data_loader_files: tuple[str, ...] = ()
    wrapper_functions: tuple[str, ...] = ()
    wrapper_files: tuple[str, ...] = ()
    #: The command that starts a script on several ranks.
    launcher: str | None = None

    @property
    def title(self) -> str:
        return self.packages[0].title or self.name
