"""The probe as a child process. It loads the request in a folder, and serves commands until its input ends."""

from __future__ import annotations

import faulthandler
import json
import os
import queue
import shutil
import signal
import sys
import threading
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

from .protocol.commands import MARK, Event, Failure, FailureKind, Message
from .protocol.errors import Refusal, first_line, out_of_memory
from .protocol.messages import REQUEST, Input, Request
from .runtimes import specs
from .worker import Worker

#: Each report wakes layerprof's process, which may take a core from the model.
PROGRESS_SECONDS = 0.2


def main() -> None:
    folder, scratch = map(Path, sys.argv[1:])
    sys.argv[1:] = []
    parent = _Parent(scratch)
    for spec in specs():
        os.environ.update(spec.environment)
        for name, flag in spec.flags.items():
            # The variable may instead name a file of flags.
            if (own := os.environ.get(name, "")).strip()[:1] in ("", "-"):
                os.environ[name] = f"{flag} {own}".strip()
    faulthandler.enable(all_threads=False)
    if hasattr(signal, "SIGUSR1"):
        faulthandler.register(signal.SIGUSR1, all_threads=False)
    fields = json.loads((folder / REQUEST).read_text(encoding="utf-8"))
    request = Request(**{**fields, "inputs": [Input(**spec) for spec in fields["inputs"]]})
    worker = Worker(request, None, folder, parent.report, parent.pause)
    parent.send(Event.PROGRESS, ["Starting", 0, 0])
    # Frameworks take seconds to tear down, and some hang or crash doing it. So layerprof ends this process.
    while True:
        command, arguments = parent.commands.get()
        try:
            parent.send(Event.ANSWER, getattr(worker, command)(*arguments))
        except BaseException as error:
            parent.send(Event.FAILURE, replace(_failure(error), memory=worker.failure_memory(error)))


def _failure(error: BaseException) -> Failure:
    if isinstance(error, Refusal):
        return Failure(FailureKind.REFUSED, str(error))
    kind = FailureKind.OUT_OF_MEMORY if out_of_memory(error) else FailureKind.RAISED
    return Failure(kind, f"{type(error).__name__}: {first_line(error)}", _model_traceback(error))


def _model_traceback(error: BaseException) -> str:
    """The traceback, without the probe's own frames."""
    summary = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = summary
    while part is not None:
        part.stack[:] = [frame for frame in part.stack if str(__package__) not in Path(frame.filename).parts]
        part = part.__cause__ or part.__context__
    return "".join(summary.format()).rstrip()


class _Parent:
    """Takes over standard input and output, so that the model reads nothing and prints to the log."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._from_parent, self._to_parent = os.fdopen(os.dup(0), "rb", 0), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._reported_at = 0.0
        self.commands: queue.SimpleQueue[tuple[str, list[Any]]] = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def send(self, event: Event, content: Any = None) -> None:
        line = f"\n{MARK}{json.dumps(Message(event, content), default=vars)}\n"
        try:
            with os.fdopen(self._to_parent, "wb", closefd=False) as pipe:
                pipe.write(line.encode())
        except BrokenPipeError:
            # The parent is gone. To end now would leave the model's own processes behind, which the listener kills.
            self._listener.join()

    def report(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() - self._reported_at > PROGRESS_SECONDS:
            self._reported_at = time.monotonic()
            self.send(Event.PROGRESS, [stage, done, total])

    def pause(self) -> None:
        self.send(Event.PAUSED)
        self.commands.get()

    def _listen(self) -> None:
        """The end of the input means that the parent is gone, even by SIGKILL.

        The pipe has no buffer, whose lock a model's forked workers would inherit while this thread holds it.
        """
        pending = b""
        while piece := self._from_parent.read(2**16):
            *lines, pending = (pending + piece).split(b"\n")
            for line in lines:
                self.commands.put(json.loads(line))
        shutil.rmtree(self._scratch, ignore_errors=True)
        if hasattr(os, "killpg"):
            os.killpg(0, signal.SIGKILL)
        os._exit(1)
