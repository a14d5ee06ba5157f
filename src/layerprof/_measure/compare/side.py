"""One of the two models, and how to run the probe on it."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from layerprof_probe.loading import models
from layerprof_probe.protocol.errors import Refusal
from layerprof_probe.protocol.examination import EXAMINATION, Examination, Examined
from layerprof_probe.protocol.messages import RESULT, Request
from layerprof_probe.protocol.options import Options
from layerprof_probe.runtimes.base import Live
from layerprof_probe.timing.loop import Progress

from ..._model.errors import InputError, ModelError
from ..._model.recording import Recording
from ..child import read_answer, run_probe
from ..options import request
from ..run import live_name, read_result, run_in_process, staged
from ..scratch import scratch_folder


@dataclass(frozen=True)
class Side:
    letter: str
    model: str | Live
    options: Options
    #: The options that were given for both sides, of which a runtime may ignore those that it lacks.
    optional: list[str]

    def check(self) -> None:
        if isinstance(self.model, str):
            try:
                models.check_without_loading(self._request(None))
            except Refusal as error:
                raise InputError(f"{self.letter}: {error}") from None

    def time(self, shared: Path | None, progress: Progress) -> Recording:
        """In one process."""
        with scratch_folder() as folder:
            self._run(self._request(shared), folder, progress)
            title = self.model if isinstance(self.model, str) else live_name(self.model)
            return read_result(folder, title, self.options)

    def examine(self, asked: Examination, folder: Path, progress: Progress) -> Examined:
        folder.mkdir()
        (folder / EXAMINATION).write_text(json.dumps(asdict(asked)), encoding="utf-8")
        shared = Path(asked.examples[0]) if asked.examples else None
        self._run(self._request(shared, examines=True, mode="infer"), folder, progress)
        return read_answer(folder / RESULT, Examined)

    def _request(self, shared: Path | None, **changes: Any) -> Request:
        options = replace(self.options, input=(), example=None) if shared else self.options
        own = request(options, self.model if isinstance(self.model, str) else "")
        return replace(own, shared=str(shared) if shared else None, optional=self.optional, **changes)

    def _run(self, asked: Request, folder: Path, progress: Progress) -> None:
        try:
            if isinstance(self.model, str):
                run_probe(staged(asked, folder), folder, progress)
            else:
                run_in_process(asked, self.model, folder, progress)
        except (InputError, ModelError) as error:
            *quoted, last = str(error).split("\n")
            raise type(error)("\n".join([*quoted, f"{self.letter}: {last}"])) from error.__cause__
