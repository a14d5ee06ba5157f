"""The entry of a trial's process."""

from __future__ import annotations

import atexit
import json
import os
import sys
from pathlib import Path

from ..protocol.messages import REQUEST, ScriptRequest
from ..protocol.trials import TRIAL_REQUEST, TrialRequest
from ..script.launch import run_observed
from ..script.observer import Observer
from .sandbox import hold_back_writes
from .seeds import fix_seeds
from .trial import Trial


def main() -> None:
    folder = Path(sys.argv[1])
    request = ScriptRequest(**json.loads((folder / REQUEST).read_text(encoding="utf-8")))
    asked = TrialRequest(**json.loads((folder / TRIAL_REQUEST).read_text(encoding="utf-8")))
    # The script reads nothing, and all that it prints goes to the log.
    reading, writing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    observer = Observer(request, folder, only_times=asked.timed_steps is not None)
    trial = Trial(asked, observer, reading, writing)
    atexit.register(trial.save)
    hold_back_writes(str(folder))
    fix_seeds(trial.for_good)
    run_observed(observer, trial.start)
