"""Tells layerprof's process how the recording is going. Nothing here writes to the script's streams."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from pathlib import Path

from ..protocol.messages import STATUS, ScriptRequest, Stage, Status
from ..protocol.notes import Note
from . import notes
from .loops import Loops

PROGRESS_SECONDS = 15


class Reporter:
    def __init__(self, folder: Path, request: ScriptRequest) -> None:
        self._file = folder / STATUS if request.command else None
        self._has_started = False
        self._told_seconds = 0.0

    def tell_progress(self, loops: Loops) -> None:
        main = loops.main
        if main is None or main.began_ns is None:
            return
        if not self._has_started:
            self._has_started = True
            self._write(Stage.STARTED, notes.recording_began(loops.seconds if loops.seconds < math.inf else None))
        elif abs((seconds := loops.elapsed_seconds(main)) - self._told_seconds) > PROGRESS_SECONDS:
            self._told_seconds = seconds
            self._write(Stage.GOING, notes.recording_goes_on(len(main.iterations), seconds, main.is_complete))

    def cannot_record(self, runtime: str) -> None:
        self._write(Stage.TROUBLE, notes.runtimes_not_recorded([runtime]))

    def has_failed(self) -> None:
        self._write(Stage.TROUBLE, notes.recording_failed())

    def is_saving(self) -> None:
        self._write(Stage.SAVING)

    def has_finished(self) -> None:
        self._write(Stage.FINISHED)

    def _write(self, stage: Stage, note: Note | None = None) -> None:
        if self._file:
            with suppress(OSError), self._file.open("a", encoding="utf-8") as file:
                file.write(json.dumps(Status(stage, note), default=vars) + "\n")
