"""Runs trials of scripts. Those of one round take turns, each with all of its processes stopped between its own."""

import itertools
import json
import os
import queue
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec
import psutil

from layerprof_probe.protocol.commands import Failure, FailureKind
from layerprof_probe.protocol.messages import REQUEST, Request, ScriptRequest
from layerprof_probe.protocol.trials import (
    DONE,
    PAUSED,
    TRACKERS_OFF,
    TRIAL_REQUEST,
    TRIAL_RESULT,
    TrialRequest,
    TrialResult,
)
from layerprof_probe.runtimes import specs

from ..._model.errors import InputError, ModelError
from ..child import LOG_LINES, POLL_SECONDS
from ..interpreters import PROBE_FOLDER, interpreter, pack, thread_environment
from ..results import staged
from ..scratch import scratch_folder
from .process import how_it_ended


@dataclass(frozen=True)
class Job:
    script: ScriptRequest
    trial: TrialRequest = field(default_factory=TrialRequest)
    #: The longest that it may run for without giving way.
    most_seconds: float | None = None


class TrialProcess:
    def __init__(self, job: Job, folder: Path, command: Sequence[str], threads: int | None) -> None:
        self.job, self.folder = job, folder
        self.result: TrialResult | None = None
        self.failure: Failure | None = None
        (folder / REQUEST).write_text(json.dumps(asdict(job.script)), encoding="utf-8")
        (folder / TRIAL_REQUEST).write_text(json.dumps(asdict(job.trial)), encoding="utf-8")
        staged(Request(), folder)
        quiet = {name: value for spec in specs() for name, value in spec.no_telemetry.items()}
        environment = {"PYTHONHASHSEED": "0"} | thread_environment(threads) | quiet | TRACKERS_OFF
        environment["MLFLOW_TRACKING_URI"] = (folder / "mlruns").as_uri()
        with (folder / "output.log").open("wb") as log:
            try:
                # If this process is killed, the system ends a stopped group that is still in its session.
                self._process = subprocess.Popen(
                    [*command, str(folder)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=environment,
                    process_group=0 if hasattr(os, "killpg") else None,
                )
            except OSError as error:
                raise InputError(f"Cannot start {command[0]}: {error.strerror}. Check --python.") from None
        self._said: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._is_paused = False
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self.result is not None or self.failure is not None

    def take_turn(self, tick: Callable[[], None]) -> None:
        assert self._process.stdin
        if self._is_paused:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGCONT)
                os.write(self._process.stdin.fileno(), b".")
        said = self._next_word(tick)
        self._is_paused = said == PAUSED
        if self._is_paused:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGSTOP)
            return
        status = 0 if said == DONE else self._process.poll()
        self.close()
        if status == 0 and (self.folder / TRIAL_RESULT).exists():
            # Losses may be NaN, which only Python's own JSON has.
            self.result = msgspec.convert(json.loads((self.folder / TRIAL_RESULT).read_bytes()), TrialResult)
        else:
            self.failure = self._failure(status)

    def close(self) -> None:
        assert self._process.stdin
        if self._process.stdin.closed:
            return
        with suppress(OSError, psutil.Error):
            if hasattr(os, "killpg"):
                os.killpg(self._process.pid, signal.SIGKILL)
            else:
                own = psutil.Process(self._process.pid)
                for each in (*own.children(recursive=True), own):
                    each.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()
        # A script may have saved gigabytes.
        shutil.rmtree(self.folder / "files", ignore_errors=True)

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as words:
            while word := words.read(1):
                if word in (PAUSED, DONE):
                    self._said.put(word)

    def _next_word(self, tick: Callable[[], None]) -> bytes | None:
        began = time.monotonic()
        while self.job.most_seconds is None or time.monotonic() - began < self.job.most_seconds:
            with suppress(queue.Empty):
                return self._said.get(timeout=POLL_SECONDS)
            if self._process.poll() is not None:
                return None
            tick()
        return None

    def _failure(self, status: int | None) -> Failure:
        with (self.folder / "output.log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 65536))
            lines = [line for line in log.read().decode(errors="replace").splitlines() if PROBE_FOLDER not in line]
        details = "\n".join(lines[-LOG_LINES:])
        if status is None:
            return Failure(FailureKind.TIMED_OUT, "It took too long, and was stopped.", details)
        if status < 0:
            return Failure(FailureKind.DIED, f"It {how_it_ended(status)}.", details)
        errors = [line for line in lines if line.partition(":")[0].endswith(("Error", "Exception", "Failed"))]
        return Failure(FailureKind.RAISED, errors[-1] if errors else f"It {how_it_ended(status)}.", details)


class Trials:
    def __init__(self, folder: Path, python: str | None, threads: int | None, stack: ExitStack) -> None:
        self._folder, self._threads, self._stack = folder, threads, stack
        self._command = [interpreter(python), str(pack(folder, "trial.launch"))]
        self._numbers = itertools.count()

    def round(self, jobs: Sequence[Job], tick: Callable[[], None], needed: int = 1) -> list[TrialProcess]:
        """Each starts alone, and runs until it gives way. If one of the first `needed` fails, the round ends there."""
        started: list[TrialProcess] = []
        for turn in itertools.count():
            # Each follows another one each time.
            for place in range(len(jobs)) if turn % 2 == 0 else reversed(range(len(jobs))):
                if turn == 0:
                    started.append(self._start(jobs[place]))
                if not started[place].has_ended:
                    started[place].take_turn(tick)
                if place < needed and started[place].failure:
                    for each in started:
                        each.close()
                    return started
            if all(each.has_ended for each in started):
                break
        return started

    def _start(self, job: Job) -> TrialProcess:
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        process = TrialProcess(job, folder, self._command, self._threads)
        self._stack.callback(process.close)
        return process


@contextmanager
def trials(python: str | None, threads: int | None) -> Iterator[Trials]:
    with scratch_folder() as folder, ExitStack() as stack:
        yield Trials(folder, python, threads, stack)


def check_ran(process: TrialProcess, label: str) -> TrialResult:
    """The script's own error stands."""
    if process.failure:
        late = process.failure.kind is FailureKind.TIMED_OUT
        how = "passed the time limit. Raise --time, or lower --steps" if late else "failed, as shown above"
        if process.failure.kind is FailureKind.DIED:
            how = f"failed. {process.failure.reason.rstrip('.')}"
        raise ModelError(f"{label} {how}.", process.failure)
    assert process.result
    return process.result
