"""Runs a script under the probe, in a process that has our terminal, our environment and our signals."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from layerprof_probe.protocol.messages import (
    FAILURE,
    REQUEST,
    SCRIPT_RESULT,
    STATUS,
    TERMINATED,
    Request,
    ScriptRequest,
    Stage,
    Status,
)

from ..._model.errors import InputError
from ..interpreters import interpreter, pack
from ..results import staged
from ..scratch import check_not_full

FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
#: How long a signal that was sent to the whole group may take to end the witness.
WITNESS_SECONDS = 0.2
#: How often to look for news of the script, and how many times SIGTERM may be seen to have had no effect.
POLL_SECONDS, UNANSWERED_POLLS = 0.25, 3


def run_script(
    request: ScriptRequest,
    python: str | None,
    folder: Path,
    hear: Callable[[Status | None], None] = lambda status: None,
) -> int:
    """Its exit status, which is negative for a signal. `hear` gets each of the probe's statuses, and None between."""
    (folder / REQUEST).write_text(json.dumps(asdict(request)), encoding="utf-8")
    staged(Request(), folder)
    # A launcher of ranks asks for unbuffered output.
    flags = ["-u"] if sys.orig_argv[1:2] == ["-u"] else []
    command = [interpreter(python), *flags, str(pack(folder, "script.launch")), str(folder)]
    try:
        script = subprocess.Popen(command, close_fds=False)
    except OSError as error:
        raise InputError(f"Cannot start {command[0]}: {error.strerror}. Check --python.") from None
    with _signals_forwarded(script):
        return _wait(script, folder, hear)


def _wait(script: "subprocess.Popen[bytes]", folder: Path, hear: Callable[[Status | None], None]) -> int:
    """A script that SIGTERM finds in a long native call cannot act on it, so it is ended from here."""
    waiter = threading.Thread(target=script.wait, daemon=True)
    waiter.start()
    heard, is_saving, unanswered = 0, False, 0
    while True:
        waiter.join(POLL_SECONDS)
        has_ended = not waiter.is_alive()
        for status in _statuses(folder)[heard:]:
            heard, is_saving = heard + 1, is_saving or status.stage is Stage.SAVING
            if not (has_ended and status.stage is Stage.FINISHED):
                hear(status)
        is_terminated = (folder / TERMINATED).exists() and (folder / TERMINATED).stat().st_size > 0
        if has_ended:
            return -signal.SIGTERM if is_terminated and script.returncode < 0 else script.returncode
        hear(None)
        unanswered += is_terminated and not is_saving
        if unanswered > UNANSWERED_POLLS:
            os.kill(script.pid, signal.SIGKILL)


def _statuses(folder: Path) -> list[Status]:
    """A line that is still being written is left for the next time."""
    lines = (folder / STATUS).read_bytes().split(b"\n")[:-1] if (folder / STATUS).exists() else []
    return [msgspec.json.decode(line, type=Status) for line in lines]


def how_it_ended(status: int) -> str:
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"


def check_has_result(folder: Path, status: int) -> None:
    if not (folder / SCRIPT_RESULT).exists() and not (folder / FAILURE).exists():
        check_not_full(folder)
        raise InputError(
            f"The script's process {how_it_ended(status)} before anything was saved, as after os._exit(), a crash, or "
            "a Python older than 3.9. With lower --steps, the profile is saved sooner."
        )


@contextmanager
def _signals_forwarded(script: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Ctrl-C goes to the whole group, and the script must not get it twice. An idle process there shows if it did."""

    def new_witness() -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-ISc", "input()"]
        return stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL))

    stack = ExitStack()
    witness = new_witness()

    def forward(number: int, frame: Any) -> None:
        nonlocal witness
        try:
            witness.wait(WITNESS_SECONDS)
            witness = new_witness()
        except subprocess.TimeoutExpired:
            os.kill(script.pid, number)

    with stack:
        for number in (getattr(signal, name) for name in FORWARDED if hasattr(signal, name)):
            if signal.getsignal(number) is not signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, forward))
        yield
