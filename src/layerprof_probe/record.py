"""One measurement, from a request to a folder of recordings."""

from __future__ import annotations

import json
import os
import platform
from contextlib import ExitStack
from pathlib import Path

from . import machine
from .loop import Loop, Progress
from .models import Live, open_adapter
from .request import Request

RESULT = "result.json"
#: Set before any framework is imported: layerprof sends nothing, and neither may they on its behalf.
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DISABLE_SAFETENSORS_CONVERSION": "1"}


def record(request: Request, live: Live | None, folder: Path, progress: Progress) -> None:
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    progress("Loading the model", 0, 0)
    with ExitStack() as cleanup:
        adapter = open_adapter(request, live, folder, cleanup)
        steps = Loop(adapter, progress).run()
        result = adapter.finish()
    result.update(steps=steps, notes=adapter.notes, host=platform.node(), machine=machine.describe())
    (folder / RESULT).write_text(json.dumps(result), encoding="utf-8")
