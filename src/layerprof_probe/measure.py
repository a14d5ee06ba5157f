"""One measurement, from a request to a folder of recordings."""

from __future__ import annotations

import json
import os
import platform
from contextlib import ExitStack
from pathlib import Path

from . import machine
from .accuracy.examine import examine
from .loading import models
from .loading.packages import require
from .protocol.messages import RESULT, Request, Result
from .runtimes import specs
from .runtimes.base import Context, Live
from .timing.collector import old_objects_frozen
from .timing.loop import Loop, Progress
from .timing.session import Session


def measure(request: Request, live: Live | None, folder: Path, progress: Progress) -> None:
    for spec in specs():
        for name, value in spec.no_telemetry.items():
            os.environ.setdefault(name, value)
    progress("Loading the model", 0, 0)
    with ExitStack() as cleanup:
        context = Context(request, folder, cleanup)
        spec, live = models.recognise(context, live)
        require(spec.packages[0].name)
        if request.examines:
            examine(spec, context, live)
            return
        cleanup.enter_context(old_objects_frozen())
        workload, recorder = spec.open(context, live)
        session = Session(recorder)
        variation = Loop(workload, session, context, progress).run()
        facts, recorded = workload.facts(), recorder.finish()
    where = (platform.node(), machine.describe())
    result = Result(spec.name, facts, session.steps, context.notes, variation, *where, recorded)
    (folder / RESULT).write_text(json.dumps(result, default=vars), encoding="utf-8")
