"""What goes into the probe's folder before a run, and the recording that is read from it afterwards."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from layerprof_probe.loading import models
from layerprof_probe.protocol.collector import collector_paused
from layerprof_probe.protocol.messages import RESULT, Request, Result
from layerprof_probe.protocol.notes import Note
from layerprof_probe.protocol.options import Options
from layerprof_probe.protocol.privacy import masked

from .._model.manifest import Manifest
from .._model.paths import in_project
from .._model.recording import Recording
from .._runtimes import all_runtimes, runtime
from .._runtimes.base.capture import Capture
from .passes import join_passes
from .scratch import check_not_full
from .source_lines import with_source_lines

Answer = TypeVar("Answer")


def read_answer(file: Path, shape: type[Answer]) -> Answer:
    """The probe's JSON may quote a file's name that is not UTF-8, which msgspec refuses."""
    text = json.dumps(json.loads(file.read_bytes()), ensure_ascii=False)
    return msgspec.json.decode(text.encode(errors="replace"), type=shape)


def staged(asked: Request, folder: Path) -> Request:
    for each in all_runtimes():
        each.stage(asked, folder)
    return asked


def manifest_of(result: Result, **more: Any) -> Manifest:
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        runtime=result.runtime,
        separator=runtime(result.runtime).separator,
        host=result.host,
        machine=result.machine,
        notes=list(result.notes),
        **vars(result.facts),
        **more,
    )


def _without_secrets(note: Note, settings: Sequence[str]) -> Note:
    subjects = {role: [masked(name, settings) for name in names] for role, names in note.subjects.items()}
    return replace(note, text=masked(note.text, settings), subjects=subjects)


def read_result(folder: Path, model: str, options: Options) -> Recording:
    check_not_full(folder)
    result = read_answer(folder / RESULT, Result)
    reader = runtime(result.runtime)
    assert reader.read_run
    settings = {name: value if name == "python" else in_project(value) for name, value in options.settings().items()}
    manifest = manifest_of(
        result, origin="run", model=in_project(model), mode=options.mode, settings=settings, variation=result.variation
    )
    manifest.notes = [_without_secrets(note, [*options.arg, *options.option]) for note in manifest.notes]
    if not result.steps:
        return Recording(manifest)
    capture = Capture(folder, result, manifest)
    with collector_paused():
        recording = join_passes(capture, reader.read_run(capture))
    file = models.local_path(model)
    return with_source_lines(recording, file.absolute().parent if file and file.is_file() else Path.cwd())
