"""The one runner: it starts the probe on any number of variants, and takes their latency, outputs or layers."""

import itertools
import math
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import polars as pl

from layerprof_probe.protocol.commands import RESUME, Environment, Event, Loaded
from layerprof_probe.protocol.examination import INPUTS, Examination, Examined
from layerprof_probe.protocol.messages import Progress
from layerprof_probe.protocol.step_counts import FEWEST_RUNS, RUNS
from layerprof_probe.protocol.values import Steadiness

from .._analysis.diff.verdicts import FEWEST_PROCESSES, USUAL_PROCESSES
from .._correlate.merge import merge
from .._model.recording import Recording
from .clock import Clock
from .cpu_peaks import with_peaks
from .probe import Answer, Probe
from .processes import Crowded, Processes
from .results import read_result
from .scratch import scratch_folder
from .turns import Turn, Turns, typical
from .variant import Variant

#: Each variant's bursts in one process. A process has a bias of its own, so more processes tell more than longer ones.
BURST_SECONDS, LONGEST_BURST_SECONDS = 0.5, 1.5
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
    #: With no number of processes, the sets that have their layers timed, and whether the roofline is wanted.
    sets_with_layers: int = USUAL_PROCESSES
    has_peaks: bool = True
    #: Whether each round of a model in this process counts as a process, though all share that one's bias.
    counts_live_rounds: bool = False
    #: What progress calls it, where it is a part of a task that tells its own time.
    title: str | None = None


@dataclass(frozen=True)
class Example:
    #: Empty for the inputs that a model came with.
    name: str
    #: A .npz file.
    file: Path
    #: For the variants after the first, where their own processor makes other inputs of it.
    others_file: Path | None = None

    @property
    def for_others(self) -> "Example":
        return Example(self.name, self.others_file or self.file)


@contextmanager
def running(progress: Progress, tracks_files: bool = False) -> Iterator["Runner"]:
    with scratch_folder() as folder:
        runner = Runner(folder, progress, tracks_files)
        try:
            yield runner
        finally:
            runner.processes.kept.clear()
            runner.close_all()


class Runner:
    def __init__(self, folder: Path, progress: Progress, tracks_files: bool) -> None:
        self._progress = progress
        self.processes = Processes(folder, self.report, tracks_files)
        self._clock: Clock | None = None

    def environment(self, variant: Variant) -> Environment:
        """It does not load the model."""
        probe = self.processes.start(variant)
        try:
            return probe.ask(Environment, "environment")
        finally:
            probe.close()

    def ask(self, variant: Variant, shape: type[Answer], command: str, *arguments: Any) -> Answer:
        return self.processes.alone_if_needed(variant).ask(shape, command, *arguments)

    def ask_unloaded(self, variant: Variant, shape: type[Answer], command: str, *arguments: Any) -> Answer:
        """For a command that needs no model."""
        return self.processes.unloaded(variant).ask(shape, command, *arguments)

    def loaded(self, variant: Variant) -> Loaded:
        if variant not in self.processes.loaded:
            self.processes.alone_if_needed(variant)
        return self.processes.loaded[variant]

    def processor_of(self, variant: Variant) -> str | None:
        """Of a model that is code, which is run for that."""
        return self.processes.unloaded(variant).send("processor", self.processes.tracks_files).content

    def inputs(self, variant: Variant) -> Path:
        """A file of those that it was loaded with."""
        file = self.new_folder() / INPUTS
        self.processes.alone_if_needed(variant).send("save_inputs", str(file))
        return file

    def steadiness(self, variant: Variant, example: Example) -> Steadiness:
        """If it is random, its outputs have a fixed seed from now on, where its runtime can do that."""
        found = self.ask(variant, Steadiness, "steadiness", str(example.file), example.name or None)
        if found.is_seeded:
            self.processes.seeded.add(variant)
        return found

    def write_outputs(
        self, variant: Variant, examples: Sequence[Example], files: Sequence[Path], references: Sequence[Path] = ()
    ) -> None:
        """`references` have another variant's outputs, along which a generation is scored."""
        inputs, names = [str(each.file) for each in examples], [each.name or None for each in examples]
        arguments = inputs, list(map(str, files)), list(map(str, references)), names
        self.processes.alone_if_needed(variant).send("outputs", *arguments)

    def outputs(self, variants: Sequence[Variant], examples: Sequence[Example]) -> Iterator[list[Path]]:
        """For each example, a file of each variant's outputs, which lasts until the next is asked for."""
        done, size = 0, 1
        while done < len(examples):
            piece = examples[done:] if self.processes.one_at_a_time else examples[done : done + size]
            folder = self.new_folder()
            files = [[folder / f"{place}-{row}.npz" for row in range(len(piece))] for place in range(len(variants))]
            for variant, own in zip(variants, files, strict=True):
                self.report(variant.labelled("Running the examples"), done, len(examples))
                if own is files[0]:
                    self.write_outputs(variant, piece, own)
                else:
                    self.write_outputs(variant, [each.for_others for each in piece], own, files[0])
            example_bytes = sum(own[-1].stat().st_size for own in files)
            yield from map(list, zip(*files, strict=True))
            shutil.rmtree(folder)
            done, size = done + len(piece), max(1, min(LARGEST_PIECE, PIECE_BYTES // example_bytes))

    def examine(self, variant: Variant, asked: Examination) -> Examined:
        """Alone, since tapping takes the model apart, and needs the memory."""
        self.close_all(but=variant)
        found = self.ask(variant, Examined, "examine", asdict(asked))
        self.processes.close(variant)
        return found

    def measure(self, variants: Sequence[Variant], plan: Plan) -> list[Recording]:
        """Set after set of fresh processes, one for each variant. The first set has any that are already loaded."""
        is_live = any(variant.is_live for variant in variants) and not plan.counts_live_rounds
        most = LIVE_ROUNDS if is_live and len(variants) > 1 else plan.processes
        self._clock = Clock(plan.seconds if most is None else None, most, plan.title)
        try:
            recordings = self._measure_sets(variants, plan, self._clock, most, is_live)
        finally:
            self._clock = None
        if plan.layers and plan.has_peaks:
            return [with_peaks(each, self._progress) for each in recordings]
        return recordings

    def _measure_sets(
        self, variants: Sequence[Variant], plan: Plan, clock: Clock, most: int | None, is_live: bool
    ) -> list[Recording]:
        turns, pairing = Turns(plan.examples, variants[0].options.runs), uuid.uuid4().hex
        parts: dict[Variant, list[Recording]] = {variant: [] for variant in variants}
        need = Need.NOTHING
        for number in itertools.count():
            wants_layers = plan.layers and (most is not None or number < plan.sets_with_layers or need is Need.LAYERS)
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
            if not most and plan.layers and number + 1 < plan.sets_with_layers:
                need = Need.LAYERS
            if need is Need.NOTHING or not (
                clock.allows_a_set() or (plan.may_overrun and number + 1 < FEWEST_PROCESSES)
            ):
                break
        return recordings

    def race(self, variants: Sequence[Variant], examples: Sequence[Path], steps: int) -> list[pl.DataFrame]:
        """Each one's bursts, of so many steps in all, from the one process that has it loaded, and that stays."""

        def take_turns(group: Sequence[Variant], turns: Turns, taken: list[Turn]) -> None:
            self._take_turns([self.processes.beside_the_others(each) for each in group], turns, taken, 0, math.inf)

        turns = Turns(examples, steps)
        self._together_if_possible(variants, turns, take_turns)
        return [turns.table(variant) for variant in variants]

    def close_all(self, but: Variant | None = None) -> None:
        self.processes.close_all(but)

    def new_folder(self) -> Path:
        return self.processes.new_folder()

    def _measure_set(
        self, variants: Sequence[Variant], plan: Plan, turns: Turns, process: int, wants_layers: bool
    ) -> dict[Variant, Recording]:
        parts: dict[Variant, Recording] = {}

        def measure(group: Sequence[Variant], turns: Turns, taken: list[Turn]) -> None:
            parts.update(self._measure_together(group, plan, turns, taken, process, wants_layers))

        self._together_if_possible(variants, turns, measure)
        return parts

    def _together_if_possible(
        self, variants: Sequence[Variant], turns: Turns, work: Callable[[Sequence[Variant], Turns, list[Turn]], None]
    ) -> None:
        first_turn = turns.mark()
        if not self.processes.one_at_a_time:
            try:
                with self.processes.crowding_noticed():
                    work(variants, turns, [])
                    return
            except Crowded:
                turns.forget(first_turn)
        taken: list[Turn] = []
        for variant in variants:
            work([variant], turns, taken)

    def _take_turns(
        self, probes: Sequence[Probe], turns: Turns, taken: list[Turn], process: int, seconds: float
    ) -> list[int]:
        """Returns each one's nanoseconds for a step.

        `taken` has the turns that other variants of this set have had, or else is given those of these.
        """
        step_ns = {probe: probe.ask(int, "warm_up") for probe in probes}
        is_first = not taken
        for turn in turns.new(max(step_ns.values()), seconds) if is_first else list(taken):
            turns.take(turn, process, step_ns, lambda: self.report("Timing", 0, 0))
            if is_first:
                taken.append(turn)
        return list(step_ns.values())

    def _measure_together(
        self,
        variants: Sequence[Variant],
        plan: Plan,
        turns: Turns,
        taken: list[Turn],
        process: int,
        wants_layers: bool,
    ) -> dict[Variant, Recording]:
        began = time.monotonic()
        probes = [self.processes.beside_the_others(variant) for variant in variants]
        step_ns = []
        if plan.latency:
            # Where loading is slow, each process is worth more bursts.
            loading_seconds = (time.monotonic() - began) / len(probes)
            seconds = _burst_seconds(plan, loading_seconds, len(probes)) * len(probes)
            step_ns = self._take_turns(probes, turns, taken, process, seconds)
        example = str(typical(plan.examples)) if plan.examples else None
        if wants_layers:
            self._take_layers(probes, example, _layer_runs(plan, step_ns))
        else:
            for probe in probes:
                probe.send("describe", example)
        for probe in probes:
            self.processes.note_dependencies(probe)
        self.processes.close(*variants)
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
