"""The probe as a child process: reads request.json from a folder, and leaves its answer there."""

from __future__ import annotations

import faulthandler
import json
import os
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path

from .measure import measure
from .protocol.errors import Refusal
from .protocol.messages import FAILURE, PROGRESS, REQUEST, Failure, Input, Request
from .runtimes import specs


def main() -> None:
    folder = Path(sys.argv[1])
    sys.argv[1:] = []
    for spec in specs():
        os.environ.update(spec.environment)
    faulthandler.enable(all_threads=False)
    if hasattr(signal, "SIGUSR1"):
        faulthandler.register(signal.SIGUSR1, all_threads=False)
    _die_with_parent(folder)
    fields = json.loads((folder / REQUEST).read_text(encoding="utf-8"))
    request = Request(**{**fields, "inputs": [Input(**spec) for spec in fields["inputs"]]})
    failure = None
    with (folder / PROGRESS).open("a", encoding="utf-8") as log:
        try:
            measure(request, None, folder, lambda *state: print(json.dumps(state), file=log, flush=True))
        except Refusal as error:
            failure = Failure(str(error), refused=True)
        except BaseException as error:
            failure = Failure(model_traceback(error), refused=False)
    if failure:
        (folder / FAILURE).write_text(json.dumps(vars(failure)), encoding="utf-8")
    sys.stdout.flush()
    sys.stderr.flush()
    # Frameworks take seconds to tear down, and some hang or crash doing it.
    os._exit(1 if failure else 0)


def model_traceback(error: BaseException) -> str:
    """The traceback, without the probe's own frames."""
    summary = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = summary
    while part is not None:
        part.stack[:] = [frame for frame in part.stack if str(__package__) not in Path(frame.filename).parts]
        part = part.__cause__ or part.__context__
    return "".join(summary.format()).rstrip()


def _die_with_parent(folder: Path) -> None:
    """The parent holds our standard input open, so its end means that the parent is gone, even by SIGKILL."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(lifeline, 1)
        shutil.rmtree(folder, ignore_errors=True)
        if hasattr(os, "killpg"):
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
