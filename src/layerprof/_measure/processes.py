"""The probes that are alive: at most one for each variant, and no more of them than fit in memory."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from layerprof_probe.protocol.commands import Dependencies, FailureKind, Loaded
from layerprof_probe.protocol.messages import Progress

from .._model.errors import ModelError
from . import memory
from .child import ChildProbe
from .clock import Deadline
from .interpreters import pack
from .probe import LiveProbe, Probe
from .variant import Variant

#: A model needs this many times its memory as loaded, once it runs and its layers are recorded.
MEMORY_MARGIN = 2.5


class Crowded(Exception):
    """The variants do not fit in memory together."""


class Processes:
    def __init__(self, folder: Path, progress: Progress, tracks_files: bool) -> None:
        self._folder, self._progress, self.tracks_files = folder, progress, tracks_files
        self.loaded: dict[Variant, Loaded] = {}
        #: Where files are tracked, what each variant has drawn on, even if it then failed.
        self.dependencies: dict[Variant, Dependencies] = {}
        #: Those whose outputs have a fixed seed.
        self.seeded: set[Variant] = set()
        #: Those that are slow to load and will be needed again. `close_all` leaves them, while there is room.
        self.kept: set[Variant] = set()
        self.one_at_a_time = False
        self.deadline = Deadline()
        self._probes: dict[Variant, Probe] = {}
        self._unloaded: dict[Variant, Probe] = {}
        self._program: Path | None = None
        self._numbers = itertools.count()

    def new_folder(self) -> Path:
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    def start(self, variant: Variant) -> Probe:
        """A fresh one, which has loaded nothing, and which the caller must close."""

        def report(stage: str, done: int, total: int) -> None:
            self._progress(variant.labelled(stage), done, total)

        if variant.is_live:
            return LiveProbe(variant, self.new_folder(), report)
        self._program = self._program or pack(self._folder, "child")
        return ChildProbe(variant, self.new_folder(), self._program, report, self.deadline)

    def unloaded(self, variant: Variant) -> Probe:
        """It stays, with what it has imported, to load the model later."""
        if variant not in self._unloaded:
            self._unloaded[variant] = self.start(variant)
        return self._unloaded[variant]

    def beside_the_others(self, variant: Variant) -> Probe:
        """The one that has it loaded, or a fresh one."""
        if variant in self._probes:
            return self._probes[variant]
        if self.one_at_a_time:
            self.close_all()
        elif self._probes and not self._has_room_for(variant):
            raise Crowded
        self._probes[variant] = probe = self._unloaded.pop(variant, None) or self.start(variant)
        try:
            self.loaded[variant] = probe.ask(Loaded, "load", self.tracks_files)
        finally:
            self.note_dependencies(probe)
        if variant in self.seeded:
            probe.send("fix_seed")
        return probe

    def alone_if_needed(self, variant: Variant) -> Probe:
        try:
            with self.crowding_noticed():
                return self.beside_the_others(variant)
        except Crowded:
            return self.beside_the_others(variant)

    @contextmanager
    def crowding_noticed(self) -> Iterator[None]:
        """Running out of memory beside others, as on a GPU, is no failure of the model until it does so alone."""
        try:
            yield
        except (ModelError, Crowded) as error:
            is_crowded = isinstance(error, Crowded) or (
                error.failure.kind is FailureKind.OUT_OF_MEMORY and len(self._probes) > 1
            )
            if not is_crowded:
                raise
            self.one_at_a_time = True
            self.close_all()
            raise Crowded from None

    def note_dependencies(self, probe: Probe) -> None:
        if self.tracks_files and probe.can_answer:
            self.dependencies[probe.variant] = probe.ask(Dependencies, "dependencies")

    def close(self, *variants: Variant) -> None:
        # Last in, first out, since a model in this process puts back what it changed.
        with ExitStack() as stack:
            for probes in (self._probes, self._unloaded):
                for variant in [each for each in probes if each in variants]:
                    stack.callback(probes.pop(variant).close)

    def close_all(self, but: Variant | None = None) -> None:
        """Apart from those that are kept and can still answer."""
        alive = {**self._unloaded, **self._probes}
        staying = [] if self.one_at_a_time else [each for each in self.kept if each in alive and alive[each].can_answer]
        self.close(*(each for each in alive if each is not but and each not in staying))

    def _has_room_for(self, variant: Variant) -> bool:
        """Two models in this process would meet in its settings and its compiler."""
        if variant.is_live and any(each.is_live for each in self._probes):
            return False
        sizes = {each: self.loaded[each].peak_bytes or 0 for each in self.loaded if not each.is_live}
        own = sizes.get(variant, max(sizes.values(), default=0))
        still_to_grow = (MEMORY_MARGIN - 1) * sum(sizes.get(each, 0) for each in self._probes)
        return MEMORY_MARGIN * own + still_to_grow < memory.available_bytes()
