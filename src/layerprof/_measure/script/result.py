"""Reads what the probe recorded of the user's own code."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl

from layerprof_probe.protocol.collector import collector_paused
from layerprof_probe.protocol.commands import Failure
from layerprof_probe.protocol.memory import Memory
from layerprof_probe.protocol.messages import FAILURE, SCRIPT_RESULT, LoopResult, Part, ScriptResult, Step, Variation
from layerprof_probe.protocol.notes import Note

from ..._analysis.tables.summary import figures
from ..._correlate import first_steps, loop, step_choice
from ..._correlate.overlay import overlay
from ..._correlate.steps import plain_steps
from ..._correlate.turns import time_outside_ns
from ..._model.errors import InputError
from ..._model.labels import without_secrets
from ..._model.manifest import Manifest
from ..._model.paths import in_project
from ..._model.recording import Recording
from ..._model.schema import SCHEMAS
from ..._runtimes import runtime
from ..._runtimes.base.capture import Capture
from ..passes import join_passes, step_frame
from ..ran_out import without_steps
from ..results import manifest_of, read_answer
from ..scratch import check_not_full, room_checked
from ..source_lines import with_source_lines
from . import page_faults
from .notes import other_runtimes_ran, some_models_ran_on_cpu


def read(folder: Path, title: str, rank: int | None = None, ran_out: Memory | None = None) -> Recording:
    """With `ran_out`, there is a profile even if no step was counted."""
    if ran_out and ((folder / FAILURE).exists() or not (folder / SCRIPT_RESULT).exists()):
        return without_steps(title, "record", ran_out, Path(title).absolute().parent)
    return read_with_loop(folder, title, rank, ran_out)[0]


def read_with_loop(
    folder: Path, title: str, rank: int | None = None, ran_out: Memory | None = None
) -> tuple[Recording, loop.Loop]:
    with room_checked(folder):
        check_not_full(folder)
        if (folder / FAILURE).exists():
            failure = read_answer(folder / FAILURE, Failure)
            raise InputError(failure.reason, failure)
        result = read_answer(folder / SCRIPT_RESULT, ScriptResult)
        whole = _divided(result)
        return _of_script(folder, result, whole, title, rank, ran_out), whole


def _divided(result: ScriptResult) -> loop.Loop:
    main = result.main
    on_device, in_background = _is_on_device(main), bool(main.steps_with_lead)
    return loop.divide(result.turns, result.activities, main.is_training, main.workers, on_device, in_background)


def _is_on_device(result: LoopResult) -> bool:
    return any(part.result.facts.device not in (None, "cpu") for part in result.parts)


def _of_script(
    folder: Path, result: ScriptResult, whole: loop.Loop, title: str, rank: int | None, ran_out: Memory | None
) -> Recording:
    main, script_folder = result.main, Path(result.folder)
    recording = _of_loop(folder, main, title, rank, whole)
    recording.manifest.core_wait_pct = whole.core_wait_pct
    recording.manifest.other_threads = result.threads
    if sizes := [turn.input_size for turn in result.turns if turn.has_step]:
        recording.manifest.step_input_size = sum(sizes) / len(sizes)
    if watched := result.memory:
        held = [*(recording.manifest.memory or Memory()).held, *watched.held] if recording.manifest.memory else []
        recording.manifest.memory = replace(watched, held=held)
    # New pages are no sign of this where memory leaks, and a fork's copies are none either.
    if not _is_on_device(main) and not main.workers and not (watched and watched.growth):
        recording.manifest.notes += page_faults.notes(result.turns, figures(recording).peak_memory_bytes or 0)
    if ran_out:
        recording.manifest.memory = replace(watched or Memory(), held=ran_out.held, ran_out=ran_out.ran_out)
    recording = with_source_lines(recording.replace(loop=whole.table.with_columns(rank=rank or 0)), script_folder)
    for activity in result.activities:
        if activity.loop and activity.loop.parts and activity.name in whole.table["name"]:
            steps, row = activity.loop.steps, whole.table.filter(name=activity.name).row(0, named=True)
            if _is_on_device(main):
                steps = step_choice.without_uncovered_waits(steps, row["total_ns"] / max(1, row["calls"]))
            own = with_source_lines(_of_loop(folder, replace(activity.loop, steps=steps), title, rank), script_folder)
            own.manifest.activity = activity.name
            recording.activities.append(own)
    return recording


def _of_loop(
    folder: Path, result: LoopResult, title: str, rank: int | None, whole: loop.Loop | None = None
) -> Recording:
    rare, steady = (whole.with_rare_work, whole.steady) if whole else (set(), [])
    outside_ns = {turn.number: time_outside_ns(turn) for turn in steady}
    choice = step_choice.of_script(result.steps, result.workers, result.steps_with_lead, rare, outside_ns)
    if steady:
        result = replace(result, steps=first_steps.as_in_whole_loop(result.steps, choice, steady))
    with collector_paused():
        parts = [_of_part(folder, part, result, choice.variation, title) for part in result.parts]
    timed = [(part, each) for part, each in zip(result.parts, parts, strict=True) if each["timings"].height]
    manifest = _manifest([*result.notes, *choice.notes], parts, [each for _, each in timed], rank)
    recordings = [_beside_others(each, part, manifest) if len(timed) > 1 else each for part, each in timed]
    ranges = [vars(each) | {"step": row} for row, step in enumerate(result.steps) for each in step.ranges]
    steps = step_frame([Step(step.pass_, False, step.start_ns, step.duration_ns) for step in result.steps])
    turns = Recording(
        manifest,
        steps=choice.marked(plain_steps(steps), [step.number for step in result.steps]),
        ranges=pl.DataFrame(ranges, schema=SCHEMAS["ranges"]),
    )
    joined = overlay(turns, recordings)
    return without_secrets(Recording(manifest, joined.__getitem__, steps=joined["steps"].with_columns(rank=rank or 0)))


def _of_part(folder: Path, part: Part, script: LoopResult, variation: Variation, title: str) -> Recording:
    mode = "train" if script.is_training else "infer"
    manifest = manifest_of(part.result, origin="record", model=in_project(title), mode=mode, variation=variation)
    capture, reader = Capture(folder / part.folder, part.result, manifest), runtime(part.result.runtime)
    assert reader.read_run
    return join_passes(capture, reader.read_run(capture))


def _manifest(
    own_notes: Sequence[Note], parts: Sequence[Recording], timed: Sequence[Recording], rank: int | None
) -> Manifest:
    """That of the part with the most time, with what all have to say."""

    def weight(part: Recording) -> tuple[bool, int]:
        return part.manifest.runs_on_device, int(part["timings"]["host_ns"].sum())

    notes = [*own_notes, *(note for part in parts for note in part.manifest.notes)]
    variation = max((part.manifest for part in parts), key=lambda each: each.steps_differ).variation
    main = max(parts, key=weight).manifest
    manifest = msgspec.structs.replace(main, notes=list(dict.fromkeys(notes)), variation=variation, rank=rank)
    manifest.world_size = None if rank is None else int(os.environ["WORLD_SIZE"])
    if others := {part.manifest.runtime for part in timed} - {main.runtime}:
        manifest.notes.append(other_runtimes_ran(sorted(runtime(name).title for name in others)))
    if main.on_accelerator and not all(part.manifest.on_accelerator for part in timed):
        manifest.notes.append(some_models_ran_on_cpu())
    return manifest


def _beside_others(recording: Recording, part: Part, whole: Manifest) -> Recording:
    """Its calls say whose formulas they need, and its layers go under the script's name for the model."""
    recording = recording.replace(calls=recording["calls"].with_columns(runtime=pl.lit(part.result.runtime)))
    if part.name is None:
        return recording
    separator, name = recording.manifest.separator, pl.col("name")
    lead = pl.when(name.str.starts_with(separator)).then(pl.lit(separator)).otherwise(pl.lit(""))
    layers = recording["layers"].with_columns(
        name=lead + pl.lit(part.name + separator) + name.str.strip_prefix(separator),
        modules=pl.col("modules").list.eval((pl.lit(f"{part.name}.") + pl.element()).str.strip_suffix(".")),
        parent=pl.lit(None if separator == whole.separator else part.name),
    )
    return recording.replace(layers=layers)
