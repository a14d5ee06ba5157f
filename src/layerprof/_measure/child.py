"""The probe in a child process, which stays alive between commands and never outlives this one."""

import json
import os
import queue
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec

from layerprof_probe.protocol.amounts import size
from layerprof_probe.protocol.commands import MARK, Event, Failure, FailureKind, Message
from layerprof_probe.protocol.messages import REQUEST, Progress
from layerprof_probe.protocol.privacy import masked

from .._model.errors import InputError, ModelError, readable
from . import memory
from .clock import Deadline
from .interpreters import PROBE_FOLDER, interpreter, thread_environment
from .probe import Probe
from .variant import Variant

POLL_SECONDS = 0.2
LOG_LINES = 30


class ChildProbe(Probe):
    def __init__(self, variant: Variant, folder: Path, program: Path, progress: Progress, deadline: Deadline) -> None:
        """`program` is the probe's copy. The child removes the folder around it if this process is killed."""
        super().__init__(variant, folder)
        (folder / REQUEST).write_text(json.dumps(asdict(self.request)), encoding="utf-8")
        self._python, self._progress = str(Path(interpreter(self.request.python)).absolute()), progress
        self._messages: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._deadline = deadline
        self._has_spoken = self._is_listening = False
        #: --timeout counts only the time that it has worked, and not its waits for a turn.
        self._seconds_worked = 0.0
        self._earlier_kills = memory.kills()
        with (folder / "output.log").open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    [self._python, str(program), str(folder), str(program.parent)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=variant.working_folder,
                    env=thread_environment(self.request.threads),
                    start_new_session=True,
                )
            except OSError as error:
                raise InputError(f"Cannot start {self._python}: {error.strerror}. Check --python.") from None
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    @property
    def can_answer(self) -> bool:
        return self._is_listening

    def send(self, command: str, *arguments: Any) -> Message:
        assert self._process.stdin
        self._is_listening = False
        # If it has died, waiting for the answer says how.
        with suppress(OSError):
            self._process.stdin.write(f"{json.dumps([command, arguments])}\n".encode())
            self._process.stdin.flush()
        while (message := self._next_message()).event is Event.PROGRESS:
            self._progress(*message.content)
        self._is_listening = True
        if message.event is Event.FAILURE:
            raise self._error(msgspec.convert(message.content, Failure))
        return message

    def close(self) -> None:
        """Ends the whole group, since a model may have started workers of its own."""
        with suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(self._process.pid, signal.SIGKILL)
            else:
                self._process.kill()
        self._process.wait()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith(MARK.encode()) and line.endswith(b"\n"):
                    self._has_spoken = True
                    self._messages.put(msgspec.convert(json.loads(line[len(MARK) :]), Message))

    def _next_message(self) -> Message:
        while True:
            if self.request.timeout is not None and self._seconds_worked > self.request.timeout:
                raise self._error(self._timed_out())
            if self._deadline.has_passed:
                raise self._error(Failure(FailureKind.TIMED_OUT, "It took too long, and was stopped."))
            began = time.monotonic()
            try:
                return self._messages.get(timeout=POLL_SECONDS)
            except queue.Empty:
                # The pipe does not close while a worker that the model forked is alive, so the process is asked.
                if self._process.poll() is not None:
                    raise self._error(self._died(self._process.returncode)) from None
            finally:
                self._seconds_worked += time.monotonic() - began

    def _timed_out(self) -> Failure:
        if hasattr(signal, "SIGUSR1"):
            # The probe then prints where the model is.
            self._process.send_signal(signal.SIGUSR1)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(POLL_SECONDS)
        reason = (
            f"The model passed the time limit of {self.request.timeout:g} s and was stopped. "
            "Raise --timeout, or lower --runs."
        )
        return Failure(FailureKind.TIMED_OUT, reason, self._log_tail())

    def _died(self, status: int) -> Failure:
        if status >= 0 and not self._has_spoken:
            reason = f"{self._python} could not run the probe. --python must name Python 3.9 or later."
            return Failure(FailureKind.REFUSED, reason, self._log_tail())
        if status >= 0:
            return Failure(FailureKind.DIED, f"The model ended its process, with status {status}.", self._log_tail())
        name, kills = signal.Signals(-status).name, memory.kills()
        reason = f"The model's process was killed by {name}."
        if name == "SIGKILL" and kills != self._earlier_kills:
            # The system kills the largest, so that is this one.
            if peak_bytes := memory.children_peak_bytes():
                reason += f" Its peak memory was {size(peak_bytes)}."
            reason += " The system ran out of memory: try a smaller --batch."
            return Failure(FailureKind.OUT_OF_MEMORY, reason, self._log_tail())
        if name == "SIGKILL" and kills is None:
            reason += " One cause of that is running out of memory."
        return Failure(FailureKind.DIED, reason, self._log_tail())

    def _error(self, failure: Failure) -> InputError | ModelError:
        settings = [*self.request.arg, *self.request.option]
        failure = replace(failure, reason=masked(failure.reason, settings), details=masked(failure.details, settings))
        # The frameworks' native code takes only UTF-8, and calls any other path an argument of the wrong type.
        odd = [path for path in (self.request.model, str(self.folder)) if readable(path) != path]
        if odd and re.search(r"incompatible \w+ arguments", failure.reason + failure.details):
            return InputError(f"The framework cannot use the path {readable(odd[0])}, which is not UTF-8. Rename it.")
        if failure.kind is FailureKind.REFUSED:
            return InputError(self.variant.labelled(failure.reason), failure)
        message = "The model failed, as shown above." if self._is_listening else failure.reason
        return ModelError(self.variant.labelled(message), failure)

    def _log_tail(self) -> str:
        """The last of what the child printed, without the probe's own frames."""
        tail = b""
        for name in ("output.log", "profiler.log"):
            with suppress(FileNotFoundError), (self.folder / name).open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 65536))
                tail += log.read()
        noise = (PROBE_FOLDER, "runpy", "Extension modules:", "USDT:", "STAGE:")
        lines = tail.decode(errors="replace").splitlines()
        lines = [line for line in lines if line.strip() and not any(word in line for word in noise)]
        return "\n".join(lines[-LOG_LINES:])
