"""Runs the user's script in this process as `python` would, with an observer beside it."""

from __future__ import annotations

import atexit
import builtins
import json
import os
import runpy
import signal
import sys
import threading
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from ..protocol.messages import REQUEST, ScriptRequest
from .frames import is_ours
from .observer import Observer


def main() -> None:
    folder = Path(sys.argv[1])
    request = ScriptRequest(**json.loads((folder / REQUEST).read_text(encoding="utf-8")))
    observer = Observer(request, folder)
    # The first to be registered runs last, after the script's threads have ended.
    atexit.register(observer.finish)
    _save_when_terminated(observer)
    observer.start()
    try:
        _run(request.command, request.is_module)
    except BaseException:
        # Raised again, the exception gives the status that it would have had.
        sys.excepthook = _without_our_frames(sys.excepthook)
        raise
    finally:
        observer.do(observer.interrupt_step)


def _run(command: list[str], is_module: bool) -> None:
    target = command[0]
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    # Pickling finds the script's classes here, up to the process's end.
    sys.modules["__main__"], sys.argv[:] = main, command
    if is_module:
        sys.path[0], sys.argv[0] = str(Path.cwd()), "-m"
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
    elif Path(target).is_dir():
        sys.path[0] = str(Path(target).absolute())
        runpy._run_module_as_main("__main__", False)  # type: ignore[attr-defined]
    else:
        file = str(Path(target).absolute())
        sys.path[0] = str(Path(file).resolve().parent)
        vars(main).update(__file__=file, __cached__=None, __loader__=SourceFileLoader("__main__", file))
        exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))


def _save_when_terminated(observer: Observer) -> None:
    """A scheduler's SIGTERM would end the process before anything was saved."""
    is_ours_to_handle = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL

    def restore() -> None:
        if signal.getsignal(signal.SIGTERM) is terminated and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def terminated(number: int, frame: Any) -> None:
        restore()
        observer.finish()
        os.kill(os.getpid(), number)

    def complete() -> None:
        restore()
        if observer.request.stop:
            _stop()

    observer.when_complete = complete
    if is_ours_to_handle:
        signal.signal(signal.SIGTERM, terminated)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=restore)


def _stop() -> None:
    if threading.current_thread() is threading.main_thread():
        raise SystemExit(0)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def _without_our_frames(hook: Any) -> Any:
    def trimmed(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        seen: list[BaseException] = []
        each: BaseException | None = error
        while each is not None and not any(each is other for other in seen):
            seen.append(each)
            each.__traceback__ = _theirs(each.__traceback__, is_whole=each is error)
            each = each.__cause__ or each.__context__
        hook(kind, error, error.__traceback__)

    return trimmed


def _theirs(trace: TracebackType | None, is_whole: bool) -> TracebackType | None:
    """A whole traceback begins with the frames that started this program."""
    entries = []
    while trace is not None:
        entries.append(trace)
        trace = trace.tb_next
    if is_whole:
        codes = [each.tb_frame.f_code for each in entries]
        entries = entries[codes.index(_run.__code__) :] if _run.__code__ in codes else entries
    kept = None
    for each in reversed(entries):
        if not is_ours(each.tb_frame.f_code):
            kept = TracebackType(kept, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return kept
