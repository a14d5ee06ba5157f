"""What `tune` may try. Runtimes have the ideas, and the search knows none of them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from layerprof_probe.protocol.notes import Note
from layerprof_probe.protocol.options import Options
from layerprof_probe.protocol.transforms import IN_FLOAT, Transform

from .loading import Loading
from .manifest import Manifest


@dataclass(frozen=True)
class Subject:
    """The model to tune, as its profile shows it."""

    manifest: Manifest
    options: Options
    #: The element type of most of its arithmetic.
    precision: str | None
    #: The shares of its layers' time that are in these, and not yet quantised. Recurrent layers count as matmuls.
    convolutions: float
    matmuls: float
    has_attention: bool

    @property
    def is_half(self) -> bool:
        return self.precision in ("float16", "bfloat16")


@dataclass(frozen=True)
class Idea:
    """A variant to try."""

    name: str
    #: What runs it. In a runtime's list of forms, that which made it.
    runtime: str
    #: Those that make its file, in order. With none, it is the user's own model.
    builds: tuple[Transform, ...] = ()
    #: Changes to its options, and the names of those that its runtime makes to it once it is loaded.
    options: Mapping[str, Any] = field(default_factory=dict)
    on_load: tuple[str, ...] = ()
    loses_precision: bool = False
    #: Whether it does the original's arithmetic in float32, and so cannot beat the machine's peak for that.
    is_float32: bool = False
    #: Whether other runtimes than its maker run such a file well.
    is_portable: bool = False
    #: The name of an earlier idea that it trades speed for accuracy against.
    no_faster_than: str | None = None
    #: Forms of one family run the same kernels, and additions of one family change the same option.
    family: str = ""
    #: A setting that several families share. Only its best value in the first of them is tried in the others.
    setting: str | None = None
    #: The families of the additions that it has.
    added: tuple[str, ...] = ()
    #: The distributions that it needs, besides its runtime.
    needs: tuple[str, ...] = ()
    #: The time that trying it takes, at the least.
    seconds: float = 3
    #: Why it cannot win here, where that is known.
    why_not: Note | None = None

    @property
    def title(self) -> str:
        return f"{self.runtime} {self.name}".strip()

    @property
    def quantisers(self) -> list[int]:
        """The places of the builds that can leave nodes in float."""
        return [place for place, each in enumerate(self.builds) if IN_FLOAT in each.settings]

    def leaving_in_float(self, nodes: list[str], name: str) -> "Idea":
        builds = list(self.builds)
        for place in self.quantisers:
            settings = builds[place].settings
            builds[place] = replace(builds[place], settings={**settings, IN_FLOAT: [*settings[IN_FLOAT], *nodes]})
        return replace(self, name=f"{self.name}, {name}", builds=tuple(builds), no_faster_than=None, setting=None)

    def plus(self, addition: "Idea") -> "Idea":
        """With another's changes to options on top of its own."""
        return replace(
            addition,
            name=f"{self.name}, {addition.name}" if self.name else addition.name,
            runtime=self.runtime,
            builds=self.builds,
            options={**self.options, **addition.options},
            family=self.family,
            added=(*self.added, addition.family or addition.name),
            on_load=(*self.on_load, *addition.on_load),
            loses_precision=self.loses_precision or addition.loses_precision,
            is_float32=self.is_float32 and addition.is_float32,
        )


@dataclass(frozen=True)
class ScriptSubject:
    """The script to tune, as its recording shows it. Shares are of a step."""

    manifest: Manifest
    loading: Loading | None
    data: float
    starting_workers: float
    in_models: float
    optimizer: float
    #: Of those on images, which can have their channels last.
    convolutions: float
    matmuls: float
    #: What the layers that run again allocate.
    recomputed_bytes: int
    precision: str | None
    #: The types that its device is known to have faster units for.
    faster_types: Collection[str]
    model_draws: bool
    loader_draws: bool
    #: The loop's other activities, such as validation. Their shares are of the whole loop.
    activities: Sequence["ScriptSubject"] = ()


class Effect(IntEnum):
    """What a change may do to the arithmetic, from least to most."""

    NONE = 0
    ROUNDING = 1
    PRECISION = 2


@dataclass(frozen=True)
class Edit:
    """What to write, and where. With no location, anywhere before the loop will do."""

    location: str | None
    text: str


@dataclass(frozen=True)
class ScriptIdea:
    """A change to try on a script."""

    name: str
    #: As its runtime's part of the probe takes them.
    changes: Mapping[str, Any]
    edits: tuple[Edit, ...]
    effect: Effect = Effect.NONE
    alters_random_stream: bool = False
    #: Two that share one of these cannot be combined.
    families: frozenset[str] = frozenset()
    #: Whether it takes long to start, so that it is tried last, and only on top of the best of the others.
    compiles: bool = False
    #: Why it cannot win here, where that is known.
    why_not: Note | None = None

    def plus(self, other: "ScriptIdea") -> "ScriptIdea":
        return ScriptIdea(
            f"{self.name} + {other.name}",
            {**self.changes, **other.changes},
            (*self.edits, *other.edits),
            max(self.effect, other.effect),
            self.alters_random_stream or other.alters_random_stream,
            self.families | other.families,
            self.compiles or other.compiles,
        )
