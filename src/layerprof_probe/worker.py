"""One loaded model, and the commands that layerprof can give it. Their arguments and answers are JSON values."""

from __future__ import annotations

import json
import os
import platform
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import machine
from .accuracy.examine import examine
from .accuracy.outputs import outputs_on, steadiness
from .inputs import shared_inputs
from .inputs.dataset import Preparer
from .inputs.examples import home_of
from .inputs.media import Kind
from .loading import dependencies, labels, model_code, models
from .loading.packages import require
from .memory.holders import at_failure
from .protocol.collector import collections_rare, old_objects_frozen
from .protocol.commands import Dependencies, Environment, Loaded, Wants
from .protocol.examination import Candidate, Examination, Examined
from .protocol.memory import SMALL_BATCHES, Memory, Sizes
from .protocol.messages import RESULT, Progress, Request, Result
from .protocol.transforms import Call, Origin, Transform
from .protocol.values import Steadiness
from .runtimes import specs
from .runtimes.base import Context, Job, Live, Spec
from .timing.bursts import Bursts, other_threads_seconds, wait_until_idle
from .timing.loop import Loop
from .timing.session import Session

#: While layers are timed in turns, a turn lasts at least this long.
TURN_SECONDS = 0.04


class Worker:
    def __init__(
        self, request: Request, live: Live | None, folder: Path, progress: Progress, pause: Callable[[], None]
    ) -> None:
        for spec in specs():
            for name, value in spec.no_telemetry.items():
                os.environ.setdefault(name, value)
        self._context = Context(request, folder, ExitStack())
        self._live, self._progress, self._pause = live, progress, pause
        self._files_read: set[str] = set()
        self._known_spec: Spec | None = None
        self._preparers: dict[str, Preparer] = {}

    def close(self) -> None:
        """Puts back whatever was changed in this process."""
        self._context.cleanup.close()

    def environment(self) -> Environment:
        """It needs no model to be loaded."""
        return dependencies.environment(self._context.request.model)

    def wants(self) -> Wants:
        """It needs no model to be loaded."""
        request = self._context.request
        if self._live or model_code.parse(request.model):
            return Wants()
        spec, _ = models.recognise(replace(self._context, notes=[]), None)
        return Wants(home_of(request.model), spec.fixed_tokens(self._context))

    @collections_rare()
    def prepare(
        self, home: str, fixed_tokens: int | None, kind: str, items: list[str], names: list[str], files: list[str]
    ) -> list[str]:
        """Writes a dataset's items as files of inputs, and returns the names of those that were cut to fit."""
        if home not in self._preparers:
            self._preparers[home] = Preparer(home, fixed_tokens, self._context.request, self._context.notes)
        return self._preparers[home].write(Kind(kind), items, names, files)

    def processor(self, tracks_files: bool) -> str | None:
        """That of a model which is code. It runs that code, but gives the model no inputs yet."""
        spec = self._recognised(tracks_files)
        return spec.processor(self._live) if self._live else None

    @collections_rare()
    def load(self, tracks_files: bool) -> Loaded:
        context, self._spec = self._context, self._recognised(tracks_files)
        require(self._spec.packages[0].name)
        context.cleanup.enter_context(old_objects_frozen())
        self._workload = self._spec.open(context, self._live)
        self._bursts = Bursts(self._workload)
        return Loaded(self._spec.name, self._workload.has_values, machine.peak_memory_bytes())

    def label_names(self) -> list[str]:
        model = self._context.request.model
        is_code = self._live is not None and (not model or model_code.parse(model) is not None)
        return labels.names_of(self._spec.processor(self._live) if self._live and is_code else model)

    def dependencies(self) -> Dependencies:
        return dependencies.so_far(self._files_read)

    def warm_up(self) -> int:
        """Returns the nanoseconds of a step."""
        self._progress("Warming up", 0, 0)
        return self._bursts.warm_up(self._context.request.warmup)

    def burst(self, examples: list[str | None], steps: int, uncounted: int) -> list[int]:
        """For each example, the nanoseconds that its steps took together. None stands for the inputs in use."""
        before = other_threads_seconds()
        durations = self._bursts.run(examples, steps, uncounted)
        wait_until_idle(before)
        return durations

    def layers(self, example: str | None, runs: int | None, takes_turns: bool) -> None:
        """Runs the loop of passes, and leaves its result in the folder. No command on the model can follow."""
        if example:
            self._workload.use(shared_inputs.read(example))
        context = replace(self._context, request=replace(self._context.request, runs=runs))
        session = Session(self._workload.recorder())
        progress = self._pausing_progress() if takes_turns else self._progress
        variation = Loop(self._workload, session, context, progress).run()
        result = self._result()
        self._save(replace(result, steps=session.steps, variation=variation, recorded=session.recorder.finish()))

    def describe(self, example: str | None) -> None:
        """Leaves a result with no steps in the folder."""
        if example:
            self._workload.use(shared_inputs.read(example))
        self._save(self._result())

    def sizes(self, by_length: bool) -> Sizes | None:
        """A factory that takes the batch size is called for each, since its loss may have labels of that size."""
        if by_length or not (self._live and self._live.batch and self._context.request.model):
            return self._workload.sizes(by_length, None)
        found = []
        for size in SMALL_BATCHES:
            self.close()
            del self._workload, self._bursts
            self._context = replace(self._context, request=replace(self._context.request, batch=size))
            self._known_spec = self._live = None
            self.load(tracks_files=False)
            if (own := self._workload.sizes(False, [size])) is None:
                return None
            found.append(own)
        is_one_plan = all(each.how_to_checkpoint == found[-1].how_to_checkpoint for each in found)
        checkpointed = [step for each in found for step in each.checkpointed] if is_one_plan else []
        return replace(found[-1], plain=[each.plain[0] for each in found], checkpointed=checkpointed)

    def failure_memory(self, error: BaseException) -> Memory | None:
        """It must not fail in its turn."""
        with suppress(Exception):
            workload = vars(self).get("_workload")
            return at_failure(error, workload.holders() if workload else ())
        return None

    def save_inputs(self, file: str) -> None:
        shared_inputs.write(file, self._workload.inputs())

    def outputs(
        self, examples: list[str], files: list[str], references: list[str] | None = None, names: list[str] | None = None
    ) -> None:
        """Writes each example's outputs to its file.

        `references` are the files of A's outputs, which a generation is scored along. `names` are for errors.
        """
        for number, (example, file) in enumerate(zip(examples, files)):
            reference = references[number] if references else None
            name = names[number] if names else None
            shared_inputs.write(file, outputs_on(self._workload, example, reference, name))

    def steadiness(self, example: str, name: str | None = None) -> Steadiness:
        """Runs the example twice. If the outputs differ, it fixes the seed where the runtime can."""
        return steadiness(self._workload, example, name)

    def fix_seed(self) -> bool:
        """Whether `outputs` draws the same random numbers in every run from now on."""
        return self._workload.fix_seed()

    def examine(self, fields: dict[str, Any]) -> Examined:
        asked = Examination(**{**fields, "candidates": [Candidate(**each) for each in fields["candidates"]]})
        return examine(self._workload, asked, self._context)

    def origin(self, script_folder: str) -> Origin | None:
        """None for a model that no Transform can take."""
        if self._spec.origin is None:
            return None
        return self._spec.origin(self._context, self._live, self._workload, Path(script_folder))

    def build(self, fields: dict[str, Any], source: str | None, target: str, data: str, examples: list[str]) -> Call:
        """With a `source`, it needs no model to be loaded."""
        transform = Transform(**fields)
        make = next(spec.build for spec in specs() if spec.name == transform.runtime and spec.build)
        given = Path(source) if source else self._workload
        return make(Job(transform, self._context.request, given, Path(target), Path(data), examples))

    @collections_rare()
    def _recognised(self, tracks_files: bool) -> Spec:
        self._progress("Loading the model", 0, 0)
        if self._known_spec is None:
            with dependencies.noting_files_read(self._files_read) if tracks_files else ExitStack():
                self._known_spec, self._live = models.recognise(self._context, self._live)
        return self._known_spec

    def _result(self) -> Result:
        facts = self._workload.facts()
        return Result(self._spec.name, facts, [], self._context.notes, None, platform.node(), machine.describe(), None)

    def _save(self, result: Result) -> None:
        (self._context.folder / RESULT).write_text(json.dumps(result, default=vars), encoding="utf-8")

    def _pausing_progress(self) -> Progress:
        """The loop reports between its rounds, which is where another variant may have a turn."""
        turn_began, before = time.monotonic(), other_threads_seconds()

        def progress(stage: str, done: int, total: int) -> None:
            nonlocal turn_began, before
            self._progress(stage, done, total)
            if time.monotonic() - turn_began > TURN_SECONDS:
                wait_until_idle(before)
                self._pause()
                turn_began, before = time.monotonic(), other_threads_seconds()

        return progress
