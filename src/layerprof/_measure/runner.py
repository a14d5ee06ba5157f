"""The one runner: it starts the probe on any number of variants, and takes their latency, outputs or layers."""

import itertools
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from layerprof_probe.protocol.commands import RESUME, Dependencies, Environment, Event, FailureKind, Loaded
from layerprof_probe.protocol.examination import INPUTS, Examination, Examined
from layerprof_probe.protocol.messages import Progress
from layerprof_probe.protocol.step_counts import FEWEST_RUNS, RUNS
from layerprof_probe.protocol.values import Steadiness

from .._analysis.diff.verdicts import FEWEST_PROCESSES, USUAL_PROCESSES
from .._correlate.merge import merge
from .._model.errors import ModelError
from .._model.recording import Recording
from . import memory
from .child import ChildProbe
from .clock import Clock
from .cpu_peaks import with_peaks
from .interpreters import pack
from .probe import Answer, LiveProbe, Probe
from .results import read_result
from .scratch import scratch_folder
from .turns import Turn, Turns, typical
from .variant import Variant

#: Each variant's bursts in one process. A process has a bias of its own, so more processes tell more than longer ones.
BURST_SECONDS, LONGEST_BURST_SECONDS = 0.5, 1.5
#: A model needs this many times its memory as loaded, once it runs and its layers are recorded.
MEMORY_MARGIN = 2.5
#: Outputs wait on disk until they are read, in pieces of about this size.
PIECE_BYTES, LARGEST_PIECE = 64 * 2**20, 64
#: Models in this process are timed one after the other, and then again in reverse.
LIVE_ROUNDS = 2


class Need(Enum):
    """What more would make an answer clear."""

    NOTHING = "nothing"
    LATENCY = "latency"
    LAYERS = "layers"


@dataclass(frozen=True)
class Plan:
    """What to measure, and for how long."""

    #: Latency in bursts, by which variants are told apart. Layers come with a latency of their own.
    latency: bool = False
    layers: bool = False
    #: The .npz files to time. Layers are those of a typical one. With none, each variant runs on its own inputs.
    examples: Sequence[Path] = ()
    #: For each variant. With None, as many as `need` asks for within the time.
    processes: int | None = 1
    need: Callable[[list[Recording]], Need] = lambda recordings: Need.NOTHING
    seconds: float | None = None
    #: Whether the time may be passed, to have enough processes for any verdict.
    may_overrun: bool = False


@dataclass(frozen=True)
class Example:
    #: Empty for the inputs that a model came with.
    name: str
    #: A .npz file.
    file: Path


class _Crowded(Exception):
    """The variants do not fit in memory together."""


@contextmanager
def running(progress: Progress, tracks_files: bool = False) -> Iterator["Runner"]:
    with scratch_folder() as folder:
        runner = Runner(folder, progress, tracks_files)
        try:
            yield runner
        finally:
            runner.close_all()


class Runner:
    def __init__(self, folder: Path, progress: Progress, tracks_files: bool) -> None:
        self.folder, self._progress, self._tracks_files = folder, progress, tracks_files
        #: Where files are tracked, what each variant has drawn on, even if it then failed.
        self.dependencies: dict[Variant, Dependencies] = {}
        self._probes: dict[Variant, Probe] = {}
        self._loaded: dict[Variant, Loaded] = {}
        self._unloaded: dict[Variant, Probe] = {}
        self._seeded: set[Variant] = set()
        self._one_at_a_time = False
        self._program: Path | None = None
        self._numbers = itertools.count()
        self._clock: Clock | None = None

    def environment(self, variant: Variant) -> Environment:
        """It does not load the model."""
        probe = self._start(variant)
        try:
            return probe.ask(Environment, "environment")
        finally:
            probe.close()

    def ask_unloaded(self, variant: Variant, shape: type[Answer], command: str, *arguments: Any) -> Answer:
        """For a command that needs no model. The process stays, with what it has imported, to load the model later."""
        if variant not in self._unloaded:
            self._unloaded[variant] = self._start(variant)
        return self._unloaded[variant].ask(shape, command, *arguments)

    def loaded(self, variant: Variant) -> Loaded:
        if variant not in self._loaded:
            self._probe_alone_if_needed(variant)
        return self._loaded[variant]

    def processor_of(self, variant: Variant) -> str | None:
        home = self._probe_alone_if_needed(variant).send("processor").content
        self.close_all()
        return home

    def inputs(self, variant: Variant) -> Path:
        """A file of those that it was loaded with."""
        file = self.new_folder() / INPUTS
        self._probe_alone_if_needed(variant).send("save_inputs", str(file))
        return file

    def steadiness(self, variant: Variant, example: Example) -> Steadiness:
        """If it is random, its outputs have a fixed seed from now on, where its runtime can do that."""
        found = self._probe_alone_if_needed(variant).ask(
            Steadiness, "steadiness", str(example.file), example.name or None
        )
        if found.is_seeded:
            self._seeded.add(variant)
        return found

    def outputs(self, variants: Sequence[Variant], examples: Sequence[Example]) -> Iterator[list[Path]]:
        """For each example, a file of each variant's outputs, which lasts until the next is asked for."""
        done, size = 0, 1
        while done < len(examples):
            piece, folder = examples[done:] if self._one_at_a_time else examples[done : done + size], self.new_folder()
            files = [
                [str(folder / f"{place}-{row}.npz") for row in range(len(piece))] for place in range(len(variants))
            ]
            inputs, names = [str(each.file) for each in piece], [each.name or None for each in piece]
            for variant, own in zip(variants, files, strict=True):
                self.report(variant.labelled("Running the examples"), done, len(examples))
                references = None if own is files[0] else files[0]
                self._probe_alone_if_needed(variant).send("outputs", inputs, own, references, names)
            example_bytes = sum(Path(own[-1]).stat().st_size for own in files)
            yield from (list(map(Path, row)) for row in zip(*files, strict=True))
            shutil.rmtree(folder)
            done, size = done + len(piece), max(1, min(LARGEST_PIECE, PIECE_BYTES // example_bytes))

    def examine(self, variant: Variant, asked: Examination) -> Examined:
        """Alone, since tapping takes the model apart, and needs the memory."""
        self.close_all(but=variant)
        found = self._probe(variant).ask(Examined, "examine", asdict(asked))
        self.close_all()
        return found

    def measure(self, variants: Sequence[Variant], plan: Plan) -> list[Recording]:
        """Set after set of fresh processes, one for each variant. The first set has any that are already loaded."""
        is_live = any(variant.is_live for variant in variants)
        most = LIVE_ROUNDS if is_live and len(variants) > 1 else plan.processes
        turns, pairing = Turns(plan.examples, variants[0].options.runs), uuid.uuid4().hex
        parts: dict[Variant, list[Recording]] = {variant: [] for variant in variants}
        self._clock = clock = Clock(plan.seconds if most is None else None, most)
        need = Need.NOTHING
        for number in itertools.count():
            wants_layers = plan.layers and (most is not None or number < USUAL_PROCESSES or need is Need.LAYERS)
            # The order changes from set to set, so that a steady drift hits all alike.
            order = variants[::-1] if number % 2 else variants
            clock.begin_set()
            for variant, part in self._measure_set(order, plan, turns, 0 if is_live else number, wants_layers).items():
                parts[variant].append(part)
            if most is not None and number + 1 < most:
                continue
            recordings = [
                _joined(parts[variant], turns, variant, pairing if len(variants) > 1 else None) for variant in variants
            ]
            need = Need.NOTHING if most else plan.need(recordings)
            if not most and plan.layers and number + 1 < USUAL_PROCESSES:
                need = Need.LAYERS
            if need is Need.NOTHING or not (
                clock.allows_a_set() or (plan.may_overrun and number + 1 < FEWEST_PROCESSES)
            ):
                break
        self._clock = None
        return [with_peaks(each, self._progress) for each in recordings] if plan.layers else recordings

    def close_all(self, but: Variant | None = None) -> None:
        while self._unloaded:
            self._unloaded.popitem()[1].close()
        # Last in, first out, since a model in this process puts back what it changed.
        with ExitStack() as stack:
            for variant in [each for each in self._probes if each is not but]:
                stack.callback(self._probes.pop(variant).close)

    def new_folder(self) -> Path:
        folder = self.folder / str(next(self._numbers))
        folder.mkdir()
        return folder

    def _measure_set(
        self, variants: Sequence[Variant], plan: Plan, turns: Turns, process: int, wants_layers: bool
    ) -> dict[Variant, Recording]:
        first_turn = turns.mark()
        if not self._one_at_a_time:
            try:
                with self._crowding_noticed():
                    return self._measure_together(variants, plan, turns, [], process, wants_layers)
            except _Crowded:
                turns.forget(first_turn)
        taken: list[Turn] = []
        parts: dict[Variant, Recording] = {}
        for variant in variants:
            parts |= self._measure_together([variant], plan, turns, taken, process, wants_layers)
        return parts

    def _measure_together(
        self,
        variants: Sequence[Variant],
        plan: Plan,
        turns: Turns,
        taken: list[Turn],
        process: int,
        wants_layers: bool,
    ) -> dict[Variant, Recording]:
        """`taken` has the turns that other variants of this set have had, or else is given those of these."""
        began = time.monotonic()
        probes = [self._probe(variant) for variant in variants]
        step_ns = {}
        if plan.latency:
            # Where loading is slow, each process is worth more bursts.
            loading_seconds = (time.monotonic() - began) / len(probes)
            seconds = _burst_seconds(plan, loading_seconds, len(probes)) * len(probes)
            step_ns = {probe: probe.ask(int, "warm_up") for probe in probes}
            is_first = not taken
            for turn in turns.new(max(step_ns.values()), seconds) if is_first else list(taken):
                turns.take(turn, process, step_ns, lambda: self.report("Timing", 0, 0))
                if is_first:
                    taken.append(turn)
        example = str(typical(plan.examples)) if plan.examples else None
        if wants_layers:
            self._take_layers(probes, example, _layer_runs(plan, list(step_ns.values())))
        else:
            for probe in probes:
                probe.send("describe", example)
        for probe in probes:
            self._note_dependencies(probe)
        self.close_all()
        return {probe.variant: self._read(probe, process) for probe in probes}

    def _take_layers(self, probes: Sequence[Probe], example: str | None, runs: int | None) -> None:
        """Each pauses between the rounds of its passes, while the others have theirs."""
        paused = []
        for probe in probes:
            message = probe.send("layers", example, probe.variant.options.runs or runs, len(probes) > 1)
            if message.event is Event.PAUSED:
                paused.append(probe)
        while paused:
            paused = [probe for probe in paused if probe.send(RESUME).event is Event.PAUSED]

    def _read(self, probe: Probe, process: int) -> Recording:
        self.report("Reading the recording", 0, 0)
        recording = read_result(probe.folder, probe.variant.title, probe.variant.options)
        shutil.rmtree(probe.folder, ignore_errors=True)
        return recording.replace(steps=recording["steps"].with_columns(process=process))

    def _probe_alone_if_needed(self, variant: Variant) -> Probe:
        try:
            with self._crowding_noticed():
                return self._probe(variant)
        except _Crowded:
            return self._probe(variant)

    @contextmanager
    def _crowding_noticed(self) -> Iterator[None]:
        """Running out of memory beside others, as on a GPU, is no failure of the model until it does so alone."""
        try:
            yield
        except (ModelError, _Crowded) as error:
            is_crowded = isinstance(error, _Crowded) or (
                error.failure.kind is FailureKind.OUT_OF_MEMORY and len(self._probes) > 1
            )
            if not is_crowded:
                raise
            self._one_at_a_time = True
            self.close_all()
            raise _Crowded from None

    def _probe(self, variant: Variant) -> Probe:
        """The one that has it loaded, or a fresh one."""
        if variant in self._probes:
            return self._probes[variant]
        if self._one_at_a_time:
            self.close_all()
        elif self._probes and not self._has_room_for(variant):
            raise _Crowded
        self._probes[variant] = probe = self._unloaded.pop(variant, None) or self._start(variant)
        try:
            self._loaded[variant] = probe.ask(Loaded, "load", self._tracks_files)
        finally:
            self._note_dependencies(probe)
        if variant in self._seeded:
            probe.send("fix_seed")
        return probe

    def _has_room_for(self, variant: Variant) -> bool:
        """Two models in this process would meet in its settings and its compiler."""
        if variant.is_live and any(each.is_live for each in self._probes):
            return False
        sizes = {each: self._loaded[each].peak_bytes or 0 for each in self._loaded if not each.is_live}
        own = sizes.get(variant, max(sizes.values(), default=0))
        still_to_grow = (MEMORY_MARGIN - 1) * sum(sizes.get(each, 0) for each in self._probes)
        return MEMORY_MARGIN * own + still_to_grow < memory.available_bytes()

    def _start(self, variant: Variant) -> Probe:
        def report(stage: str, done: int, total: int) -> None:
            self.report(variant.labelled(stage), done, total)

        if variant.is_live:
            return LiveProbe(variant, self.new_folder(), report)
        self._program = self._program or pack(self.folder, "child")
        return ChildProbe(variant, self.new_folder(), self._program, report)

    def _note_dependencies(self, probe: Probe) -> None:
        if self._tracks_files and probe.can_answer:
            self.dependencies[probe.variant] = probe.ask(Dependencies, "dependencies")

    def report(self, stage: str, done: int, total: int) -> None:
        self._progress(*(self._clock.framed(stage, done, total) if self._clock else (stage, done, total)))


def _joined(parts: Sequence[Recording], turns: Turns, variant: Variant, pairing: str | None) -> Recording:
    with_layers = [part for part in parts if part["steps"].height]
    recording = merge(with_layers or parts[:1]).replace(bursts=turns.table(variant))
    recording.manifest.pairing = pairing
    return recording


def _burst_seconds(plan: Plan, loading_seconds: float, variants: int) -> float:
    """For each variant, in one process."""
    wanted = LONGEST_BURST_SECONDS if len(plan.examples) > 1 else max(BURST_SECONDS, loading_seconds / 4)
    affordable = plan.seconds / (2 * USUAL_PROCESSES * variants) if plan.seconds else wanted
    return min(wanted, affordable, LONGEST_BURST_SECONDS)


def _layer_runs(plan: Plan, step_ns: Sequence[int]) -> int | None:
    """So that the usual number of processes spend about half of the time on their layers."""
    if not plan.seconds or not step_ns:
        return None
    # A run is one plain step and one timed one, and often an uncounted one before each.
    run_seconds = 3 * sum(step_ns) / 1e9
    return max(FEWEST_RUNS, min(RUNS, int(plan.seconds / 2 / USUAL_PROCESSES / run_seconds)))
