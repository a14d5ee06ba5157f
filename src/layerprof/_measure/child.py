"""Runs the probe in a child process, which never outlives this one."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

import msgspec

import layerprof_probe
from layerprof_probe.protocol.messages import FAILURE, PROGRESS, REQUEST, RESULT, Failure, Request
from layerprof_probe.runtimes import specs
from layerprof_probe.timing.loop import Progress

from .._model.errors import MODEL_FAILED, InputError, ModelError, readable

POLL_SECONDS = 0.2
LOG_LINES = 30
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

Answer = TypeVar("Answer")


def interpreter(python: str | None) -> str:
    """The interpreter that --python names: a path, a command, or an environment's folder."""
    if python is None:
        return sys.executable
    for candidate in (python, f"{python}/bin/python", f"{python}/Scripts/python.exe"):
        if found := shutil.which(candidate):
            return found
    raise InputError(f"--python {python} is not a Python interpreter. Give one's path, such as .venv/bin/python.")


def thread_environment(threads: int | None) -> dict[str, str]:
    names = [*THREAD_VARIABLES, *(name for spec in specs() for name in spec.thread_variables)]
    return os.environ | (dict.fromkeys(names, str(threads)) if threads else {})


def run_probe(request: Request, folder: Path, progress: Progress, working_folder: Path | None = None) -> None:
    (folder / REQUEST).write_text(json.dumps(asdict(request)), encoding="utf-8")
    (folder / PROGRESS).touch()
    command = [str(Path(interpreter(request.python)).absolute()), str(pack(folder, "child")), str(folder)]
    with (folder / "output.log").open("wb") as log:
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=working_folder,
                env=thread_environment(request.threads),
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"Cannot start {command[0]}: {error.strerror}. Check --python.") from None
    with child:
        try:
            _follow(child, folder, request.timeout, progress)
        finally:
            _kill(child)
    if not (folder / RESULT).exists() or child.returncode:
        failure = _failure(child.returncode, folder, command[0])
        raise _refused_path(failure, [request.model, str(folder)]) or failure


def read_answer(file: Path, shape: type[Answer]) -> Answer:
    """The probe's JSON may quote a file's name that is not UTF-8, which msgspec refuses."""
    text = json.dumps(json.loads(file.read_bytes()), ensure_ascii=False)
    return msgspec.json.decode(text.encode(errors="replace"), type=shape)


def pack(folder: Path, module: str) -> Path:
    """As a zip the probe runs in any Python, and brings none of this environment's packages along."""
    package = Path(layerprof_probe.__file__).parent
    with zipfile.ZipFile(folder / "probe.pyz", "w", strict_timestamps=False) as archive:
        archive.writestr("__main__.py", f"from {package.name}.{module} import main\nmain()\n")
        for file in package.rglob("*.py"):
            archive.write(file, file.relative_to(package.parent))
    return folder / "probe.pyz"


def _follow(child: subprocess.Popen[bytes], folder: Path, timeout: float | None, progress: Progress) -> None:
    started = time.monotonic()
    with (folder / PROGRESS).open(encoding="utf-8") as states:
        while child.poll() is None:
            if timeout is not None and time.monotonic() - started > timeout:
                _interrupt(child)
                raise ModelError(
                    f"{_log_tail(folder)}The model passed the time limit of {timeout:g} s and was stopped. "
                    "Raise --timeout, or lower --runs."
                )
            for line in states.readlines()[-1:]:
                with suppress(ValueError):  # a line that is half written
                    progress(*json.loads(line))
            with suppress(subprocess.TimeoutExpired):
                child.wait(POLL_SECONDS)


def _interrupt(child: subprocess.Popen[bytes]) -> None:
    """Has the probe print where the model is."""
    if hasattr(signal, "SIGUSR1"):
        child.send_signal(signal.SIGUSR1)
        with suppress(subprocess.TimeoutExpired):
            child.wait(POLL_SECONDS)


def _kill(child: subprocess.Popen[bytes]) -> None:
    """The whole group, since a model may have started workers of its own."""
    with suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL) if hasattr(os, "killpg") else child.kill()


def _failure(status: int, folder: Path, python: str) -> Exception:
    if (folder / FAILURE).exists():
        failure = Failure(**json.loads((folder / FAILURE).read_text(encoding="utf-8")))
        if failure.refused:
            return InputError(failure.message)
        return ModelError(f"{failure.message}\n{MODEL_FAILED}")
    tail = _log_tail(folder)
    if status >= 0 and not (folder / PROGRESS).stat().st_size:
        return InputError(f"{tail}{python} could not run the probe. --python must name Python 3.9 or later.")
    if status >= 0:
        return ModelError(f"{tail}The model ended its process, with status {status}.")
    name = signal.Signals(-status).name
    hint = " The system does that when it runs out of memory: try a smaller --batch." if name == "SIGKILL" else ""
    return ModelError(f"{tail}The model's process was killed by {name}.{hint}")


def _refused_path(failure: Exception, paths: list[str]) -> InputError | None:
    """The frameworks' native code takes only UTF-8, and calls any other path an argument of the wrong type."""
    odd = [path for path in paths if readable(path) != path]
    if odd and re.search(r"incompatible \w+ arguments", str(failure)):
        return InputError(f"The framework cannot use the path {readable(odd[0])}, which is not UTF-8. Rename it.")
    return None


def _log_tail(folder: Path) -> str:
    """The last of what the child printed, without the probe's own frames."""
    tail = b""
    for name in ("output.log", "profiler.log"):
        with suppress(FileNotFoundError), (folder / name).open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 65536))
            tail += log.read()
    noise = ("probe.pyz", "runpy", "Extension modules:", "USDT:", "STAGE:")
    lines = [line for line in tail.decode(errors="replace").splitlines() if not any(word in line for word in noise)]
    return "".join(f"{line}\n" for line in lines[-LOG_LINES:] if line.strip())
