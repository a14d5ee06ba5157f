"""One measurement, from a request to a folder of recordings."""

from __future__ import annotations

import json
import os
import platform
from contextlib import ExitStack
from pathlib import Path

from . import machine, models
from .loop import Loop, Progress
from .packages import require
from .protocol import RESULT, Request, Result
from .runtime import Context, Live
from .runtimes import specs
from .session import Session


def measure(request: Request, live: Live | None, folder: Path, progress: Progress) -> None:
    for spec in specs():
        for name, value in spec.no_telemetry.items():
            os.environ.setdefault(name, value)
    progress("Loading the model", 0, 0)
    with ExitStack() as cleanup:
        context = Context(request, folder, cleanup)
        spec, live = models.recognise(request, live)
        require(spec.packages[0].name)
        workload, recorder = spec.open(context, live)
        session = Session(recorder)
        Loop(workload, session, context, progress).run()
        facts, recorded = workload.facts(), recorder.finish()
    result = Result(spec.name, facts, session.steps, context.notes, platform.node(), machine.describe(), recorded)
    # `vars` writes each dataclass as it is met, where `asdict` would first copy millions of timer readings.
    (folder / RESULT).write_text(json.dumps(result, default=vars), encoding="utf-8")
