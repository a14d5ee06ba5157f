"""Runs the user's script in this process as `python` would, with an observer beside it."""

from __future__ import annotations

import atexit
import builtins
import json
import mmap
import runpy
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from ..loading.frames import is_ours
from ..memory.holders import at_failure
from ..protocol.messages import REQUEST, ScriptRequest
from . import results
from .endings import Endings
from .observer import Observer
from .shadows import Shadows

SPARE_BYTES = 16 * 2**20


def main() -> None:
    folder = Path(sys.argv[1])
    request = ScriptRequest(**json.loads((folder / REQUEST).read_text(encoding="utf-8")))
    observer = Observer(request, folder)
    run_observed(observer, Endings(observer).prepare)


def run_observed(observer: Observer, prepare: Callable[[], None]) -> None:
    request = observer.request
    observer.script_folder = _first_in_path(request.command[0], request.is_module)
    observer.own_imports = Shadows(observer.script_folder).lifted
    prepare()
    observer.start()
    # Under a limit on the address space, explaining a failure needs some.
    spare = mmap.mmap(-1, SPARE_BYTES)
    try:
        _run(request.command, request.is_module, observer.script_folder)
    except BaseException as error:
        spare.close()
        observer.loops.has_raised = isinstance(error, Exception)
        with suppress(Exception), observer.own_imports():
            if memory := at_failure(error):
                results.save_ran_out(observer.folder, memory)
        # Raised again, the exception gives the status that it would have had.
        sys.excepthook = _without_our_frames(sys.excepthook)
        raise
    else:
        observer.script_has_returned()
    finally:
        # It then runs after the script's threads have ended, and before libraries pull themselves down.
        atexit.register(observer.finish)
        observer.do(observer.interrupt_step)


def _first_in_path(target: str, is_module: bool) -> Path:
    if is_module:
        return Path.cwd()
    return Path(target).absolute() if Path(target).is_dir() else Path(target).resolve().parent


def _run(command: list[str], is_module: bool, folder: Path) -> None:
    target = command[0]
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    # Pickling finds the script's classes here, up to the process's end.
    sys.modules["__main__"], sys.argv[:], sys.path[0] = main, command, str(folder)
    if is_module:
        sys.argv[0] = "-m"
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
    elif Path(target).is_dir():
        runpy._run_module_as_main("__main__", False)  # type: ignore[attr-defined]
    else:
        file = str(Path(target).absolute())
        vars(main).update(__file__=file, __cached__=None, __loader__=SourceFileLoader("__main__", file))
        exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))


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
